"""The ruleset that this node should hold, kept up one event at a time. It does no I/O.

`apply` takes each object and notes what has become stale. `settle` plans all that is stale, into `ruleset`.
After the writer has committed that, `take_changes` says what the commit has changed.
"""

from collections.abc import Iterable
from types import MappingProxyType
from typing import Any

from nodegate.loadbalancer.planner import LoadBalancerPlanner
from nodegate.model import kinds, nets
from nodegate.model.cluster import Cluster
from nodegate.model.directory import AddressDirectory, OwnerChange
from nodegate.model.objects import Object
from nodegate.model.policy import Policy
from nodegate.model.settings import Settings
from nodegate.policy.compiler.chains import require_supported
from nodegate.policy.compiler.planner import PolicyPlanner
from nodegate.policy.dependents import Dependents
from nodegate.rules.lapse import PodBridge
from nodegate.rules.sets import POD_RANGES, POD_TO_ITSELF, PODS
from nodegate_dataplane.nft.ruleset import Element, Ruleset

from . import hooks
from .changes import Changes


class NodePlan:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cluster = Cluster()
        self.directory = AddressDirectory(self.cluster, settings.node)
        self.ruleset = Ruleset()
        self.dependents = Dependents(self.cluster, settings.node)
        self.policy = PolicyPlanner(settings, self.directory, self.ruleset) if settings.policy else None
        self.balancer = LoadBalancerPlanner(settings, self.cluster, self.ruleset) if settings.load_balancer else None
        self.has_been_committed = False  # Until then, objects may still be missing from `cluster`.
        self.pod_bridge: PodBridge | None = None  # The one with which the rules lapse.
        self._pod_ranges: tuple[nets.Range, ...] = ()
        self._in_use = hooks.InUse()
        self.ruleset.put("hooks", hooks.parts(settings, self._in_use))

        self._owner_changes: list[OwnerChange] = []
        # For the next `Changes`.
        self._addresses_to_clear: set[str] = set()
        self._local_pods_changed = self._pod_ranges_changed = self._dependents_changed = False

    def apply(self, kind: kinds.Kind, key: str, new: Object | None) -> bool:
        """Take an object's new state, or None where it is gone. Return whether that differs from the last."""
        old = self.cluster.stores[kind.name].get(key)
        if old == new:
            return False
        if self.policy and isinstance(new, Policy):
            require_supported(new)  # Before anything has changed.
        if kind is kinds.NAMESPACE:
            self.follow_owners()  # The peer sets must be current for the old labels before they follow the new.
        self.cluster.apply(kind, key, new)
        self._tell_planners(kind, key, old, new)
        return True

    @property
    def has_local_changes(self) -> bool:
        """Whether this node's pods or pod ranges are other than at the last commit."""
        return self._local_pods_changed or self._pod_ranges != self.directory.own_ranges()

    def take_owner_changes(self) -> list[OwnerChange]:
        """The addresses that have a new owner since the last call, in order."""
        self.follow_owners()
        changes, self._owner_changes = self._owner_changes, []
        return changes

    def settle(self) -> None:
        self.follow_owners()
        self._follow_pod_ranges()
        if self.policy:
            self.policy.settle()
        if self.balancer:
            self.balancer.settle()
        self._follow_hooks()

    def take_changes(self) -> Changes:
        """Call once the kernel holds what `settle` has planned."""
        balancer = self.balancer
        changes = Changes(
            addresses_to_clear=frozenset(self._addresses_to_clear),
            frontends_before=MappingProxyType(balancer.frontends.take_changed() if balancer else {}),
            services=balancer.take_stale_statuses() if balancer else frozenset(),
            local_pods_changed=self._local_pods_changed,
            pod_ranges_changed=self._pod_ranges_changed,
            port_claims_changed=balancer.port_claims.take_has_changed() if balancer else False,
            dependents_changed=self._dependents_changed,
            is_first_commit=not self.has_been_committed,
        )
        self._addresses_to_clear.clear()
        self._local_pods_changed = self._pod_ranges_changed = self._dependents_changed = False
        self.has_been_committed = True
        return changes

    def clear_flows_of(self, address: str) -> None:
        """Have the address's conntrack entries deleted after the next commit."""
        self._addresses_to_clear.add(address)

    def flows_were_cleared(self, address: str) -> bool:
        """Return whether the rules change for it. They do not if the address has been vacated again meanwhile."""
        if not self.policy or address in self._addresses_to_clear:
            return False
        self.policy.set_vacated(address, False)
        return True

    def quarantine(self, address: str, nodes: Iterable[str]) -> None:
        """Drop everything between a local address and the pods of these nodes. With no nodes, drop nothing."""
        if self.policy:
            ranges = nets.merge(remote for node in nodes for remote in self._pod_addresses_on(node))
            version = nets.version(address)
            self.policy.set_quarantine(address, [remote for remote in ranges if remote.version == version])

    def _pod_addresses_on(self, node: str) -> Iterable[nets.Range]:
        if ranges := self.directory.pod_ranges(node):
            return ranges
        addresses: list[str] = []
        for pod in self.cluster.pods_on[node].values():
            if not pod.host_network:
                addresses += pod.addresses
                addresses += pod.published.addresses if pod.published else ()
        return map(nets.Range.parse, addresses)

    def _tell_planners(self, kind: kinds.Kind, key: str, old: Any, new: Any) -> None:
        if kind is kinds.POD:
            self.directory.pod_changed(old, new)
            self._dependents_changed |= self.dependents.pod_changed(old, new)
            if self.balancer:
                self.balancer.pod_changed(old, new)
        elif kind is kinds.NODE:
            self.directory.node_changed(key, new)
            if self.balancer:
                self.balancer.node_changed(key, old, new)
            if self.policy:
                self.policy.forwarders.node_changed(key, old, new)
        elif kind is kinds.SLICE and self.balancer:
            self.balancer.slice_changed(old, new)
        elif kind is kinds.SERVICE:
            if self.balancer:
                self.balancer.service_changed(key, old, new)
            if self.policy:
                self.policy.forwarders.service_changed(key, new)
        elif kind is kinds.POLICY and self.policy:
            self.dependents.policy_changed(old, new)
            self._dependents_changed = True
            self.policy.policy_changed(old, new)
        elif kind is kinds.NAMESPACE:
            if self.balancer:
                self.balancer.namespace_changed(key)
            if self.policy:
                self._dependents_changed = True
                self.policy.namespace_changed(key, old)
        elif kind is kinds.POOL and self.balancer:
            self.balancer.pool_changed(old, new)

    def follow_owners(self) -> None:
        """Tell the planners of each address that has a new owner."""
        for change in self.directory.take_changes():
            self._owner_changes.append(change)
            if change.is_local:
                self._local_pods_changed = True
                self._plan_local_address(change.address)
            if self.policy:
                self.policy.address_changed(change.address, change.old)
            # The first commit clears the flows of every address that no pod owns.
            if self.policy and change.is_vacated and self.has_been_committed:
                self.policy.set_vacated(change.address, True)
                self.clear_flows_of(change.address)

    def _plan_local_address(self, address: str) -> None:
        elements = []
        if address in self.directory.local:
            version = nets.version(address)
            elements = [
                Element(PODS[version].id, address),
                Element(POD_TO_ITSELF[version].id, f"{address} . {address}"),
            ]
        self.ruleset.put(("pod", address), elements)

    def _follow_pod_ranges(self) -> None:
        ranges = self.directory.own_ranges()
        if ranges != self._pod_ranges:
            self._pod_ranges, self._pod_ranges_changed = ranges, True
            self.ruleset.put("pod ranges", (Element(POD_RANGES[cidr.version].id, str(cidr)) for cidr in ranges))
            if self.policy:
                self.policy.pod_ranges_changed()

    def _follow_hooks(self) -> None:
        in_use = hooks.InUse(
            source_ranges=bool(self.balancer and self.balancer.frontends.has_source_ranges),
            forwarders=bool(self.policy and self.policy.forwarders.ranges),
            pod_bridge=self.pod_bridge,
        )
        if in_use != self._in_use:
            self._in_use = in_use
            self.ruleset.put("hooks", hooks.parts(self.settings, in_use))
