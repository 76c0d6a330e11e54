"""The leader's work on virtual IPs that no change of a Service prompts: pools' status, and silent nodes' routes."""

import asyncio
import logging
from http import HTTPStatus

from nodegate.model import kinds, names
from nodegate.model.cluster import Cluster
from nodegate.model.index import Index
from nodegate.model.objects import Condition, Node, Service
from nodegate.model.pools import Pool, PoolStatus
from nodegate.sources.api.client import MERGE, Api, ApiError
from nodegate.sources.api.events import timestamp
from nodegate.sources.api.reflector import Reflector
from nodegate.support import failures
from nodegate_dataplane.breaker_packet import UDP_PORT
from nodegate_dataplane.netlink import breakers

from .allocation.withdrawals import breakers_to_trip
from .node_reports import NodeReports
from .pools import usage
from .pools.catalog import Catalog
from .reasons import PoolReason

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_STATUS_WRITES = 1


class VirtualIpUpkeep:
    """Lives for one term."""

    def __init__(self, cluster: Cluster, catalog: Catalog, reports: NodeReports, api: Api, pools: Reflector) -> None:
        self._cluster, self._catalog, self._reports = cluster, catalog, reports
        self._api, self._pools = api, pools
        self._pools_are_stale = True
        self._pools_seen: list[Pool] = []
        self._nodes: dict[str, Node] = {}  # A machine goes on routing after its Node has been deleted.
        self._tripped: set[tuple[str, int]] = set()

    def services_changed(self) -> None:
        self._pools_are_stale = True

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_STATUS_WRITES)
            pools = list(self._cluster.pools.values()) if self._catalog.is_complete else []
            if pools and (self._pools_are_stale or pools != self._pools_seen):
                self._pools_are_stale, self._pools_seen = False, pools
                await self._write_statuses(pools)

    def withdraw_routes(self, owners: Index[str, Service]) -> None:
        """Call each second, since a datagram may be lost, and before an address goes to another Service."""
        self._nodes |= self._cluster.nodes
        to_trip = breakers_to_trip(self._reports, owners)
        for name, number in to_trip:
            node = self._nodes.get(name)
            if not node or not node.internal or number not in breakers.Breaker:
                continue
            if (name, number) not in self._tripped:
                log.warning(
                    "the agent on node %s is silent, so that node is told on UDP %d to withdraw its routes",
                    name,
                    UDP_PORT,
                )
            try:
                breakers.trip(breakers.Breaker(number), node.internal[0], node.secret)
            except OSError as error:
                log.debug("cannot reach node %s: %s", name, error)
        self._tripped = to_trip

    async def _write_statuses(self, pools: list[Pool]) -> None:
        usages = usage.measure(self._catalog, self._cluster)
        for pool in pools:
            # An object that has a flag's name is not used, and the catalog's pool of that name is the flag's.
            is_in_force = pool.key in usages and self._catalog.by_name[pool.key].created == pool.created
            by_version = usages[pool.key] if is_in_force else {}
            used, free = usage.total(by_version)
            free_ipv4 = by_version[4].free if 4 in by_version else 0
            fault = self._catalog.layout.faults.get(pool.key)
            ready = (
                Condition("False", fault.reason, fault.message) if fault else Condition("True", PoolReason.READY, "")
            )
            status = PoolStatus(used, free, free_ipv4, ready, pool.generation)
            if status != pool.status:
                await self._write(pool, status)

    async def _write(self, pool: Pool, status: PoolStatus) -> None:
        condition = {"type": names.READY_CONDITION, **status.ready._asdict(), "observedGeneration": status.generation}
        patch: dict[str, object] = {"used": status.used, "free": status.free, "freeIPv4": status.free_ipv4}
        if not pool.status or (pool.status.ready, pool.status.generation) != (status.ready, status.generation):
            patch["conditions"] = [condition | {"lastTransitionTime": timestamp()}]
            if status.ready.message:
                log.error("AddressPool %s: %s", pool.key, status.ready.message)
        try:
            path = f"{kinds.POOL.path(name=pool.key)}/status"
            self._pools.offer(await self._api.call("PATCH", path, {"status": patch}, MERGE))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                self._pools_are_stale = True
                failures.API_WRITES.failed("pool_status", f"cannot write the status of AddressPool {pool.key}", error)
        else:
            failures.API_WRITES.resolved("pool_status")
