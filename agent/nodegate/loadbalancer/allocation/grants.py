"""The leader's latest allocation of virtual IPs. It does no I/O.

An allocation looks at every Service, so it is made again only when something that has to do with a pool has changed.
"""

from collections.abc import Callable, Iterable

from nodegate.loadbalancer.eligibility import Eligibility
from nodegate.loadbalancer.node_reports import NodeReports
from nodegate.loadbalancer.pools.catalog import Catalog
from nodegate.model import nets
from nodegate.model.assignment import Assignment
from nodegate.model.cluster import Cluster
from nodegate.model.index import Index
from nodegate.model.objects import Service

from .allocator import Grant, Occupied, allocate

SKIP_SECONDS = 300  # For how long an address that another machine has is not offered again.


class Grants:
    """Every `key` is a Service's."""

    def __init__(
        self, cluster: Cluster, eligibility: Eligibility, reports: NodeReports, clock: Callable[[], float]
    ) -> None:
        self._cluster, self._eligibility, self._reports, self._clock = cluster, eligibility, reports, clock
        self.owners: Index[str, Service] = Index()  # By address, offered or published.
        self._grants: dict[str, Grant] = {}
        self._allocated_for: dict[str, Service] = {}  # Each Service as the latest allocation saw it.
        self._keys_in_pools: set[str] = set()  # Those that then asked for, or showed, an address of a pool.
        self._catalog_generation: int | None = None  # None makes the next call allocate.
        self._skipped_until: dict[str, float] = {}  # By address.

    @property
    def keys(self) -> Iterable[str]:
        """The Services that use pools."""
        return self._grants.keys()

    def current(self, key: str) -> Grant | None:
        """None unless the latest allocation was made for the Service and the pools as they are now."""
        service = self._allocated_for.get(key)
        if service is not None and service is self._cluster.services.get(key) and self._is_catalog_current:
            return self._grants[key]
        return None

    def skip(self, address: str) -> None:
        """Another machine has this address."""
        self._skipped_until[address] = self._clock() + SKIP_SECONDS
        self._catalog_generation = None

    def refresh_for(self, keys: Iterable[str]) -> set[str]:
        """Allocate again if any of these Services needs that. Return all the Services whose grant has changed."""
        for address in [address for address, until in self._skipped_until.items() if until <= self._clock()]:
            del self._skipped_until[address]
            self._catalog_generation = None
        if self._is_catalog_current and not any(map(self._needs_allocation, keys)):
            return set()
        services, eligibility, catalog = self._cluster.services.values(), self._eligibility, self._eligibility.pools
        asking = [service for service in services if catalog.uses_pool(service) and eligibility.is_served(service)]
        external = {address for service in services for address in service.spec_addresses} if asking else set()
        occupied = Occupied(
            in_statuses={address for service in services for address in service.ingress},
            of_cluster={
                *self._cluster.node_addresses,
                *(address for service in services if asking for address in service.cluster_ips),
            },
            of_others=external.union(self._skipped_until),
            lingering=self._reports.announced_addresses(),
        )
        grants = _sharing_what_is_on_link(catalog, allocate(catalog, asking, occupied))
        changed = {key for key, grant in grants.items() if self._grants.get(key) != grant}
        pool_addresses = {address for address in occupied.in_statuses if catalog.containing(address)}
        self._grants = grants
        self._allocated_for = {service.key: service for service in asking}
        showing = {service.key for service in services if not pool_addresses.isdisjoint(service.ingress)}
        self._keys_in_pools = showing.union(grants)
        self._catalog_generation = catalog.generation
        self.owners = Index()
        for service in asking:
            for assignment in grants[service.key].all_assignments:
                self.owners.add(assignment.address, service.key, service)
        return changed

    @property
    def _is_catalog_current(self) -> bool:
        return self._catalog_generation == self._eligibility.pools.generation

    def _needs_allocation(self, key: str) -> bool:
        if self.current(key):
            return False
        service = self._cluster.services.get(key)
        if key in self._keys_in_pools:
            return True
        return service is not None and self._eligibility.is_ours(service) and self._eligibility.pools.uses_pool(service)


def _sharing_what_is_on_link(catalog: Catalog, grants: dict[str, Grant]) -> dict[str, Grant]:
    """Once a node has been on the network of one address of a range, that counts for the range's other addresses."""

    def range_of(assignment: Assignment) -> nets.Range | None:
        pool = catalog.by_name.get(assignment.pool)
        return next((span for span in pool.ranges if span.contains(assignment.address)), None) if pool else None

    assignments = [assignment for grant in grants.values() for assignment in grant.assignments]
    on_link = {range_of(assignment) for assignment in assignments if assignment.is_on_link} - {None}

    def completed(assignment: Assignment) -> Assignment:
        return assignment._replace(is_on_link=assignment.is_on_link or range_of(assignment) in on_link)

    return {key: grant._replace(assignments=tuple(map(completed, grant.assignments))) for key, grant in grants.items()}
