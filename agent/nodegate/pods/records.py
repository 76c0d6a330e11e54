"""Attachments and confirmations in the run directory. The records' names and fields are a stored format."""

import msgspec

from nodegate.model.digest import digest
from nodegate.model.nets import Range
from nodegate.model.objects import Attachment
from nodegate.support.interfaces import Records

from .confirmations import Confirmations

_ATTACHMENT_PREFIX = "pod-"
_UNCONFIRMED = "creditors"
_TRACKED = "tracked-nodes"


class _Tracked(msgspec.Struct):
    nodes: set[str]
    ranges: list[str]


class AttachmentRecords:
    def __init__(self, store: Records) -> None:
        self._store = store

    def load(self) -> list[Attachment]:
        records = (self._store.read(name, Attachment) for name in self._store.names(_ATTACHMENT_PREFIX))
        return [attachment for attachment in records if attachment]

    def save(self, attachment: Attachment) -> None:
        self._store.write(_record_name(attachment.pod.uid), attachment)

    def try_save(self, attachment: Attachment) -> None:
        self._store.try_write(_record_name(attachment.pod.uid), attachment)

    def remove(self, pod_uid: str) -> None:
        self._store.remove(_record_name(pod_uid))


def _record_name(pod_uid: str) -> str:
    return _ATTACHMENT_PREFIX + digest(pod_uid)


class ConfirmationRecords:
    """A record that is missing or damaged leaves every node untracked."""

    def __init__(self, store: Records) -> None:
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
