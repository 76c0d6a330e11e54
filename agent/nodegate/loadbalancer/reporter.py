"""Records which ports this node holds: in the run directory for a restart, and in its Lease for a reboot."""

import logging

import msgspec

from nodegate.daemon.commit_loop import CommitLoop
from nodegate.daemon.store import Store
from nodegate.model import kinds
from nodegate.model.names import node_lease_name
from nodegate.sources.api.client import Api, ApiError
from nodegate.sources.decoding import read_core, wire
from nodegate.support.waiting import Backoff, Debounce

from . import report
from .node_lease import NodeLease

log = logging.getLogger(__name__)


class Reporter:
    def __init__(self, commits: CommitLoop, store: Store, api: Api | None, namespace: str) -> None:
        self._commits, self._store, self._api, self._namespace = commits, store, api, namespace
        self._plan = commits.plan
        self._port_claims = self._plan.balancer.port_claims if self._plan.balancer else None
        self._lease = NodeLease(api, namespace, self._plan.settings.node) if api else None
        self._revision = -1
        self._refused: dict[str, str] = {}
        self.save = Debounce(self._save, 0.05)
        commits.after_commit.append(lambda _: self._committed())

    async def restore(self) -> None:
        if self._port_claims:
            stored = self._store.read("ports", set[str])
            self._port_claims.remembered = await self._from_lease() if stored is None else stored

    async def _from_lease(self) -> set[str]:
        backoff, path = Backoff(), kinds.LEASE.path(self._namespace, node_lease_name(self._plan.settings.node))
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
        await self._commits.enforcing.wait()
        if self._lease:
            await self._lease.run(
                lambda: report.encode(self._port_claims) if self._port_claims else "",
                lambda: self._plan.cluster.nodes.get(self._plan.settings.node),
            )

    def _committed(self) -> None:
        if self._port_claims and self._port_claims.revision != self._revision:
            self._revision = self._port_claims.revision
            self.save()
            if self._lease:
                self._lease.report_changed()

    def _save(self) -> None:
        if self._port_claims and self._commits.enforcing.is_set():
            self._store.try_write("ports", self._port_claims.tokens)
            for key, reason in self._port_claims.refused.items() - self._refused.items():
                log.warning("Service %s is not served on this node: %s", key, reason)
            self._refused = dict(self._port_claims.refused)
