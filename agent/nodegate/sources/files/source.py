"""A watched folder as a source of objects."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path

import msgspec

from nodegate.model import kinds
from nodegate.model.directory import AddressDirectory, OwnerChange
from nodegate.model.errors import Problem
from nodegate.model.objects import Node, Object, Pod, Slice
from nodegate.support.waiting import RETRY_SECONDS, wait_and_clear
from nodegate_dataplane.folders import FolderWatch

from .documents import Entry, read_file
from .folder import Folder, Key, implied_namespace, is_manifest, walk
from .slices import SliceMaker

log = logging.getLogger(__name__)

_REPLACEMENT_WAIT = 0.5  # An editor, or git, removes a file and then writes it anew.


class FolderSource:
    is_current = True
    has_real_uids = False

    def __init__(self, root: Path, directory: AddressDirectory, sink: kinds.Sink) -> None:
        self._root, self._sink = root, sink
        self._cluster, self._node = directory.cluster, directory.node
        self._folder = Folder()
        self._watch = FolderWatch()
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self._problems: dict[Path, str] = {}
        self._unread: set[Path] = set()  # Files that a failed system call kept us from reading.
        self._turn = asyncio.Lock()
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
        self._publish([(kinds.NODE, self._node)])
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
        async with self._turn:
            paths = self._watch.take() | self._unread
            if self._root in self._problems or not all(is_manifest(p.name) and p.is_file() for p in paths):
                await self._scan()
            else:
                await self._load(path for path in paths if path == self._root or self._root.is_dir())

    def _listed(self) -> set[Path]:
        found: set[Path] = set()
        for folder, files in walk(self._root):
            try:
                self._watch.add(folder)
            except OSError as error:
                raise Problem(f"cannot watch {folder}: {error.strerror}") from error
            found.update(files)
        return found

    async def _scan(self) -> None:
        try:
            present = self._listed()
            if self._stamps.keys() - present:
                await asyncio.sleep(_REPLACEMENT_WAIT)
                present = self._listed()
        except Problem as problem:
            self._complain(self._root, str(problem))
            return
        self._problems.pop(self._root, None)
        await self._load(sorted(each for each in present if self._needs_reading(each)))
        for path in self._stamps.keys() - present:
            del self._stamps[path]
            self._unread.discard(path)
            self._problems.pop(path, None)
            self._publish(self._folder.replace(path, ()))

    def _needs_reading(self, path: Path) -> bool:
        return path in self._unread or self._stamps.get(path) != _stamp(path)

    async def _load(self, paths: Iterable[Path]) -> None:
        keys: set[Key] = set()
        for path in paths:
            if self._watch.is_being_written(path):
                continue
            self._stamps[path] = stamp = _stamp(path)
            self._unread.discard(path)
            try:
                is_large = self._loaded.is_set() and stamp[0] > 50_000
                entries = await asyncio.to_thread(read_file, path) if is_large else read_file(path)
                if stamp == _stamp(path) or not self._loaded.is_set():
                    keys |= self._folder.replace(path, entries)
                    self._problems.pop(path, None)
            except Problem as problem:
                self._complain(path, str(problem))
                if isinstance(problem.__cause__, OSError):
                    self._unread.add(path)
            await asyncio.sleep(0)
        for clash in self._folder.clashes(keys):
            if not self._loaded.is_set():
                raise Problem(clash)
            log.error("%s; the one in force stays", clash)
        self._publish(key for key in keys if not any(self._folder.clashes([key])))

    def _complain(self, path: Path, problem: str) -> None:
        if self._loaded.is_set() and self._problems.get(path) != problem:
            log.error("%s; its last good objects stay in force", problem)
        self._problems[path] = problem

    def _publish(self, keys: Iterable[Key]) -> None:
        for kind, key in keys:
            entry = self._folder.get((kind, key))
            if entry and entry.is_template:
                continue
            self._sink(kind, key, self._completed(kind, key, entry))
            if kind is kinds.SERVICE:
                self._slices.service_changed(key, entry.selector if entry else None)
            if kind is kinds.POD and entry and entry.found.namespace not in self._cluster.namespaces:
                self._sink(kinds.NAMESPACE, entry.found.namespace, implied_namespace(entry.found.namespace))

    def _completed(self, kind: kinds.Kind, key: str, entry: Entry | None) -> Object | None:
        """What names no node is on this one, and this node and any namespace exist without saying so."""
        here, found = self._node, entry.found if entry else None
        if isinstance(found, Pod) and not found.node:
            return msgspec.structs.replace(found, node=here)
        if isinstance(found, Slice):
            return msgspec.structs.replace(
                found, endpoints=tuple(e._replace(node=e.node or here) for e in found.endpoints)
            )
        if not found and kind is kinds.NAMESPACE:
            return implied_namespace(key)
        return found or (Node(key=here, labels={}) if (kind, key) == (kinds.NODE, here) else None)


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        found = path.stat()
    except OSError:
        return (0,)
    return found.st_size, found.st_ino, found.st_ctime_ns
