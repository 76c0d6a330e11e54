"""A watched folder as a source of objects. A file that cannot be read keeps its last good objects."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from nodegate.model import kinds
from nodegate.model.directory import AddressDirectory, OwnerChange
from nodegate.model.errors import Problem
from nodegate.model.objects import Node, Object, Pod, Slice
from nodegate.support.waiting import RETRY_SECONDS, wait_and_clear
from nodegate_dataplane.folders import FolderWatch

from .documents import read_file
from .folder import EntryId, Folder, implied_namespace, is_manifest, walk
from .slices import SliceMaker

log = logging.getLogger(__name__)

_REPLACEMENT_WAIT_SECONDS = 0.5  # An editor, or git, removes a file and then writes it anew.
_LARGE_FILE_BYTES = 50_000  # A larger file is parsed in a thread, so that CNI requests need not wait for it.


class _Stamp(NamedTuple):
    """It changes whenever its file does."""

    size: int = 0
    inode: int = 0
    changed_at: int = 0


class FolderSource:
    is_current = True
    has_real_uids = False

    def __init__(self, root: Path, directory: AddressDirectory, sink: kinds.Sink) -> None:
        self._root, self._sink = root, sink
        self._cluster, self._node = directory.cluster, directory.node
        self._folder = Folder()
        self._watch = FolderWatch()
        self._stamps: dict[Path, _Stamp] = {}
        self._problems: dict[Path, str] = {}
        self._unread: set[Path] = set()  # Files that a failed system call kept us from reading.
        self._reading = asyncio.Lock()
        self._loaded = asyncio.Event()
        self._slices = SliceMaker(directory, sink)

    @property
    def problem(self) -> str:
        return "; ".join(self._problems.values())

    async def synced(self) -> None:
        await self._loaded.wait()

    async def run(self) -> None:
        await self._scan()
        if self._problems and not self._loaded.is_set():
            raise Problem(self.problem)
        self._publish([EntryId(kinds.NODE, self._node)])
        self._loaded.set()
        while True:
            must_retry = self._root in self._problems or self._unread
            await wait_and_clear(self._watch.arrived, RETRY_SECONDS if must_retry else None)
            await self._take_changes()

    async def refresh(self, namespace: str, pod: str) -> None:
        await self._take_changes()
        if self._unread or self._root in self._problems:
            self._watch.arrived.set()  # `run` must know, so that it tries again.

    def follow_owners(self, changes: Iterable[OwnerChange]) -> None:
        for change in changes:
            self._slices.owner_changed(change)
        self._slices.settle()

    async def _take_changes(self) -> None:
        async with self._reading:
            paths = self._watch.take() | self._unread
            only_manifests_changed = all(is_manifest(path.name) and path.is_file() for path in paths)
            if self._root in self._problems or not only_manifests_changed:
                await self._scan()
            elif self._root.is_dir():
                await self._load(paths)
            else:
                await self._load(paths & {self._root})  # The watch of a single file also reports its neighbours.

    def _list_and_watch(self) -> set[Path]:
        present: set[Path] = set()
        for folder, files in walk(self._root):
            try:
                self._watch.add(folder)
            except OSError as error:
                raise Problem(f"cannot watch {folder}: {error.strerror}") from error
            present.update(files)
        return present

    async def _scan(self) -> None:
        try:
            present = self._list_and_watch()
            if self._stamps.keys() - present:
                await asyncio.sleep(_REPLACEMENT_WAIT_SECONDS)
                present = self._list_and_watch()
        except Problem as problem:
            self._set_problem(self._root, str(problem))
            return
        self._problems.pop(self._root, None)
        await self._load(sorted(path for path in present if self._needs_reading(path)))
        for path in self._stamps.keys() - present:
            del self._stamps[path]
            self._unread.discard(path)
            self._problems.pop(path, None)
            self._publish(self._folder.replace(path, ()))

    def _needs_reading(self, path: Path) -> bool:
        return path in self._unread or self._stamps.get(path) != _stamp(path)

    async def _load(self, paths: Iterable[Path]) -> None:
        changed: set[EntryId] = set()
        for path in paths:
            if not self._watch.is_being_written(path):
                changed |= await self._load_file(path)
                await asyncio.sleep(0)  # Many files must not keep a CNI request waiting.
        without_conflict = []
        for entry_id in changed:
            conflicts = self._folder.conflicts(entry_id)
            if not conflicts:
                without_conflict.append(entry_id)
            elif not self._loaded.is_set():
                raise Problem(conflicts[0])
            for conflict in conflicts:
                log.error("%s; the one in force stays", conflict)
        self._publish(without_conflict)

    async def _load_file(self, path: Path) -> set[EntryId]:
        """Return what may have changed."""
        stamp = self._stamps[path] = _stamp(path)
        self._unread.discard(path)
        try:
            if self._loaded.is_set() and stamp.size > _LARGE_FILE_BYTES:
                entries = await asyncio.to_thread(read_file, path)
            else:
                entries = read_file(path)
            if self._loaded.is_set() and stamp != _stamp(path):
                return set()  # It changed while it was read, so the watch will report it again.
            changed = self._folder.replace(path, entries)
        except Problem as problem:
            self._set_problem(path, str(problem))
            if isinstance(problem.__cause__, OSError):
                self._unread.add(path)
            return set()
        self._problems.pop(path, None)
        return changed

    def _set_problem(self, path: Path, problem: str) -> None:
        if self._loaded.is_set() and self._problems.get(path) != problem:
            log.error("%s; its last good objects stay in force", problem)
        self._problems[path] = problem

    def _publish(self, entry_ids: Iterable[EntryId]) -> None:
        for entry_id in entry_ids:
            kind, key, is_template = entry_id
            if is_template:
                continue  # The agent polices real pods only.
            entry = self._folder.get(entry_id)
            self._sink(kind, key, self._placed_here(entry.found) if entry else self._implied(kind, key))
            if kind is kinds.SERVICE:
                self._slices.service_changed(key, entry.selector if entry else None)
            if kind is kinds.POD and entry and entry.found.namespace not in self._cluster.namespaces:
                self._sink(kinds.NAMESPACE, entry.found.namespace, implied_namespace(entry.found.namespace))

    def _placed_here(self, value: Object) -> Object:
        """A pod or an endpoint that names no node is on this one."""
        if isinstance(value, Pod) and not value.node:
            return msgspec.structs.replace(value, node=self._node)
        if isinstance(value, Slice):
            endpoints = tuple(endpoint._replace(node=endpoint.node or self._node) for endpoint in value.endpoints)
            return msgspec.structs.replace(value, endpoints=endpoints)
        return value

    def _implied(self, kind: kinds.Kind, key: str) -> Object | None:
        """This node and every namespace exist even if no file defines them."""
        if kind is kinds.NAMESPACE:
            return implied_namespace(key)
        if kind is kinds.NODE and key == self._node:
            return Node(key=key, labels={})
        return None


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except OSError:
        return _Stamp()
    return _Stamp(status.st_size, status.st_ino, status.st_ctime_ns)
