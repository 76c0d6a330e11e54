"""The leader's latest allocation of virtual IPs. It does no I/O.

An allocation looks at every Service, so it is made again only when a Service that has to do with a pool has changed.
"""

from collections.abc import Iterable

from nodegate.loadbalancer.eligibility import Eligibility
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Service
from nodegate.model.settings import Settings

from .allocator import Grant, allocate


class Grants:
    """Every `key` is a Service's."""

    def __init__(self, settings: Settings, cluster: Cluster, eligibility: Eligibility) -> None:
        self._settings, self._cluster, self._eligibility = settings, cluster, eligibility
        self._grants: dict[str, Grant] = {}
        self._allocated_for: dict[str, Service] = {}  # Each Service as the latest allocation saw it.
        self._keys_in_pools: set[str] = set()  # Those that then asked for, or showed, an address of a pool.

    def current(self, key: str) -> Grant | None:
        """None unless the latest allocation was made for the Service as it is now."""
        if key in self._allocated_for and self._allocated_for[key] is self._cluster.services.get(key):
            return self._grants[key]
        return None

    def refresh_for(self, keys: Iterable[str]) -> set[str]:
        """Allocate again if any of these Services needs that. Return all the Services whose grant has changed."""
        if not self._settings.pools or not any(map(self._needs_allocation, keys)):
            return set()
        services, eligibility = self._cluster.services.values(), self._eligibility
        asking = [service for service in services if eligibility.uses_pool(service) and eligibility.is_served(service)]
        in_statuses = {address for service in services for address in service.ingress}
        grants = allocate(self._settings, asking, in_statuses, set(self._cluster.node_addresses))
        changed = {key for key, grant in grants.items() if self._grants.get(key) != grant}
        showing = {service.key for service in services if any(map(self._settings.pool_of, service.ingress))}
        self._grants = grants
        self._allocated_for = {service.key: service for service in asking}
        self._keys_in_pools = showing.union(grants)
        return changed

    def _needs_allocation(self, key: str) -> bool:
        if self.current(key):
            return False
        service = self._cluster.services.get(key)
        return key in self._keys_in_pools or (service is not None and self._eligibility.uses_pool(service))
