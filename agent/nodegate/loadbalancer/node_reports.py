"""The leader's view of every agent's Lease. It does no I/O, and takes the time from clocks that it is given.

A Lease expires on our own clock, counted from when we saw it change, because the nodes' clocks may differ.
Long before that its agent counts as *silent*, and is no longer relied on for virtual IPs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from nodegate.model.objects import Lease, Object

from . import report
from .report import Report
from .virtual_ips.standing import Standing

_SILENT_SECONDS = 22
# A new leader goes by the time in a Lease, but first gives its agent long enough to renew it.
_FIRST_GRACE_SECONDS, _FIRST_GRACE_SECONDS_WITHOUT_VIRTUAL_IPS = 6, 12


class Affected(NamedTuple):
    """The Services whose status a change of the reports may affect."""

    every_service: bool = False
    claim_ids: frozenset[str] = frozenset()
    addresses: frozenset[str] = frozenset()


NOTHING, EVERY_SERVICE = Affected(), Affected(every_service=True)


@dataclass(slots=True)
class _Seen:
    lease: Lease
    report: Report
    expires_at: float
    silent_at: float


class NodeReports:
    def __init__(self, monotonic_seconds: Callable[[], float], wall_seconds: Callable[[], float]) -> None:
        self.reports: dict[str, Report | None] = {}  # By node. None where its Lease has expired.
        self.silent_nodes: set[str] = set()
        self._monotonic_seconds, self._wall_seconds = monotonic_seconds, wall_seconds
        self._seen: dict[str, _Seen] = {}  # By node.

    def is_silent(self, node: str) -> bool:
        return node in self.silent_nodes or node not in self._seen

    def last_report(self, node: str) -> Report:
        return self._seen[node].report

    def _last_standings(self, node: str) -> dict[str, Standing]:
        return self._seen[node].report.virtual_ips or {}

    def standings_of(self, address: str) -> dict[str, Standing]:
        """By node, as each last reported it, however long ago."""
        return {node: standings[address] for node in self._seen if address in (standings := self._last_standings(node))}

    def announced_addresses(self) -> set[str]:
        return {
            address
            for node in self._seen
            for address, standing in self._last_standings(node).items()
            if standing.is_announcing
        }

    def vetting_nodes(self) -> list[str]:
        """Those whose agent will report on an offered address."""
        return [node for node, seen in self._live() if seen.report.virtual_ips is not None]

    def has_earlier_release(self) -> bool:
        """Whether a live agent balances load, and does not report on virtual IPs."""
        return any(seen.report.holds and seen.report.virtual_ips is None for _node, seen in self._live())

    def lease_changed(self, lease: Object | None) -> Affected:
        # A deleted Lease says nothing of its node. Its last report counts until it would have expired.
        if not isinstance(lease, Lease):
            return NOTHING
        node, now = lease.holder, self._monotonic_seconds()
        old = self._seen.get(node)
        if old and lease == old.lease:
            return NOTHING  # Listing a Lease again does not renew it.
        # A mere renewal need not be decoded again.
        decoded = old.report if old and old.lease.report == lease.report else report.decode(lease.report)
        seen = self._seen[node] = _Seen(lease, decoded, now + lease.seconds, now + _SILENT_SECONDS)
        if old is None:
            age = self._apparent_age(lease)
            grace = _FIRST_GRACE_SECONDS if decoded.virtual_ips else _FIRST_GRACE_SECONDS_WITHOUT_VIRTUAL_IPS
            seen.silent_at = now + max(_SILENT_SECONDS - age, grace)
            if age > lease.seconds:
                # With an empty report, the node stays in the statuses that list it, and joins no other.
                return self._set(node, Report())
        affected = self._set(node, decoded)
        if node in self.silent_nodes:
            self.silent_nodes.remove(node)
            return EVERY_SERVICE
        return affected

    def expire(self) -> Affected:
        now, affected = self._monotonic_seconds(), NOTHING
        for node, seen in self._seen.items():
            if now > seen.silent_at and node not in self.silent_nodes:
                self.silent_nodes.add(node)
                affected = EVERY_SERVICE
            if now > seen.expires_at and self._set(node, None) != NOTHING:
                affected = EVERY_SERVICE
        return affected

    def postpone_expiry(self) -> None:
        """While we cannot see renewals, their absence means nothing."""
        now = self._monotonic_seconds()
        for seen in self._seen.values():
            seen.expires_at = now + seen.lease.seconds
            seen.silent_at = max(seen.silent_at, now + _FIRST_GRACE_SECONDS_WITHOUT_VIRTUAL_IPS)

    def _live(self) -> Iterator[tuple[str, _Seen]]:
        return ((node, seen) for node, seen in self._seen.items() if node not in self.silent_nodes)

    def _apparent_age(self, lease: Lease) -> float:
        """This compares two machines' clocks, so it is only a hint."""
        try:
            return max(self._wall_seconds() - datetime.fromisoformat(lease.renewed).timestamp(), 0)
        except ValueError:
            return 0

    def _set(self, node: str, new: Report | None) -> Affected:
        was_known, old = node in self.reports, self.reports.get(node)
        self.reports[node] = new
        if was_known and (old is new or old == new):
            return NOTHING
        if old is None or new is None or (old.virtual_ips is None) != (new.virtual_ips is None):
            return EVERY_SERVICE
        changed_refusals = {claim_id for claim_id, _ in old.refuses.items() ^ new.refuses.items()}
        changed_standings = (old.virtual_ips or {}).items() ^ (new.virtual_ips or {}).items()
        return Affected(
            claim_ids=(old.holds ^ new.holds) | changed_refusals,
            addresses=frozenset(address for address, _standing in changed_standings),
        )
