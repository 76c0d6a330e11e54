"""Tells of finished changes to the files in some folders."""

import asyncio
import contextlib
from pathlib import Path

from inotify_simple import INotify, flags

_FINISHED = flags.CLOSE_WRITE | flags.MOVED_TO | flags.MOVED_FROM | flags.DELETE | flags.DELETE_SELF | flags.MOVE_SELF


class FolderWatch:
    def __init__(self) -> None:
        self._inotify = INotify(nonblocking=True)
        self._folders: dict[int, Path] = {}
        self._open: set[Path] = set()
        self._changed: set[Path] = set()
        self.arrived = asyncio.Event()
        asyncio.get_running_loop().add_reader(self._inotify.fileno(), self._read)

    def add(self, folder: Path) -> None:
        self._folders[self._inotify.add_watch(folder, _FINISHED | flags.CREATE | flags.MODIFY)] = folder

    def take(self) -> set[Path]:
        """Return what has changed. Where events were lost, that includes a folder."""
        self._read()
        self.arrived.clear()
        changed, self._changed = self._changed, set()
        return changed

    def is_being_written(self, path: Path) -> bool:
        self._read()
        return path in self._open

    def _read(self) -> None:
        for event in self._inotify.read(timeout=0):
            path = self._folders.get(event.wd, Path("/")) / event.name
            if event.mask & flags.Q_OVERFLOW:
                self._open.clear()
            if event.mask & flags.IGNORED:
                self._folders.pop(event.wd, None)
            if event.mask & flags.MODIFY:
                self._open.add(path)
            elif not (event.mask & flags.CREATE and _is_new_file(path)):
                self._open.discard(path)
                self._changed.add(path)
                self.arrived.set()


def _is_new_file(path: Path) -> bool:
    """Its writer's close is still to come, which is not so for a link or a folder."""
    with contextlib.suppress(OSError):
        return path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1
    return False
