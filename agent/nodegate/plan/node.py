"""All that this node should hold, kept up one event at a time."""

from collections.abc import Callable, Iterable
from typing import Any

from nodegate.loadbalancer.planner import LoadBalancerPlanner
from nodegate.model import kinds, nets
from nodegate.model.cluster import Cluster
from nodegate.model.directory import AddressDirectory, Owner
from nodegate.model.objects import Object
from nodegate.model.settings import Settings
from nodegate.policy.compiler.planner import PolicyPlanner
from nodegate.policy.dependents import Dependents
from nodegate.rules.sets import POD_RANGES, PODS, SELF
from nodegate_dataplane.nft.ruleset import Element, Ruleset

from . import hooks


class NodePlan:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cluster = Cluster()
        self.directory = AddressDirectory(self.cluster, settings.node)
        self.ruleset = Ruleset()
        self.dependents = Dependents(self.cluster, settings.node)
        self.dependents_may_differ = False
        self.policy = PolicyPlanner(settings, self.directory, self.ruleset) if settings.policy else None
        self.balancer = LoadBalancerPlanner(settings, self.cluster, self.ruleset) if settings.load_balancer else None
        # Each is told of an address whose owner has changed, and of the owner before.
        self.address_observers: list[Callable[[str, Owner | None], None]] = []
        self._local: set[str] = set()
        self._pod_ranges: tuple[nets.Range, ...] = ()
        self._in_use = hooks.InUse()
        self.ruleset.put("hooks", hooks.parts(settings, self._in_use))

    def apply(self, kind: kinds.Kind, key: str, changed: Object | None) -> bool:
        """Take an object's new state, and return whether it differs."""
        old, new = self.cluster.stores[kind.name].get(key), changed
        if old == new:
            return False
        if kind is kinds.NAMESPACE:
            self.follow_addresses()
        self.cluster.apply(kind, key, new)
        self._changed(kind, key, old, new)
        return True

    def _changed(self, kind: kinds.Kind, key: str, old: Any, new: Any) -> None:
        if kind is kinds.POD:
            self.directory.pod_changed(old, new)
            self.dependents_may_differ |= self.dependents.pod_changed(old, new)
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
            self.dependents_may_differ = True
            self.policy.policy_changed(old, new)
        elif kind is kinds.NAMESPACE and self.policy:
            self.dependents_may_differ = True
            self.policy.namespace_changed(key, old)

    def follow_addresses(self) -> None:
        changed, self.directory.changed = self.directory.changed, {}
        for address, old in changed.items():
            if (address in self.directory.local) != (address in self._local):
                self._local ^= {address}
                version = nets.version(address)
                own = Element(PODS[version].id, address), Element(SELF[version].id, f"{address} . {address}")
                self.ruleset.put(("pod", address), own if address in self._local else ())
            if self.policy:
                self.policy.address_changed(address, old)
            for observer in self.address_observers:
                observer(address, old)

    def settle(self) -> None:
        self.follow_addresses()
        if (ranges := self.directory.own_ranges()) != self._pod_ranges:
            self._pod_ranges = ranges
            self.ruleset.put("pod ranges", (Element(POD_RANGES[each.version].id, str(each)) for each in ranges))
            if self.policy:
                self.policy.pod_ranges_changed()
        if self.policy:
            self.policy.settle()
        if self.balancer:
            self.balancer.settle()
        in_use = hooks.InUse(
            source_ranges=bool(self.balancer and self.balancer.frontends.has_source_ranges),
            forwarders=bool(self.policy and self.policy.forwarders.ranges),
        )
        if in_use != self._in_use:
            self._in_use = in_use
            self.ruleset.put("hooks", hooks.parts(self.settings, in_use))

    def hold(self, address: str, nodes: Iterable[str]) -> None:
        """Drop all between a local address and the pods of these nodes."""
        ranges: list[nets.Range] = []
        for node in nodes:
            pods = (each for each in self.cluster.pods_on[node].values() if not each.host_network)
            shown = (a for pod in pods for a in (*pod.addresses, *(pod.published.addresses if pod.published else ())))
            ranges += self.directory.pod_ranges(node) or map(nets.Range.parse, shown)
        if self.policy:
            self.policy.hold(address, (span for span in nets.merge(ranges) if span.version == nets.version(address)))
