"""Records which ports this node holds: in the run directory for a restart, and in its Lease for a reboot."""

import logging

import msgspec

from nodegate.model import kinds
from nodegate.model.cluster import Cluster
from nodegate.model.names import node_lease_name
from nodegate.sources.api.client import Api, ApiError
from nodegate.sources.decoding import read_core, wire
from nodegate.support.interfaces import Records
from nodegate.support.waiting import Backoff, Debounce

from . import report
from .node_lease import NodeLease
from .planner import LoadBalancerPlanner

log = logging.getLogger(__name__)


class Reporter:
    def __init__(
        self,
        cluster: Cluster,
        node: str,
        balancer: LoadBalancerPlanner | None,
        store: Records,
        api: Api | None,
        lease_namespace: str,
    ) -> None:
        self._cluster, self._node, self._store = cluster, node, store
        self._api, self._namespace = api, lease_namespace
        self._port_claims = balancer.port_claims if balancer else None
        self._lease = NodeLease(api, lease_namespace, node) if api else None
        self._refused: dict[str, str] = {}
        self.save_soon = Debounce(self._save, 0.05)

    async def restore(self) -> None:
        if self._port_claims:
            stored = self._store.read("ports", set[str])
            self._port_claims.remembered = await self._from_lease() if stored is None else stored

    async def _from_lease(self) -> set[str]:
        backoff, path = Backoff(), kinds.LEASE.path(self._namespace, node_lease_name(self._node))
        while self._api:
            try:
                lease = read_core.lease(msgspec.json.decode(await self._api.call("GET", path), type=wire.Lease))
            except ApiError as error:
                if error.status in (403, 404):
                    break
                await backoff.wait(error.retry_after)
            else:
                return set(report.decode(lease.report).holds)
        return set()

    async def run(self) -> None:
        if self._lease:
            await self._lease.run(
                lambda: report.encode(self._port_claims) if self._port_claims else "",
                lambda: self._cluster.nodes.get(self._node),
            )

    def port_claims_changed(self) -> None:
        self.save_soon()
        if self._lease:
            self._lease.report_changed()

    def _save(self) -> None:
        if self._port_claims:
            self._store.try_write("ports", self._port_claims.tokens)
            for key, reason in self._port_claims.refused.items() - self._refused.items():
                log.warning("Service %s is not served on this node: %s", key, reason)
            self._refused = dict(self._port_claims.refused)
