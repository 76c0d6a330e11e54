"""Turns policies into rules. Only what selects a local pod reaches the kernel."""

from collections import Counter
from collections.abc import Iterator

from nodegate.model import nets
from nodegate.model.directory import Directory, Holder
from nodegate.model.objects import Namespace, Policy
from nodegate.model.settings import Settings
from nodegate_dataplane.ruleset import Element, Part, Ruleset

from . import judge, ports
from .chains import PolicyChain, pod_chain
from .groups import Group, Groups

Use = tuple[str, str]  # A policy's key, and a direction.


class PolicyPlanner:
    def __init__(self, settings: Settings, directory: Directory, ruleset: Ruleset) -> None:
        self._settings = settings
        self._directory = directory
        self._cluster = directory.cluster
        self._ruleset = ruleset
        self._groups = Groups(directory, ruleset)
        self._uses: dict[str, list[Use]] = {}  # By local address.
        self._users: Counter[Use] = Counter()
        self._groups_of: dict[Use, set[Group]] = {}
        self._stale_addresses: set[str] = set()
        self._stale_uses: set[Use] = set()
        ruleset.put("judge", judge.parts())

    def audits(self, namespace: str) -> bool:
        found = self._cluster.namespaces.get(namespace)
        return self._settings.audit or bool(found and found.audit)

    def address_changed(self, address: str, old: Holder | None) -> None:
        self._groups.address_changed(address, old)
        if address in self._uses or address in self._directory.local:
            self._stale_addresses.add(address)

    def namespace_changed(self, name: str, old: Namespace | None) -> None:
        self._groups.namespace_changed(name, old)
        self._stale_addresses.update(a for a, each in self._directory.local.items() if each.pod.namespace == name)

    def policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        for policy in filter(None, (old, new)):
            self._stale_uses.update((policy.key, way) for way in policy.rules)
        if not (old and new and old.selector == new.selector and old.rules.keys() == new.rules.keys()):
            for policy in filter(None, (old, new)):
                self._stale_addresses.update(a for a, each in self._directory.local.items() if policy.selects(each.pod))

    def pod_ranges_changed(self) -> None:
        self._stale_addresses.update(self._directory.local)

    def settle(self) -> None:
        while self._stale_addresses:
            self._plan_address(self._stale_addresses.pop())
        leaving: list[Group] = []
        for use in self._stale_uses:
            leaving += self._groups_of.pop(use, ())
            chain = PolicyChain(self._cluster.policies[use[0]], use[1]) if self._users[use] else None
            self._ruleset.put(use, chain.parts if chain else ())
            if chain:
                self._groups_of[use] = chain.groups
                self._groups.acquire(chain.groups)
            else:
                self._users.pop(use, None)
        self._groups.release(leaving)
        self._stale_uses.clear()

    def _plan_address(self, address: str) -> None:
        holder = self._directory.local.get(address)
        old = self._uses.pop(address, [])
        new = []
        if holder:
            new = [(each.key, way) for way in judge.DIRECTIONS for each in self._cluster.isolating(holder.pod, way)]
            self._uses[address] = new
        self._users.update(new)
        self._users.subtract(old)
        self._stale_uses.update(use for use in old + new if bool(self._users[use]) != (use in self._groups_of))
        self._ruleset.put(("policy", address), self._address_parts(address, holder, new) if holder else ())

    def _address_parts(self, address: str, holder: Holder, uses: list[Use]) -> Iterator[Part]:
        version, audit, enforced = nets.version(address), self.audits(holder.pod.namespace), []
        for way in judge.DIRECTIONS:
            if policies := [key for key, direction in uses if direction == way]:
                yield (chain := pod_chain(policies, way, audit=audit))
                yield Element(judge.POD_CHAINS[way][version].id, address, f"jump {chain.name}")
                if not audit:
                    enforced.append(way)
                    yield Element(judge.ISOLATED[way][version].id, address)
        attachment = holder.attachment
        if attachment and attachment.port:
            yield from ports.parts(attachment, address, enforced)
            ranges = self._directory.own_ranges()
            if attachment.bridge_is_private and not nets.within(address, ranges):
                yield Element(judge.GATED_LINKS.id, f'"{attachment.bridge}"')
