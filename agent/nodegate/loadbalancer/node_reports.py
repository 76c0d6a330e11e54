"""The leader's view of every agent's Lease. It does no I/O, and takes the time from clocks that it is given.

A Lease expires on our own clock, counted from when we saw it change, because the nodes' clocks may differ.
"""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from nodegate.model.objects import Lease, Object

from . import report
from .report import Report


class Affected(NamedTuple):
    """The Services whose status a change of the reports may affect."""

    every_service: bool = False
    claim_ids: frozenset[str] = frozenset()


NOTHING, EVERY_SERVICE = Affected(), Affected(every_service=True)


class _Seen(NamedTuple):
    lease: Lease
    expires_at: float


class NodeReports:
    def __init__(self, monotonic_seconds: Callable[[], float], wall_seconds: Callable[[], float]) -> None:
        self.reports: dict[str, Report | None] = {}  # By node. None where its Lease has expired.
        self._monotonic_seconds, self._wall_seconds = monotonic_seconds, wall_seconds
        self._seen: dict[str, _Seen] = {}  # By the Lease's key.

    def lease_changed(self, key: str, lease: Object | None) -> Affected:
        # A deleted Lease says nothing of its node. Its last report counts until it would have expired.
        if not isinstance(lease, Lease):
            return NOTHING
        old = self._seen[key].lease if key in self._seen else None
        if lease == old:
            return NOTHING  # Listing a Lease again does not renew it.
        self._count_from_now(key, lease)
        if old is None and self._looks_abandoned(lease):
            # With an empty report, the node stays in the statuses that list it, and joins no other.
            return self._set(lease.holder, Report())
        known = self.reports.get(lease.holder)
        if old and old.report == lease.report and known and not known.is_empty:
            return NOTHING  # It is only a renewal, so the report need not be decoded again.
        return self._set(lease.holder, report.decode(lease.report))

    def expire(self) -> Affected:
        now, affected = self._monotonic_seconds(), NOTHING
        for lease, expires_at in self._seen.values():
            if now > expires_at and self._set(lease.holder, None) != NOTHING:
                affected = EVERY_SERVICE
        return affected

    def postpone_expiry(self) -> None:
        """While we cannot see renewals, their absence means nothing."""
        for key, seen in list(self._seen.items()):
            self._count_from_now(key, seen.lease)

    def _count_from_now(self, key: str, lease: Lease) -> None:
        self._seen[key] = _Seen(lease, self._monotonic_seconds() + lease.seconds)

    def _looks_abandoned(self, lease: Lease) -> bool:
        """This compares two machines' clocks, so it is only a hint."""
        try:
            renewed_at = datetime.fromisoformat(lease.renewed).timestamp()
        except ValueError:
            return False
        return self._wall_seconds() > renewed_at + lease.seconds

    def _set(self, node: str, new: Report | None) -> Affected:
        was_known, old = node in self.reports, self.reports.get(node)
        self.reports[node] = new
        if was_known and old == new:
            return NOTHING
        if old is None or new is None:
            return EVERY_SERVICE
        changed_refusals = {claim_id for claim_id, _ in old.refuses.items() ^ new.refuses.items()}
        return Affected(claim_ids=(old.holds ^ new.holds) | changed_refusals)
