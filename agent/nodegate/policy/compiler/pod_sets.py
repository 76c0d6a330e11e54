"""The sets behind pod selectors and named ports: shared, counted, and kept up one address at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.digest import digest
from nodegate.model.directory import AddressDirectory, Owner
from nodegate.model.objects import Namespace
from nodegate.model.policy import NamedPort, Pods
from nodegate.rules.sets import ADDRESS
from nodegate_dataplane.nft.ruleset import Element, Ruleset, Set, label


class PodSet(NamedTuple):
    """The addresses of some pods or, with `port`, each address together with its pod's number for that name."""

    pods: Pods
    port: NamedPort | None = None
    local_only: bool = False  # For the named ports of the pods that a policy selects.
    by_interface: bool = False  # For the bridge table: local pods' interfaces, in place of their addresses.

    def sets(self) -> dict[int, Set]:
        """By IP version."""
        port_fields: tuple[str, ...]
        if self.port:
            prefix, port_fields, description = "named_port", ("inet_service",), f"{self.pods}, port {self.port.name}"
        else:
            prefix, port_fields, description = "peers", (), str(self.pods)
        options, suffix = (f'comment "{label(description)}"',), digest(self)
        if self.by_interface:
            target = Set(f"{prefix}_{suffix}", ("ifname", *port_fields), options=options, family="bridge")
            return dict.fromkeys(nets.VERSIONS, target)
        return {
            version: Set(
                f"{prefix}{version}_{suffix}", (ADDRESS[version], *port_fields), options=options, removing_forbids=True
            )
            for version in nets.VERSIONS
        }


def _bridged_interface(owner: Owner) -> str | None:
    attachment = owner.attachment
    return f'"{attachment.host_interface}"' if attachment and attachment.host_interface and attachment.bridge else None


class _Contents:
    """What the ruleset has of one `PodSet`."""

    def __init__(self, pod_set: PodSet) -> None:
        self.pod_set = pod_set
        self.selector = pod_set.pods.selector
        self.sets = pod_set.sets()
        self.elements: dict[str, Element] = {}  # By address.


class PodSets:
    def __init__(self, directory: AddressDirectory, ruleset: Ruleset) -> None:
        self._directory = directory
        self._namespaces = directory.cluster.namespaces
        self._ruleset = ruleset
        self._users: Counter[PodSet] = Counter()
        self._contents: dict[PodSet, _Contents] = {}
        self._by_namespace: dict[str, list[_Contents]] = {}  # Those that include a namespace; filled on demand.

    def acquire(self, pod_sets: Iterable[PodSet]) -> None:
        for pod_set in pod_sets:
            self._users[pod_set] += 1
            if pod_set not in self._contents:
                contents = self._contents[pod_set] = _Contents(pod_set)
                self._by_namespace.clear()
                self._ruleset.put(pod_set, contents.sets.values())
                for address, owner in self._candidates(pod_set.pods):
                    self._update(contents, address, owner)

    def release(self, pod_sets: Iterable[PodSet]) -> None:
        for pod_set in pod_sets:
            self._users[pod_set] -= 1
            if not self._users[pod_set]:
                del self._users[pod_set]
                self._by_namespace.clear()
                for element in self._contents.pop(pod_set).elements.values():
                    self._ruleset.remove(element)
                self._ruleset.put(pod_set, ())

    def address_changed(self, address: str, old: Owner | None) -> None:
        new = self._directory.owners.get(address)
        if old and (not new or new.pod.namespace != old.pod.namespace):
            for contents in self._including(old.pod.namespace):
                self._update(contents, address, None)
        if new:
            for contents in self._including(new.pod.namespace):
                self._update(contents, address, new)

    def namespace_changed(self, name: str, old: Namespace | None) -> None:
        """Call only when no address change is pending."""
        self._by_namespace.pop(name, None)
        for pod_set, contents in self._contents.items():
            is_included = pod_set.pods.includes_namespace(name, self._namespaces.get(name))
            if is_included != pod_set.pods.includes_namespace(name, old):
                for address, owner in self._directory.in_namespace[name].items():
                    self._update(contents, address, owner if is_included else None)

    def _including(self, name: str) -> list[_Contents]:
        if name not in self._by_namespace:
            namespace = self._namespaces.get(name)
            self._by_namespace[name] = [
                contents
                for pod_set, contents in self._contents.items()
                if pod_set.pods.includes_namespace(name, namespace)
            ]
        return self._by_namespace[name]

    def _candidates(self, pods: Pods) -> Iterator[tuple[str, Owner]]:
        names: Iterable[str] = [pods.only_namespace] if pods.only_namespace else self._namespaces
        for name in names:
            if pods.includes_namespace(name, self._namespaces.get(name)):
                yield from self._directory.in_namespace[name].items()

    def _update(self, contents: _Contents, address: str, owner: Owner | None) -> None:
        """`owner` is None unless the address has one in a namespace that the set includes."""
        key = None
        if owner and contents.selector.matches(owner.pod.labels):
            key = self._key(contents.pod_set, address, owner)
        old = contents.elements.get(address)
        if old and old.key == key:
            return
        if old:
            self._ruleset.remove(contents.elements.pop(address))
        if key:
            contents.elements[address] = Element(contents.sets[nets.version(address)].id, key)
            self._ruleset.add(contents.elements[address])

    def _key(self, pod_set: PodSet, address: str, owner: Owner) -> str | None:
        """The element that stands for a selected pod's address, if any does."""
        if pod_set.local_only:
            if address not in self._directory.local:
                return None
        elif owner.is_stray:  # A pod is nobody's peer at a stray address. Its own named ports still apply there.
            return None
        member = _bridged_interface(owner) if pod_set.by_interface else address
        if member is None or pod_set.port is None:
            return member
        number = pod_set.port.number_on(owner.pod)
        return f"{member} . {number}" if number else None
