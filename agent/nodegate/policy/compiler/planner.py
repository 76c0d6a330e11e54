"""Keeps the policy rules in step with the cluster. Only what selects a local pod reaches the kernel."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.directory import AddressDirectory, Owner
from nodegate.model.label_selector import Selector
from nodegate.model.objects import Attachment, Namespace
from nodegate.model.policy import Direction, Policy
from nodegate.model.settings import Settings
from nodegate_dataplane.nft.ruleset import Chain, Element, Part, Ruleset

from . import bridge, cache, chains, checks, conntrack_helpers, dispatch, forwarding_sets, interfaces, untracked
from .chains import ChainKey, PolicyChain, pod_chain
from .forwarders import Forwarders
from .pod_sets import PodSet, PodSets
from .views import ON_LINK, UNICAST, View


class _Outline(NamedTuple):
    """All of a policy that a pod's own chains depend on. Any other change touches only the policy's chains."""

    selector: Selector
    costs: dict[Direction, int]
    on_link_directions: set[Direction]


def _outline(policy: Policy | None) -> _Outline | None:
    if policy is None:
        return None
    return _Outline(
        policy.selector,
        costs={direction: chains.cost(policy, direction) for direction in policy.rules},
        on_link_directions={direction for direction in policy.rules if chains.on_link_rules(policy, direction)},
    )


class _AddressPlan:
    """What one local address adds to the ruleset, and what it needs there."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.policy_chains: list[ChainKey] = []
        self.cached_directions: list[Direction] = []

    def jumps_to(self, policies: Iterable[Policy], direction: Direction, view: View) -> list[str]:
        """Return the rules that jump to these policies' chains, and note that the address needs those."""
        keys = [ChainKey(policy.key, direction, view) for policy in policies]
        self.policy_chains += keys
        return [f"jump {key.chain_name}" for key in keys]


class PolicyPlanner:
    """Each event only notes what has become stale. `settle` plans that."""

    def __init__(self, settings: Settings, directory: AddressDirectory, ruleset: Ruleset) -> None:
        self.forwarders = Forwarders(directory, ruleset)
        self.cache = cache.VerdictCache()
        self._settings = settings
        self._directory = directory
        self._cluster = directory.cluster
        self._ruleset = ruleset
        self._pod_sets = PodSets(directory, ruleset)
        self._plans: dict[str, _AddressPlan] = {}  # By local address.
        self._chain_users: Counter[ChainKey] = Counter()
        self._cache_users: Counter[Direction] = Counter()
        self._planned_chains: dict[ChainKey, set[PodSet]] = {}  # Each with the sets that it uses.
        self._quarantined: set[str] = set()
        self._vacated: set[str] = set()
        self._stale_addresses: set[str] = set()
        self._stale_chains: set[ChainKey] = set()
        ruleset.put("policy", (*dispatch.sets(), *conntrack_helpers.parts(), *untracked.parts()))
        ruleset.put("checks", checks.parts(reverse_path_in_prerouting=settings.reverse_path_in_prerouting))
        self._plan_dispatch()
        self.forget_verdicts()

    def audits(self, namespace: str) -> bool:
        return self._settings.audit or self._cluster.is_audited(namespace)

    def address_changed(self, address: str, old: Owner | None) -> None:
        self._pod_sets.address_changed(address, old)
        self.forwarders.address_changed(address)
        if address in self._plans or address in self._directory.local:
            self._stale_addresses.add(address)

    def namespace_changed(self, name: str, old: Namespace | None) -> None:
        self._pod_sets.namespace_changed(name, old)
        self.forwarders.namespace_changed()
        for address, owner in self._directory.local.items():
            if owner.pod.namespace == name:
                self._stale_addresses.add(address)

    def policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        has_new_outline = _outline(old) != _outline(new)
        for policy in filter(None, (old, new)):
            for direction, view in itertools.product(policy.rules, (*UNICAST, ON_LINK)):
                self._stale_chains.add(ChainKey(policy.key, direction, view))
            if has_new_outline:
                for address, owner in self._directory.local.items():
                    if policy.selects(owner.pod):
                        self._stale_addresses.add(address)

    def pod_ranges_changed(self) -> None:
        self._stale_addresses.update(self._directory.local)

    def set_quarantine(self, address: str, ranges: Iterable[nets.Range]) -> None:
        """Drop all between a local address and these ranges."""
        elements = [Element(checks.QUARANTINE[remote.version].id, f"{address} . {remote}") for remote in ranges]
        self._ruleset.put(("quarantine", address), elements)
        self._set_membership(self._quarantined, address, bool(elements))

    def set_vacated(self, address: str, is_vacated: bool) -> None:
        """`check_known_pods` sees only a flow's first packet. Of a vacated address's flows, it must see every one."""
        self._set_membership(self._vacated, address, is_vacated)

    def forget_verdicts(self) -> None:
        self.cache.forget()
        self._ruleset.put("cache", self.cache.parts(self._cached_directions()))

    def settle(self) -> None:
        if rerouted_uids := self.forwarders.settle():
            self._plan_dispatch()
            for address, owner in self._directory.local.items():
                if owner.pod.uid in rerouted_uids:
                    self._stale_addresses.add(address)
        cached_before = self._cached_directions()
        while self._stale_addresses:
            self._plan_address(self._stale_addresses.pop())
        self._plan_stale_chains()
        cached = self._cached_directions()
        if cached != cached_before or (cached and self._ruleset.may_forbid):
            self.forget_verdicts()

    def _cached_directions(self) -> set[Direction]:
        return {direction for direction, users in self._cache_users.items() if users}

    def _set_membership(self, addresses: set[str], address: str, is_member: bool) -> None:
        if is_member == (address in addresses):
            return
        if is_member:
            addresses.add(address)
        else:
            addresses.remove(address)
        self._stale_addresses.add(address)

    def _plan_dispatch(self) -> None:
        """These chains have more to do while a pod routes for others."""
        has_forwarders = bool(self.forwarders.ranges)
        known_pods = checks.check_known_pods(has_forwarders=has_forwarders)
        self._ruleset.put("dispatch", (*dispatch.chains(has_forwarders=has_forwarders), known_pods))

    def _plan_stale_chains(self) -> None:
        # The old sets are released last, so that one which is still wanted is not emptied and filled again.
        old_pod_sets: list[PodSet] = []
        for key in self._stale_chains:
            old_pod_sets += self._planned_chains.pop(key, ())
            if self._chain_users[key]:
                chain = PolicyChain(self._cluster.policies[key.policy], key)
                self._ruleset.put(key, chain.parts)
                self._planned_chains[key] = chain.pod_sets
                self._pod_sets.acquire(chain.pod_sets)
            else:
                self._ruleset.put(key, ())
                self._chain_users.pop(key, None)
        self._pod_sets.release(old_pod_sets)
        self._stale_chains.clear()

    def _plan_address(self, address: str) -> None:
        old, new = self._plans.pop(address, None) or _AddressPlan(), _AddressPlan()
        if owner := self._directory.local.get(address):
            self._plans[address] = new
            self._plan_pod(new, address, owner)
        elif address in self._vacated:
            for direction, view in itertools.product(Direction, UNICAST):
                new.parts += dispatch.elements(address, direction, view, f"jump {checks.CHECK_KNOWN_PODS}")
        self._chain_users.update(new.policy_chains)
        self._chain_users.subtract(old.policy_chains)
        self._cache_users.update(new.cached_directions)
        self._cache_users.subtract(old.cached_directions)
        for key in old.policy_chains + new.policy_chains:
            is_needed = self._chain_users[key] > 0
            if is_needed != (key in self._planned_chains):
                self._stale_chains.add(key)
        self._ruleset.put(("policy", address), new.parts)

    def _plan_pod(self, plan: _AddressPlan, address: str, owner: Owner) -> None:
        audit = self.audits(owner.pod.namespace)
        enforced: dict[Direction, list[Policy]] = {}
        for direction in Direction:
            policies = self._cluster.policies_selecting(owner.pod, direction)
            for view in UNICAST:
                rules = [f"jump {checks.CHECK_QUARANTINE}"] if address in self._quarantined else []
                if policies:
                    rules += self._verdict_rules(plan, policies, direction, view, audit=audit)
                if rules:
                    plan.parts += self._dispatch_to(pod_chain(direction, view, rules), address, owner, direction, view)
            if policies and direction not in plan.cached_directions:
                plan.parts.append(Element(cache.UNCACHED[direction][nets.version(address)].id, address))
            if policies and not audit:
                enforced[direction] = policies
                plan.parts.append(Element(dispatch.ISOLATED[direction][nets.version(address)].id, address))
        if owner.attachment and owner.attachment.host_interface:
            self._plan_interface(plan, address, owner.attachment, enforced)

    def _plan_interface(
        self, plan: _AddressPlan, address: str, attachment: Attachment, enforced: dict[Direction, list[Policy]]
    ) -> None:
        if attachment.bridge:
            on_link: dict[Direction, Chain] = {}
            for direction, policies in enforced.items():
                if relevant := [policy for policy in policies if chains.on_link_rules(policy, direction)]:
                    on_link[direction] = pod_chain(direction, ON_LINK, plan.jumps_to(relevant, direction, ON_LINK))
            plan.parts += bridge.pod_parts(attachment, address, enforced, on_link)
        else:
            plan.parts += interfaces.routed_pod_parts(attachment, address, enforced)
        if attachment.bridge_is_private and not nets.within(address, self._directory.own_ranges()):
            plan.parts.append(Element(checks.POD_ONLY_BRIDGES.id, f'"{attachment.bridge}"'))

    def _verdict_rules(
        self, plan: _AddressPlan, policies: list[Policy], direction: Direction, view: View, *, audit: bool
    ) -> list[str]:
        """The rules of an isolated pod's chain. The last is the rule model's `DEFAULT_DENY`."""
        rules = []
        # In audit mode the cache keeps a flow from being reported for each of its packets.
        if audit or sum(chains.cost(policy, direction) for policy in policies) > cache.WORTHWHILE_ABOVE:
            plan.cached_directions.append(direction)
            rules.append(f"ct status confirmed jump accept_cached_{direction}")
        rules += plan.jumps_to(policies, direction, view)
        rules.append("jump always_allowed")
        if audit:
            return [*rules, f"jump audit_{direction}", f"goto allow_{direction}"]
        return [*rules, f"goto deny_{direction}"]

    def _dispatch_to(
        self, chain: Chain, address: str, owner: Owner, direction: Direction, view: View
    ) -> Iterator[Part]:
        """The chain, and the elements that lead to it from the pod's address and from the ranges that it routes for."""
        verdict = f"jump {chain.name}"
        yield chain
        yield from dispatch.elements(address, direction, view, verdict)
        ranges = self.forwarders.ranges.get(owner.pod.uid)
        if ranges and owner.attachment:
            yield from forwarding_sets.dispatch_elements(owner.attachment, ranges, direction, view, verdict)
