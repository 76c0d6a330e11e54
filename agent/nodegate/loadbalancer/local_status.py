"""Does the leader's work on virtual IPs where objects come from a folder, and no API server keeps a Service's status.

It adds the status to each Service on its way into the plan, and keeps it in the run directory.
"""

import asyncio
import logging
import time
from collections.abc import Iterable

import msgspec

from nodegate.model import kinds, names
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Condition, Lease, Object, Service
from nodegate.model.settings import Settings
from nodegate.sources.decoding import assignments
from nodegate.support.interfaces import Records
from nodegate.support.waiting import wait_and_clear

from . import report
from .allocation.outcomes import Outcomes, Skipped
from .eligibility import Eligibility
from .node_reports import NodeReports
from .status import StatusPlanner
from .virtual_ips.standing import Standing

log = logging.getLogger(__name__)

_RECORD_NAME = "virtual-ips"
_SECONDS_BETWEEN_PASSES = 10  # For a skipped address, which may be offered again after a time.


class _Stored(msgspec.Struct):
    ingress: tuple[str, ...]
    assignments: str


class LocalStatus:
    def __init__(
        self, settings: Settings, cluster: Cluster, eligibility: Eligibility, store: Records, sink: kinds.Sink
    ) -> None:
        self._node, self._cluster = settings.node, cluster
        self._store, self._sink = store, sink
        self._reports = NodeReports(time.monotonic, time.time)
        self._outcomes = Outcomes(cluster, eligibility, self._reports, time.monotonic)
        self._planner = StatusPlanner(settings, cluster, eligibility, self._reports.reports)
        # All three by the Service's key.
        self._as_written: dict[str, Service] = {}
        self._stored: dict[str, _Stored] = store.read(_RECORD_NAME, dict[str, _Stored]) or {}
        self._conditions: dict[str, Condition] = {}
        self._changed_keys: set[str] = set()
        self._wake = asyncio.Event()
        self.standings_changed({})

    def take_object(self, kind: kinds.Kind, key: str, new: Object | None) -> None:
        """The sink of the folder."""
        if kind is kinds.SERVICE:
            self._as_written.pop(key, None)
        if isinstance(new, Service):
            self._as_written[key] = new
            new = self._with_status(new)
        self._sink(kind, key, new)

    def services_changed(self, keys: Iterable[str]) -> None:
        self._changed_keys.update(keys)
        self._wake.set()

    def standings_changed(self, standings: dict[str, Standing]) -> None:
        self._reports.lease_changed(Lease(key=self._node, holder=self._node, report=report.encode(None, standings)))
        self._wake.set()

    async def run(self) -> None:
        while True:
            await wait_and_clear(self._wake, _SECONDS_BETWEEN_PASSES if self._stored else None)
            self._reconcile()

    def _with_status(self, service: Service) -> Service:
        stored = self._stored.get(service.key)
        if not stored:
            return service
        return msgspec.structs.replace(
            service,
            ingress=stored.ingress,
            assignments=assignments.decode(stored.assignments),
            condition=self._conditions.get(service.key),
            status_writer=names.FIELD_MANAGER,
        )

    def _reconcile(self) -> None:
        grants, stored, conditions = self._outcomes.grants, {}, {}
        grants.refresh_for(self._changed_keys.union(grants.keys))
        self._changed_keys.clear()
        for key in grants.keys:
            service, grant = self._cluster.services[key], grants.current(key)
            assert grant
            outcome = self._outcomes.decide(service, grant)
            if isinstance(outcome, Skipped):
                log.warning("Service %s: %s", key, outcome.event.message)
                self._wake.set()
                return
            stored[key] = _Stored(outcome.ingress, assignments.encode(outcome.assignments))
            status = self._planner.on_pool(service, outcome)
            conditions[key] = status.condition
            if status.condition != service.condition:
                log.log(logging.WARNING if status.is_warning else logging.INFO, "Service %s: %s", key, outcome.message)
        if stored != self._stored:
            self._store.try_write(_RECORD_NAME, stored)
        keys = stored.keys() | self._stored.keys()
        self._stored, self._conditions = stored, conditions
        for key in keys & self._as_written.keys():
            self._sink(kinds.SERVICE, key, self._with_status(self._as_written[key]))
