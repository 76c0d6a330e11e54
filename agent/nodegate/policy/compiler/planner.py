"""Turns policies into rules. Only what selects a local pod reaches the kernel."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.directory import AddressDirectory, Owner
from nodegate.model.objects import Namespace, Policy, Selector
from nodegate.model.settings import Settings
from nodegate_dataplane.nft.ruleset import Chain, Element, Part, Ruleset

from . import cache, chains, dispatch, forwarding, interfaces
from .chains import PolicyChain, Use, pod_chain
from .groups import Group, Groups
from .views import DIRECTIONS, ON_LINK, UNICAST, View


class _Outline(NamedTuple):
    """All of a policy that a pod's own chains depend on."""

    selector: Selector
    directions: dict[str, tuple[int, bool]]  # Its cost, and whether it admits anything on the link.


def _outline(policy: Policy | None) -> _Outline | None:
    if policy is None:
        return None
    directions = {way: (chains.cost(policy, way), bool(chains.on_link_rules(policy, way))) for way in policy.rules}
    return _Outline(policy.selector, directions)


class _AddressPlan:
    """What one local address adds to the ruleset, and what it needs there."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.uses: list[Use] = []
        self.cached_directions: list[str] = []


class PolicyPlanner:
    def __init__(self, settings: Settings, directory: AddressDirectory, ruleset: Ruleset) -> None:
        self.forwarders = forwarding.Forwarders(directory, ruleset)
        self.cache = cache.VerdictCache()
        self._settings = settings
        self._directory = directory
        self._cluster = directory.cluster
        self._ruleset = ruleset
        self._groups = Groups(directory, ruleset)
        self._plans: dict[str, _AddressPlan] = {}  # By local address.
        self._users: Counter[Use] = Counter()
        self._cache_users: Counter[str] = Counter()  # By direction.
        self._groups_of: dict[Use, set[Group]] = {}
        self._held: set[str] = set()
        self._vacated: set[str] = set()
        self._stale_addresses: set[str] = set()
        self._stale_uses: set[Use] = set()
        ruleset.put("judge", dispatch.parts())
        ruleset.put("dispatch", dispatch.dispatch(has_forwarders=False))
        self.forget_verdicts()

    def audits(self, namespace: str) -> bool:
        found = self._cluster.namespaces.get(namespace)
        return self._settings.audit or bool(found and found.audit)

    def address_changed(self, address: str, old: Owner | None) -> None:
        self._groups.address_changed(address, old)
        self.forwarders.address_changed(address)
        if address in self._plans or address in self._directory.local:
            self._stale_addresses.add(address)

    def namespace_changed(self, name: str, old: Namespace | None) -> None:
        self._groups.namespace_changed(name, old)
        self.forwarders.namespace_changed()
        self._stale_addresses.update(a for a, each in self._directory.local.items() if each.pod.namespace == name)

    def policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        for policy in filter(None, (old, new)):
            self._stale_uses.update(Use(policy.key, way, view) for way in policy.rules for view in (*UNICAST, ON_LINK))
        if _outline(old) != _outline(new):
            for policy in filter(None, (old, new)):
                self._stale_addresses.update(a for a, each in self._directory.local.items() if policy.selects(each.pod))

    def pod_ranges_changed(self) -> None:
        self._stale_addresses.update(self._directory.local)

    def set_quarantine(self, address: str, ranges: Iterable[nets.Range]) -> None:
        """Drop all between a local address and these ranges."""
        elements = [Element(dispatch.HELD[span.version].id, f"{address} . {span}") for span in ranges]
        self._ruleset.put(("held", address), elements)
        self._set_membership(self._held, address, bool(elements))

    def set_vacated(self, address: str, is_vacated: bool) -> None:
        """The gate sees only a flow's first packet. A vacated address has it see all, until its flows are cleared."""
        self._set_membership(self._vacated, address, is_vacated)

    def forget_verdicts(self) -> None:
        self.cache.forget()
        self._ruleset.put("cache", self.cache.parts(+self._cache_users))

    def settle(self) -> None:
        if rerouted := self.forwarders.settle():
            self._ruleset.put("dispatch", dispatch.dispatch(has_forwarders=bool(self.forwarders.ranges)))
            self._stale_addresses.update(a for a, owner in self._directory.local.items() if owner.pod.uid in rerouted)
        cached_before = set(+self._cache_users)
        while self._stale_addresses:
            self._plan_address(self._stale_addresses.pop())
        leaving: list[Group] = []
        for use in self._stale_uses:
            leaving += self._groups_of.pop(use, ())
            chain = PolicyChain(self._cluster.policies[use.policy], use) if self._users[use] else None
            self._ruleset.put(use, chain.parts if chain else ())
            if chain:
                self._groups_of[use] = chain.groups
                self._groups.acquire(chain.groups)
            else:
                self._users.pop(use, None)
        self._groups.release(leaving)
        self._stale_uses.clear()
        cached = set(+self._cache_users)
        if cached != cached_before or (cached and self._ruleset.may_forbid):
            self.forget_verdicts()

    def _set_membership(self, addresses: set[str], address: str, is_member: bool) -> None:
        if is_member != (address in addresses):
            addresses ^= {address}
            self._stale_addresses.add(address)

    def _plan_address(self, address: str) -> None:
        old, new = self._plans.pop(address, None) or _AddressPlan(), _AddressPlan()
        if owner := self._directory.local.get(address):
            self._plans[address] = new
            self._plan_pod(new, address, owner)
        elif address in self._vacated:
            for direction, view in itertools.product(DIRECTIONS, UNICAST):
                new.parts += dispatch.leading(address, direction, view, "jump gate")
        self._users.update(new.uses)
        self._users.subtract(old.uses)
        self._cache_users.update(new.cached_directions)
        self._cache_users.subtract(old.cached_directions)
        self._stale_uses.update(u for u in old.uses + new.uses if bool(self._users[u]) != (u in self._groups_of))
        self._ruleset.put(("policy", address), new.parts)

    def _plan_pod(self, plan: _AddressPlan, address: str, owner: Owner) -> None:
        attachment, audit = owner.attachment, self.audits(owner.pod.namespace)
        enforced: list[str] = []
        on_link: dict[str, Chain] = {}
        for direction in DIRECTIONS:
            policies = self._cluster.isolating(owner.pod, direction)
            for view in UNICAST:
                rules = ["jump hold"] if address in self._held else []
                rules += self._verdict_rules(plan, policies, direction, view, audit) if policies else ()
                if rules:
                    plan.parts += self._dispatching(address, owner, direction, view, pod_chain(direction, view, rules))
            if not policies or audit:
                continue
            enforced.append(direction)
            plan.parts.append(Element(dispatch.ISOLATED[direction][nets.version(address)].id, address))
            uses = [Use(p.key, direction, ON_LINK) for p in policies if chains.on_link_rules(p, direction)]
            if uses and attachment and attachment.host_interface and attachment.bridge:
                plan.uses += uses
                on_link[direction] = pod_chain(direction, ON_LINK, [f"jump {use.chain_name}" for use in uses])
        if attachment and attachment.host_interface:
            plan.parts += interfaces.parts(attachment, address, enforced, on_link)
            if attachment.bridge_is_private and not nets.within(address, self._directory.own_ranges()):
                plan.parts.append(Element(dispatch.GATED_LINKS.id, f'"{attachment.bridge}"'))

    def _verdict_rules(
        self, plan: _AddressPlan, policies: list[Policy], direction: str, view: View, audit: bool
    ) -> list[str]:
        uses = [Use(policy.key, direction, view) for policy in policies]
        plan.uses += uses
        rules = [*(f"jump {use.chain_name}" for use in uses), "jump always_allowed"]
        rules += (f"jump audit_{direction}", f"goto allow_{direction}") if audit else (f"goto deny_{direction}",)
        # In audit mode the cache keeps a flow from being reported for each of its packets.
        if audit or sum(chains.cost(policy, direction) for policy in policies) > cache.WORTHWHILE_ABOVE:
            plan.cached_directions.append(direction)
            rules.insert(0, f"ct status confirmed jump recall_{direction}")
        return rules

    def _dispatching(self, address: str, owner: Owner, direction: str, view: View, chain: Chain) -> Iterator[Part]:
        """The chain, and the elements that lead to it from the pod's address and from the ranges that it routes for."""
        verdict = f"jump {chain.name}"
        yield chain
        yield from dispatch.leading(address, direction, view, verdict)
        if attachment := owner.attachment:
            for span in self.forwarders.ranges.get(owner.pod.uid, ()):
                target = forwarding.POD_CHAINS[direction, view, span.version]
                yield Element(target.id, f'"{attachment.bridge or attachment.host_interface}" . {span}', verdict)
