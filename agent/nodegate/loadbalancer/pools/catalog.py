"""Which Services use pools, who may draw from each, and how an address that a Service has is announced. No I/O."""

from collections.abc import Iterator

from nodegate.loadbalancer.reasons import Reason
from nodegate.model import names, nets
from nodegate.model.assignment import Assignment
from nodegate.model.cluster import Cluster
from nodegate.model.label_selector import matches_any
from nodegate.model.objects import Service
from nodegate.model.pools import UNREADABLE, Pool
from nodegate.model.settings import Settings

from .layout import Layout

# With one of these, a Service's status has no address only until a node can serve it again.
_WAITING_FOR_NODES = (Reason.NO_LOCAL_ENDPOINT, Reason.AGENT_DOWN, Reason.NODE_NOT_READY, Reason.NO_NODE_ADDRESS)


class Catalog:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings, self._cluster = settings, cluster
        self._layout: Layout | None = None  # It is made when first needed, so that a burst of pools makes one.
        self.generation = 0  # It rises whenever an allocation may come out differently for the same Services.
        # For Services that an earlier release gave a virtual IP, with no record. By the Service's UID.
        self.inherited: dict[str, tuple[Assignment, ...]] = {}

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            pod_ranges = (span for node in self._cluster.nodes.values() for span in node.pod_ranges)
            self._layout = Layout(self._settings.pools, self._cluster.pools.values(), pod_ranges)
        return self._layout

    @property
    def by_name(self) -> dict[str, Pool]:
        return self.layout.by_name

    @property
    def is_complete(self) -> bool:
        return UNREADABLE.key not in self._cluster.pools

    @property
    def selects_namespaces(self) -> bool:
        return any(pool.namespace_selectors for pool in self._cluster.pools.values())

    def invalidate(self) -> None:
        """Call when a pool has changed, or anything else but a Service on which an allocation depends."""
        self._layout = None
        self.generation += 1

    def containing(self, address: str) -> Pool | None:
        return self.layout.containing(address)

    def admits(self, pool: Pool, service: Service) -> bool:
        """Whether the Service may draw from the pool."""
        if pool.problem or not matches_any(pool.service_selectors, service.labels or {}):
            return False
        namespace = self._cluster.namespaces.get(service.namespace)
        if namespace is None:  # Its labels are not known yet, but for the one that every namespace has.
            return matches_any(pool.namespace_selectors, {names.NAMESPACE_NAME: service.namespace})
        return matches_any(pool.namespace_selectors, namespace.labels)

    def auto_assigning(self, service: Service) -> Iterator[Pool]:
        return (pool for pool in self.by_name.values() if pool.auto_assign and self.admits(pool, service))

    def uses_pool(self, service: Service) -> bool:
        """Whether a Service is to have virtual IPs instead of the nodes' addresses. Only its owner can change that."""
        if service.use_node_addresses:
            return False
        if service.assignments is not None or service.uid in self.inherited:
            return True
        # ServiceLB ignores spec.loadBalancerIP, so an address there counts only if a pool has it.
        insists = bool(service.address_pool or (service.asked_addresses and not service.asked_in_spec))
        if not self.by_name and not insists:
            return False
        if self._is_on_nodes(service):
            return self._has_what_is_asked_by(service)
        if insists or any(map(self.containing, service.ingress)):
            return True
        if service.asked_addresses:
            return self._has_what_is_asked_by(service)
        shows_former_nodes = bool(service.ingress) and service.status_writer == names.FIELD_MANAGER
        return not shows_former_nodes and any(self.auto_assigning(service))

    def assignment(self, service: Service, address: str) -> Assignment | None:
        """How the Service has an address that its status shows or offers, or None if it may not have it."""
        if address in self._cluster.node_addresses:
            return None
        recorded = service.assignment_of(address) or self._inherited_assignment(service, address)
        pool = self.containing(address)
        if pool and self.admits(pool, service) and _may_follow(service, recorded, pool):
            known = recorded or Assignment(address, pool.key, pool.announcement)
            return known._replace(pool=pool.key, announcement=pool.announcement, is_retained=False)
        if recorded and address in service.ingress and (service.retains_address or not self.is_complete):
            return recorded._replace(is_retained=True) if self.is_complete else recorded
        return None

    def _inherited_assignment(self, service: Service, address: str) -> Assignment | None:
        return next((known for known in self.inherited.get(service.uid, ()) if known.address == address), None)

    def _is_on_nodes(self, service: Service) -> bool:
        if service.ingress:
            return any(address in self._cluster.node_addresses for address in service.ingress)
        return service.condition is not None and service.condition.reason in _WAITING_FOR_NODES

    def _has_what_is_asked_by(self, service: Service) -> bool:
        pool = self.by_name.get(service.address_pool)
        if service.asked_addresses and not service.address_pool:
            try:
                pool = self.containing(nets.canonical(service.asked_addresses[0]))
            except ValueError:
                return False
        return pool is not None and self.admits(pool, service)


def _may_follow(service: Service, recorded: Assignment | None, pool: Pool) -> bool:
    """Whether an address is announced as this pool says. If it came from another pool, that must not widen it."""
    if not recorded or not service.retains_address or pool.key in (recorded.pool, service.address_pool):
        return True
    if not recorded.pool:  # It is inherited, and the pool that it came from is not known.
        return True
    return service.address_pool != recorded.pool and pool.announcement.is_within(recorded.announcement)
