"""Merges what the watch, lists and our own writes say of one kind, so that an older state never replaces a newer.

It does no I/O. A *scope* is what one list covers: EVERYTHING, a namespace, or one object's key.
A *version* is an object's resourceVersion, and a *revision* that of a list. Both count on the same clock.
"""

from collections.abc import Iterable

from nodegate.model import kinds
from nodegate.sources.decoding.items import Item

EVERYTHING = ""


class Cache:
    def __init__(self, kind: kinds.Kind, sink: kinds.Sink) -> None:
        self.versions: dict[str, int] = {}  # Of each object.
        self.version = 0  # Every change up to this one has been taken in. The watch resumes here.
        self.newest_revision = 0  # The highest that the server has shown in any answer.
        self._kind, self._sink = kind, sink
        self._read_ahead: dict[str, int] = {}  # Scopes that were read at a version that the watch has yet to reach.

    def versions_in(self, scope: str) -> dict[str, int]:
        if scope == EVERYTHING:
            return dict(self.versions)
        is_one_object = "/" in scope or self._kind in kinds.CLUSTER_WIDE
        if is_one_object:
            return {scope: self.versions[scope]} if scope in self.versions else {}
        prefix = f"{scope}/"
        return {key: version for key, version in self.versions.items() if key.startswith(prefix)}

    def is_complete_up_to(self, version: int) -> bool:
        """Whether every change up to this version has been taken in, from the watch or from a list of everything."""
        return version <= max(self.version, self._read_ahead.get(EVERYTHING, 0))

    def saw_revision(self, revision: int) -> None:
        self.newest_revision = max(self.newest_revision, revision)

    def forget_history(self) -> None:
        """After a restore of the datastore, no version from before says what is newer. The objects stay."""
        self.version = self.newest_revision = 0
        self._read_ahead.clear()

    def advance(self, version: int) -> None:
        """The watch, or a list of everything, has reached this version."""
        self.version = version
        self.saw_revision(version)
        if self._read_ahead:
            self._read_ahead = {scope: read_at for scope, read_at in self._read_ahead.items() if read_at > version}

    def watch_changed(self, item: Item) -> None:
        self._put(item, item.version)
        self.advance(item.version)

    def watch_deleted(self, key: str, version: int) -> None:
        self._remove(key, version)
        self.advance(version)

    def replace(self, scope: str, items: Iterable[Item], revision: int) -> None:
        """Take a whole scope as it was at `revision`."""
        if revision < self.version:
            return  # The watch has delivered all of this already.
        missing = self.versions_in(scope)
        # An unchanged version is no reason to skip an object: a restored datastore uses its numbers again.
        for item in items:
            missing.pop(item.key, None)
            self._put(item, revision)
        # Deletions come last, so that a replaced policy leaves no gap.
        for key in missing:
            self._remove(key, revision)
        self.saw_revision(revision)
        if revision > max(self.version, self._read_ahead.get(scope, 0)):
            self._read_ahead[scope] = revision

    def _is_outdated(self, key: str, as_of: int) -> bool:
        if not self._read_ahead:
            return False
        namespace = key.partition("/")[0]
        return any(as_of < self._read_ahead.get(scope, 0) for scope in (key, namespace, EVERYTHING))

    def _put(self, item: Item, as_of: int) -> None:
        if not self._is_outdated(item.key, as_of):
            self.versions[item.key] = item.version
            self._sink(self._kind, item.key, item.value)

    def _remove(self, key: str, as_of: int) -> None:
        if key in self.versions and not self._is_outdated(key, as_of):
            del self.versions[key]
            self._sink(self._kind, key, None)
