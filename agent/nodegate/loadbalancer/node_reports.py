"""The leader's view of every agent's Lease."""

import contextlib
import time
from collections.abc import Callable
from datetime import datetime

from nodegate.model import kinds
from nodegate.model.objects import Lease, Object

from . import report
from .report import Report


class NodeReports:
    """`changed` gets the tokens on which a node's report now differs, or None where any Service may be affected."""

    def __init__(self, changed: Callable[[set[str] | None], None]) -> None:
        self.reports: dict[str, Report | None] = {}
        self._changed = changed
        self._leases: dict[str, tuple[Lease, float]] = {}  # With when each expires, on our clock.

    def sink(self, _kind: kinds.Kind, key: str, lease: Object | None) -> None:
        # A deleted Lease says nothing of its node. Its last report holds until it would have expired.
        if not isinstance(lease, Lease):
            return
        old, _ = self._leases.get(key, (None, 0))
        if lease == old:
            return  # Listing a Lease again does not renew it.
        self._leases[key] = lease, time.monotonic() + lease.seconds
        known = self.reports.get(lease.holder)
        if not old and _looks_abandoned(lease):
            self._set(lease.holder, Report())  # It keeps its place, but gains none, until it renews or expires.
        elif not (old and old.report == lease.report and known and (known.holds or known.refuses)):
            self._set(lease.holder, report.decode(lease.report))

    def expire(self) -> None:
        for lease, expires in self._leases.values():
            if time.monotonic() > expires:
                self._set(lease.holder, None)

    def postpone(self) -> None:
        """While we cannot see renewals, their absence means nothing."""
        self._leases = {key: (each, time.monotonic() + each.seconds) for key, (each, _) in self._leases.items()}

    def _set(self, node: str, new: Report | None) -> None:
        was_known, old = node in self.reports, self.reports.get(node)
        self.reports[node] = new
        if old and new and old != new:
            self._changed({*(old.holds ^ new.holds), *(key for key, _ in old.refuses.items() ^ new.refuses.items())})
        elif old != new or not was_known:
            self._changed(None)


def _looks_abandoned(lease: Lease) -> bool:
    with contextlib.suppress(ValueError):
        return time.time() > datetime.fromisoformat(lease.renewed).timestamp() + lease.seconds
    return False
