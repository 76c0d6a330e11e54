"""Keeps `Confirmations` in the run directory. Whatever is missing or damaged there leaves every node untracked."""

import msgspec

from nodegate.daemon.store import Store
from nodegate.model.nets import Range

from .confirmations import Confirmations

_UNCONFIRMED = "creditors"
_TRACKED = "tracked-nodes"


class _Tracked(msgspec.Struct):
    nodes: set[str]
    ranges: list[str]


class ConfirmationRecords:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unconfirmed: dict[str, set[str]] | None = store.read(_UNCONFIRMED, dict[str, set[str]])
        self._tracked: _Tracked | None = store.read(_TRACKED, _Tracked)

    def load(self) -> Confirmations:
        if self._unconfirmed is None:
            return Confirmations({})
        if self._tracked is None:
            return Confirmations(self._unconfirmed)
        try:
            ranges = tuple(map(Range.parse, self._tracked.ranges))
        except ValueError:
            return Confirmations(self._unconfirmed)
        return Confirmations(self._unconfirmed, self._tracked.nodes, ranges)

    def save(self, confirmations: Confirmations, *, with_tracked_nodes: bool) -> None:
        """Write only what has changed. A crash between the two files leaves no node tracked."""
        unconfirmed = confirmations.by_address()
        nodes = set(confirmations.tracked_nodes) if with_tracked_nodes else set()
        tracked = _Tracked(nodes, [str(span) for span in confirmations.tracked_ranges])
        if tracked != self._tracked:
            self._store.remove(_TRACKED)
        if unconfirmed != self._unconfirmed:
            self._store.try_write(_UNCONFIRMED, unconfirmed)
        if tracked != self._tracked:
            self._store.try_write(_TRACKED, tracked)
        self._unconfirmed, self._tracked = unconfirmed, tracked
