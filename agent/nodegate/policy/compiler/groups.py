"""The address sets behind peer selectors and named ports: shared, counted, and kept up one address at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.digest import digest
from nodegate.model.directory import AddressDirectory, Owner
from nodegate.model.objects import Namespace, Peer
from nodegate.rules.sets import ADDRESS
from nodegate_dataplane.nft.ruleset import Element, Ruleset, Set, label


class Group(NamedTuple):
    """The pods of a peer: their addresses or, with `port`, each address with its number for that name."""

    peer: Peer
    port: str = ""
    protocol: str = ""
    local_only: bool = False
    by_bridge_port: bool = False  # In the bridge table: local pods' ports, in place of their addresses.

    def sets(self) -> dict[int, Set]:
        kind, tail = ("ports", ("inet_service",)) if self.port else ("peers", ())
        about = f'comment "{label(f"{self.peer}, port {self.port}" if self.port else str(self.peer))}"'
        if self.by_bridge_port:
            return dict.fromkeys(
                nets.VERSIONS, Set(f"{kind}_{digest(self)}", ("ifname", *tail), options=(about,), family="bridge")
            )
        return {
            each: Set(f"{kind}{each}_{digest(self)}", (ADDRESS[each], *tail), options=(about,), removing_forbids=True)
            for each in nets.VERSIONS
        }


def _bridge_port(owner: Owner) -> str | None:
    attachment = owner.attachment
    return f'"{attachment.host_interface}"' if attachment and attachment.host_interface and attachment.bridge else None


class _Live:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.sets = group.sets()
        self.members: dict[str, Element] = {}


class Groups:
    def __init__(self, directory: AddressDirectory, ruleset: Ruleset) -> None:
        self._directory = directory
        self._namespaces = directory.cluster.namespaces
        self._ruleset = ruleset
        self._users: Counter[Group] = Counter()
        self._live: dict[Group, _Live] = {}
        self._reaching: dict[str, list[_Live]] = {}  # By namespace; filled on demand.

    def acquire(self, groups: Iterable[Group]) -> None:
        for group in groups:
            self._users[group] += 1
            if group not in self._live:
                live = self._live[group] = _Live(group)
                self._reaching.clear()
                self._ruleset.put(group, live.sets.values())
                for address, owner in self._candidates(group):
                    self._place(live, address, owner)

    def release(self, groups: Iterable[Group]) -> None:
        for group in groups:
            self._users[group] -= 1
            if not self._users[group]:
                del self._users[group]
                self._reaching.clear()
                for element in self._live.pop(group).members.values():
                    self._ruleset.remove(element)
                self._ruleset.put(group, ())

    def address_changed(self, address: str, old: Owner | None) -> None:
        new = self._directory.owners.get(address)
        if old and (not new or new.pod.namespace != old.pod.namespace):
            for live in self._groups_reaching(old.pod.namespace):
                self._place(live, address, None)
        for live in self._groups_reaching(new.pod.namespace) if new else ():
            self._place(live, address, new)

    def namespace_changed(self, name: str, old: Namespace | None) -> None:
        """Call only when no address change is pending."""
        self._reaching.pop(name, None)
        for group, live in self._live.items():
            reaches = group.peer.reaches(name, self._namespaces.get(name))
            if reaches != group.peer.reaches(name, old):
                for address, owner in self._directory.in_namespace[name].items():
                    self._place(live, address, owner if reaches else None)

    def _groups_reaching(self, name: str) -> list[_Live]:
        if name not in self._reaching:
            namespace = self._namespaces.get(name)
            self._reaching[name] = [each for each in self._live.values() if each.group.peer.reaches(name, namespace)]
        return self._reaching[name]

    def _candidates(self, group: Group) -> Iterator[tuple[str, Owner]]:
        for name in [group.peer.namespace] if group.peer.namespace else self._namespaces:
            if group.peer.reaches(name, self._namespaces.get(name)):
                yield from self._directory.in_namespace[name].items()

    def _place(self, live: _Live, address: str, owner: Owner | None) -> None:
        group, key = live.group, None
        # A pod is nobody's peer at a stray address. Its own named ports, which `local_only` lists, still apply.
        if owner and (group.local_only or not owner.is_stray) and group.peer.pods.matches(owner.pod.labels):
            member = _bridge_port(owner) if group.by_bridge_port else address
            if not group.port:
                key = member
            elif member and (not group.local_only or address in self._directory.local):
                number = owner.pod.port_named(group.port, group.protocol)
                key = f"{member} . {number}" if number else None
        old = live.members.get(address)
        if key != (old and old.key):
            if old:
                self._ruleset.remove(live.members.pop(address))
            if key:
                live.members[address] = Element(live.sets[nets.version(address)].id, key)
                self._ruleset.add(live.members[address])
