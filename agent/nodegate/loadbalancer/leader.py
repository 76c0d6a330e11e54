"""The elected agent's work: it brings each Service's status in line with what `status` decides, and records events."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable
from http import HTTPStatus

from nodegate.model import kinds
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Object, Service
from nodegate.model.settings import Settings
from nodegate.sources.api import events
from nodegate.sources.api.client import NO_ANSWER, ApiError
from nodegate.sources.api.reflector import Reflector
from nodegate.sources.api.source import ClusterSource
from nodegate.support import failures, metrics
from nodegate.support.waiting import Backoff, until_one_ends, wait_and_clear

from . import status_patch
from .allocation.outcomes import Event, Outcomes, Skipped, describe
from .contested_status import ContestedStatuses
from .eligibility import Eligibility
from .node_lease import NODE_LABEL
from .node_reports import NOTHING, Affected, NodeReports
from .port_claims import claim_ids_on_nodes
from .reasons import EventReason
from .status import Status, StatusPlanner
from .virtual_ip_upkeep import VirtualIpUpkeep

log = logging.getLogger(__name__)

_BATCH_SIZE = 8  # The Services whose status is written at the same time.
_IDLE_SECONDS = 1
_SECONDS_BETWEEN_LOOKS_FOR_POOLS = 1
_SECONDS_BETWEEN_HOLDER_EVENTS = 1500  # The API server keeps an event for an hour.
_RETRY_SECONDS_AFTER_EXCEPTION = 10
_FIRST_RETRY_SECONDS, _MAX_RETRY_DOUBLINGS = 0.1, 8
_UNREPORTED_CONFLICTS = 2


class _ServerOverloaded(Exception):
    """The API server has not answered a write, or has asked us to slow down."""


class Leader:
    """Lives for one term. Every `key` is a Service's."""

    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        eligibility: Eligibility,
        source: ClusterSource,
        lease_namespace: str,
    ) -> None:
        self._settings, self._cluster, self._eligibility = settings, cluster, eligibility
        self._api, self._services = source.api, source.reflectors[kinds.SERVICE]
        self._leases = Reflector(self._api, kinds.LEASE, self._lease_seen, lease_namespace, labelSelector=NODE_LABEL)
        self._node_reports = NodeReports(time.monotonic, time.time)
        self._planner = StatusPlanner(settings, cluster, eligibility, self._node_reports.reports)
        self._pools = source.reflectors[kinds.POOL]
        self._outcomes = Outcomes(cluster, eligibility, self._node_reports, time.monotonic)
        self._grants = self._outcomes.grants
        self._upkeep = VirtualIpUpkeep(cluster, eligibility.pools, self._node_reports, self._api, self._pools)
        self._contested = ContestedStatuses()

        self._stale: set[str] = set()
        self._wake = asyncio.Event()
        self._next_look_for_pools = 0.0
        self._retry_at: dict[str, float] = {}
        self._failed_writes: dict[str, int] = {}  # In a row. It has every Service with a reported failure.
        self._notices: dict[str, str] = {}  # The message of the last event, while the state that it told of lasts.
        # Reports name Services only by their claim IDs.
        self._key_by_claim_id: dict[str, str] = {}
        self._claim_ids_by_key: dict[str, list[str]] = {}

    def services_changed(self, keys: Iterable[str]) -> None:
        self._stale.update(keys)
        self._upkeep.services_changed()
        self._wake.set()

    async def run(self) -> None:
        try:
            await until_one_ends(
                self._leases.run(), self._reconcile_continuously(), self._upkeep.run(), self._repeat_holders()
            )
        finally:
            for key in list(self._failed_writes):
                self._forget_failures(key)

    def _lease_seen(self, _kind: kinds.Kind, _key: str, lease: Object | None) -> None:
        self._reports_changed(self._node_reports.lease_changed(lease))

    def _reports_changed(self, affected: Affected) -> None:
        if affected.every_service:
            self.services_changed(self._cluster.services)
        elif affected != NOTHING:
            known_ids = affected.claim_ids & self._key_by_claim_id.keys()
            self.services_changed(self._key_by_claim_id[claim_id] for claim_id in known_ids)
            self.services_changed(key for address in affected.addresses for key in self._grants.owners[address])

    async def _reconcile_continuously(self) -> None:
        await self._leases.synced.wait()
        if self._eligibility.pools.by_name:
            await self._list_services_again()
        self._stale.update(self._cluster.services)
        backoff = Backoff(first=0.2, longest=10)
        while True:
            if self._leases.watching:
                self._reports_changed(self._node_reports.expire())
            else:
                self._node_reports.postpone_expiry()
            batch = self._take_batch()
            await self._look_for_new_pools(batch)
            self._stale.update(self._grants.refresh_for(batch).difference(batch))
            self._upkeep.withdraw_routes(self._grants.owners)
            is_overloaded = any(await asyncio.gather(*map(self._try_to_reconcile, batch)))
            if is_overloaded:
                await backoff.wait()
            elif not self._stale:
                backoff.reset()
                await wait_and_clear(self._wake, _IDLE_SECONDS)

    async def _list_services_again(self) -> None:
        """The last leader may have given out an address that our watch has not shown yet."""
        backoff = Backoff()
        while True:
            try:
                await self._services.refresh()
            except ApiError as error:
                await backoff.wait(error.retry_after)
            else:
                return

    async def _look_for_new_pools(self, batch: list[str]) -> None:
        """A Service that is put on the nodes' addresses stays there, so it must not overtake a new CRD's pools."""
        services = filter(None, map(self._cluster.services.get, batch))
        is_any_new = any(self._eligibility.is_ours(service) and not service.condition for service in services)
        if self._pools.is_absent and is_any_new and time.monotonic() > self._next_look_for_pools:
            self._next_look_for_pools = time.monotonic() + _SECONDS_BETWEEN_LOOKS_FOR_POOLS
            with contextlib.suppress(ApiError):
                await self._pools.refresh()

    async def _repeat_holders(self) -> None:
        """`kubectl describe` shows events and no conditions, so the event that names a holder must not run out."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_HOLDER_EVENTS - time.time() % _SECONDS_BETWEEN_HOLDER_EVENTS)
            for key in list(self._cluster.services):
                service = self._cluster.services.get(key)
                if service and service.condition and service.condition.status == "True":
                    for assignment in service.assignments or ():
                        await self._record_pool_event(service, Event(EventReason.ANNOUNCED, describe(assignment)))

    def _take_batch(self) -> list[str]:
        now = time.monotonic()
        for key in [key for key, retry_at in self._retry_at.items() if retry_at <= now]:
            del self._retry_at[key]
            self._stale.add(key)
        return [self._stale.pop() for _ in range(min(len(self._stale), _BATCH_SIZE))]

    async def _try_to_reconcile(self, key: str) -> bool:
        """Return whether the API server is overloaded. One Service that raises must not hold up the others."""
        try:
            await self._reconcile(key)
        except _ServerOverloaded:
            return True
        except Exception as error:
            self._failed_writes.setdefault(key, 0)
            self._retry_at[key] = time.monotonic() + _RETRY_SECONDS_AFTER_EXCEPTION
            failures.API_WRITES.failed("service_status", f"cannot work out the status of Service {key}", error, key)
        return False

    async def _reconcile(self, key: str) -> None:
        service = self._cluster.services.get(key)
        self._index_claim_ids(key, service)
        if not service or not service.is_load_balancer:
            self._notices.pop(key, None)
            self._forget_failures(key)
        if not service or not self._eligibility.is_served(service):
            self._contested.forget(key)
            if service:
                await self._reconcile_unserved(service)
            return
        if self._eligibility.ignores_node_pool(service):
            message = f"no node is in the node pool {service.node_pool}, so every node serves it, as under ServiceLB"
            await self._record_notice(service, EventReason.NODE_POOL_IGNORED, message, warning=True)
        else:
            self._notices.pop(key, None)
        if self._eligibility.pools.uses_pool(service):
            await self._reconcile_on_pool(service)
        else:
            await self._write_if_needed(service, self._planner.on_nodes(service))

    async def _reconcile_on_pool(self, service: Service) -> None:
        grant = self._grants.current(service.key)
        if not grant:
            self._stale.add(service.key)  # It, or a pool, has changed since the batch was taken.
            return
        outcome = self._outcomes.decide(service, grant)
        if isinstance(outcome, Skipped):
            self._stale.add(service.key)
            await self._record_pool_event(service, outcome.event)
        else:
            await self._write_if_needed(service, self._planner.on_pool(service, outcome), outcome.events)

    def _index_claim_ids(self, key: str, service: Service | None) -> None:
        for claim_id in self._claim_ids_by_key.pop(key, ()):
            self._key_by_claim_id.pop(claim_id, None)
        if service and service.is_load_balancer:
            self._claim_ids_by_key[key] = claim_ids_on_nodes(service)
            self._key_by_claim_id.update(dict.fromkeys(self._claim_ids_by_key[key], key))

    async def _reconcile_unserved(self, service: Service) -> None:
        """Say why we stand by, or remove what is left from when the Service was served."""
        is_ours = self._eligibility.is_ours(service)
        if is_ours and (why := self._eligibility.standby(service)):
            remedy = self._eligibility.standby_remedy(service)
            message = f"nodegate stands by, because {why}" + (f"; {remedy}" if remedy else "")
            await self._record_notice(service, EventReason.STANDING_BY, message, warning=bool(remedy))
        elif (is_ours and service.finalizers) or (not is_ours and status_patch.has_leftovers(service)):
            await self._write(service, None)

    async def _write_if_needed(
        self, service: Service, status: Status | None, pool_events: Iterable[Event] = ()
    ) -> None:
        if status is None or status.is_shown_by(service):
            self._forget_failures(service.key)
            return
        pause = self._contested.pause_before_writing(service, status, time.monotonic())
        if pause is None:
            await self._write(service, status, pool_events)
            return
        if pause.has_just_begun:
            message = "another controller rewrites its status, so nodegate backs off"
            await self._record_event(service, EventReason.STATUS_CONTESTED, message, warning=True)
        self._retry_at[service.key] = pause.until

    async def _write(self, service: Service, status: Status | None, pool_events: Iterable[Event] = ()) -> None:
        key = service.key
        if self._cluster.services.get(key) is not service:
            return  # It has changed meanwhile, and will be reconciled again.
        try:
            answer = await status_patch.write(self._api, service, self._services.cache.versions[key], status)
        except ApiError as error:
            self._write_failed(key, error)
            if error.status in (NO_ANSWER, HTTPStatus.TOO_MANY_REQUESTS):
                raise _ServerOverloaded from error
            return
        self._forget_failures(key)
        metrics.STATUS_WRITES.inc()
        self._services.offer(answer)
        if status:
            self._contested.written(service, status)
            log.info("Service %s: %s at %s", key, status.condition.reason, ", ".join(status.ingress) or "no address")
            for event in pool_events:
                await self._record_pool_event(service, event)
            await self._record_condition(service, status)

    def _write_failed(self, key: str, error: ApiError) -> None:
        earlier_failures = self._failed_writes.get(key, 0)
        self._failed_writes[key] = earlier_failures + 1
        seconds = _FIRST_RETRY_SECONDS * 2 ** min(earlier_failures, _MAX_RETRY_DOUBLINGS)
        self._retry_at[key] = time.monotonic() + max(error.retry_after, seconds)
        # The first conflicts usually mean that the Service has changed, and that its event is on the way.
        is_conflict = error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
        if not is_conflict or earlier_failures >= _UNREPORTED_CONFLICTS:
            failures.API_WRITES.failed("service_status", f"cannot write the status of Service {key}", error, key)

    def _forget_failures(self, key: str) -> None:
        self._failed_writes.pop(key, None)
        failures.API_WRITES.resolved("service_status", key)

    async def _record_condition(self, service: Service, status: Status) -> None:
        """`service` is as it was before the status was written."""
        condition = status.condition
        # All goes well with a virtual IP, and its own events say more.
        is_routine = status.assignments is not None and not status.is_warning
        if condition != service.condition and condition.message and not is_routine:
            await self._record_event(service, condition.reason, condition.message, warning=status.is_warning)

    async def _record_notice(self, service: Service, reason: EventReason, message: str, *, warning: bool) -> None:
        """Record an event about a state that lasts, once."""
        if self._notices.get(service.key) != message:
            self._notices[service.key] = message
            await self._record_event(service, reason, message, warning=warning)

    async def _record_pool_event(self, service: Service, event: Event) -> None:
        """An address may move the same way twice, and each time counts."""
        await self._record_event(
            service, event.reason, event.message, warning=event.is_warning, occasion=events.timestamp()
        )

    async def _record_event(
        self, service: Service, reason: str, message: str, *, warning: bool, occasion: str = ""
    ) -> None:
        log.log(logging.WARNING if warning else logging.INFO, "Service %s: %s", service.key, message)
        await events.record(
            self._api,
            self._settings.node,
            kinds.SERVICE,
            service.key,
            service.uid,
            reason,
            message,
            warning=warning,
            occasion=occasion,
        )
