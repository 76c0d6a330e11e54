"""The elected agent's work: addresses from pools, and each Service's status."""

import asyncio
import logging
import time
from collections.abc import Iterable
from typing import NamedTuple

from nodegate.loadbalancer.virtual_ips.allocator import Grant, allocate
from nodegate.model import kinds
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Service
from nodegate.model.settings import Settings
from nodegate.sources.api import events
from nodegate.sources.api.client import ApiError
from nodegate.sources.api.reflector import Reflector
from nodegate.sources.api.source import ClusterSource
from nodegate.support import failures, metrics
from nodegate.support.waiting import Backoff, until_one_ends, wait_and_clear

from . import status_patch
from .eligibility import Eligibility
from .node_lease import NODE_LABEL
from .node_reports import NodeReports
from .port_claims import ClaimedPort, token
from .status import SERVING, Status, StatusPlanner

log = logging.getLogger(__name__)

_AT_ONCE = 8
_RETRY_AFTER_EXCEPTION = 10
_FIRST_TRUCE, _LONGEST_TRUCE = 5, 600


class _Written(NamedTuple):
    uid: str
    status: Status
    overwrites: int = 0
    wait_until: float = 0


class Leader:
    """Lives for one term."""

    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        eligibility: Eligibility,
        source: ClusterSource,
        lease_namespace: str,
    ) -> None:
        self._stale: set[str] = set()
        self._wake = asyncio.Event()
        self._settings, self._cluster, self._eligibility = settings, cluster, eligibility
        self._api, self._services = source.api, source.reflectors[kinds.SERVICE]
        self._node_reports = NodeReports(self._reports_changed)
        self._leases = Reflector(
            self._api, kinds.LEASE, self._node_reports.sink, lease_namespace, labelSelector=NODE_LABEL
        )
        self._planner = StatusPlanner(settings, cluster, self._eligibility, self._node_reports.reports)
        self._by_token: dict[str, str] = {}
        self._tokens: dict[str, list[str]] = {}
        self._grants: dict[str, Grant] = {}
        self._allocated_for: dict[str, Service] = {}
        self._in_pools: set[str] = set()
        self._written: dict[str, _Written] = {}
        self._failures: dict[str, int] = {}
        self._later: dict[str, float] = {}
        self._standing_by: set[str] = set()

    def services_changed(self, keys: Iterable[str]) -> None:
        self._stale.update(keys)
        self._wake.set()

    async def run(self) -> None:
        try:
            await until_one_ends(self._leases.run(), self._reconcile_continuously())
        finally:
            for key in list(self._failures):
                self._forget_failures(key)

    async def _reconcile_continuously(self) -> None:
        await self._leases.synced.wait()
        await self._list_afresh()
        backoff = Backoff(0.2, 10)
        while True:
            if self._leases.watching:
                self._node_reports.expire()
            else:
                self._node_reports.postpone()
            for key in [key for key, when in self._later.items() if when <= time.monotonic()]:
                del self._later[key]
                self._stale.add(key)
            batch = [self._stale.pop() for _ in range(min(len(self._stale), _AT_ONCE))]
            self._allocate(batch)
            if any(await asyncio.gather(*map(self._reconcile_alone, batch))):
                await backoff.wait()
            elif not self._stale:
                backoff.reset()
                await wait_and_clear(self._wake, 1 if self._later else 5)

    async def _reconcile_alone(self, key: str) -> bool:
        """One Service that raises must not keep the others from their status."""
        try:
            return await self._reconcile(key)
        except Exception as error:
            self._failures.setdefault(key, 0)
            self._later[key] = time.monotonic() + _RETRY_AFTER_EXCEPTION
            failures.API_WRITES.failed("service_status", f"cannot work out the status of Service {key}", error, key)
            return False

    async def _list_afresh(self) -> None:
        """The last leader may have given out an address that our watch has not shown yet."""
        backoff = Backoff()
        while self._settings.pools:
            try:
                await self._services.refresh()
                break
            except ApiError as error:
                await backoff.wait(error.retry_after)
        self._stale.update(self._cluster.services)

    def _reports_changed(self, tokens: set[str] | None) -> None:
        self._stale.update(self._cluster.services if tokens is None else filter(None, map(self._by_token.get, tokens)))
        self._wake.set()

    def _allocate(self, batch: list[str]) -> None:
        services, eligibility = self._cluster.services, self._eligibility
        if not self._settings.pools or all(self._is_allocated(key) or not self._touches_pools(key) for key in batch):
            return
        asking = [each for each in services.values() if eligibility.uses_pool(each) and eligibility.is_served(each)]
        shown = {address for each in services.values() for address in each.ingress}
        grants = allocate(self._settings, asking, shown, set(self._cluster.node_addresses))
        self._stale.update(key for key, each in grants.items() if self._grants.get(key) != each and key not in batch)
        showing = (key for key, each in services.items() if any(map(self._settings.pool_of, each.ingress)))
        self._in_pools = {*grants, *showing}
        self._grants, self._allocated_for = grants, {each.key: each for each in asking}

    def _touches_pools(self, key: str) -> bool:
        service = self._cluster.services.get(key)
        return key in self._in_pools or (service is not None and self._eligibility.uses_pool(service))

    def _is_allocated(self, key: str) -> bool:
        return key in self._allocated_for and self._allocated_for[key] is self._cluster.services.get(key)

    async def _reconcile(self, key: str) -> bool:
        """Return whether the API server needs a rest."""
        service = self._cluster.services.get(key)
        self._index(key, service)
        if not service or not self._eligibility.is_served(service):
            self._written.pop(key, None)
            return service is not None and await self._leave(service)
        self._standing_by.discard(key)
        if not self._eligibility.uses_pool(service):
            status = self._planner.on_nodes(service)
        elif self._is_allocated(key):
            status = self._planner.on_pool(service, self._grants[key])
        else:
            self._stale.add(key)
            return False
        if status is None or status.is_shown_by(service):
            self._forget_failures(key)
            return False
        if await self._in_truce(service, status):
            return False
        return await self._write(service, status)

    def _index(self, key: str, service: Service | None) -> None:
        for each in self._tokens.pop(key, ()):
            self._by_token.pop(each, None)
        if service and service.is_load_balancer:
            self._tokens[key] = [token(service.uid, ClaimedPort("", each.port)) for each in service.ports]
            self._by_token.update(dict.fromkeys(self._tokens[key], key))
        else:
            self._standing_by.discard(key)
            self._forget_failures(key)

    def _forget_failures(self, key: str) -> None:
        self._failures.pop(key, None)
        failures.API_WRITES.resolved("service_status", key)

    async def _leave(self, service: Service) -> bool:
        is_ours = self._eligibility.is_ours(service)
        if is_ours and (reason := self._eligibility.standby(service)):
            if service.key not in self._standing_by:
                self._standing_by.add(service.key)
                await self._tell(service, "StandingBy", f"nodegate stands by, because {reason}", warning=False)
        elif (is_ours and service.finalizers) or (service.condition and not service.is_load_balancer):
            return await self._write(service, None)
        return False

    async def _in_truce(self, service: Service, status: Status) -> bool:
        """Having to write the same status twice means that someone undid it. Each time, wait longer."""
        last, now = self._written.get(service.key), time.monotonic()
        if not last or last[:2] != (service.uid, status) or (last.wait_until and now >= last.wait_until):
            return False
        if not last.wait_until:
            seconds = min(_FIRST_TRUCE << last.overwrites, _LONGEST_TRUCE)
            last = self._written[service.key] = _Written(service.uid, status, last.overwrites + 1, now + seconds)
            await self._tell(
                service, "StatusContested", "another controller rewrites its status, so nodegate backs off"
            )
        self._later[service.key] = last.wait_until
        return True

    async def _write(self, service: Service, status: Status | None) -> bool:
        key = service.key
        if self._cluster.services.get(key) is not service:
            return False
        try:
            answer = await status_patch.service_status(self._api, service, self._services.cache.versions[key], status)
        except ApiError as error:
            attempts = self._failures[key] = self._failures.get(key, 0) + 1
            self._later[key] = time.monotonic() + max(error.retry_after, 0.05 * (1 << min(attempts, 9)))
            # The first conflicts usually mean that the Service has changed, and that its event is on the way.
            if error.status not in (404, 409) or attempts > 2:
                failures.API_WRITES.failed("service_status", f"cannot write the status of Service {key}", error, key)
            return error.status in (0, 429)
        self._forget_failures(key)
        metrics.STATUS_WRITES.inc()
        self._services.offer(answer)
        if status:
            last = self._written.get(key)
            self._written[key] = _Written(service.uid, status, last.overwrites if last and last.status == status else 0)
            log.info("Service %s: %s at %s", key, status.condition.reason, ", ".join(status.ingress) or "no address")
            await self._explain(service, status)
        return False

    async def _explain(self, service: Service, status: Status) -> None:
        reason, message = status.condition.reason, status.condition.message
        if status.condition != service.condition and message:
            await self._tell(service, reason, message, warning=reason != SERVING or "is held by" in message)
        lost = [each for each in service.ingress if each not in (*status.ingress, *self._cluster.node_addresses)]
        if lost and self._eligibility.uses_pool(service):
            why = "is no longer its own" if self._settings.pool_of(lost[0]) else "is no longer in any pool"
            await self._tell(service, "AddressWithdrawn", f"{lost[0]} {why}")

    async def _tell(self, service: Service, reason: str, message: str, *, warning: bool = True) -> None:
        log.log(logging.WARNING if warning else logging.INFO, "Service %s: %s", service.key, message)
        node = self._settings.node
        await events.record(self._api, node, kinds.SERVICE, service.key, service.uid, reason, message, warning=warning)
