"""Records which Service owns each port: in the run directory for a restart, and in its Lease for a reboot."""

import logging
from http import HTTPStatus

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
from .virtual_ips.standing import Standing

log = logging.getLogger(__name__)

_RECORD_NAME = "ports"
_SAVE_DELAY_SECONDS = 0.05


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
        self._standings: dict[str, Standing] = {}
        self._logged_refusals: dict[str, str] = {}
        self.save_soon = Debounce(self._save, _SAVE_DELAY_SECONDS)

    async def restore(self) -> None:
        """Call before the first plan, so that each port's last owner keeps it."""
        if self._port_claims:
            stored = self._store.read(_RECORD_NAME, set[str])
            self._port_claims.remembered = await self._claim_ids_in_lease() if stored is None else stored

    async def _claim_ids_in_lease(self) -> set[str]:
        if not self._api:
            return set()
        backoff, path = Backoff(), kinds.LEASE.path(self._namespace, node_lease_name(self._node))
        while True:
            try:
                answer = await self._api.call("GET", path)
            except ApiError as error:
                if error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                    return set()
                await backoff.wait(error.retry_after)
            else:
                lease = read_core.lease(msgspec.json.decode(answer, type=wire.Lease))
                return set(report.decode(lease.report).holds)

    async def run(self) -> None:
        if self._lease:
            await self._lease.run(self._encoded_report, lambda: self._cluster.nodes.get(self._node))

    def _encoded_report(self) -> str:
        return report.encode(self._port_claims, self._standings) if self._port_claims else ""

    @property
    def is_heard(self) -> bool:
        """Whether the API server has lately taken this node's Lease, or there is none to take it."""
        return self._lease is None or self._lease.is_fresh

    def standings_changed(self, standings: dict[str, Standing]) -> None:
        self._standings = standings
        if self._lease:
            self._lease.renews_often = bool(standings)
            self._lease.report_changed()

    def port_claims_changed(self) -> None:
        self.save_soon()
        if self._lease:
            self._lease.report_changed()

    def _save(self) -> None:
        if not self._port_claims:
            return
        self._store.try_write(_RECORD_NAME, self._port_claims.claim_ids)
        refusals = {key: str(conflict) for key, conflict in self._port_claims.conflicts.items()}
        for key, why in refusals.items() - self._logged_refusals.items():
            log.warning("Service %s is not served on this node: %s", key, why)
        self._logged_refusals = refusals
