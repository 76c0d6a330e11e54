"""Tells of finished changes to the files in some folders."""

import asyncio
import contextlib
from pathlib import Path

from inotify_simple import INotify, flags

_FINISHED = flags.CLOSE_WRITE | flags.MOVED_TO | flags.MOVED_FROM | flags.DELETE | flags.DELETE_SELF | flags.MOVE_SELF
_STARTED = flags.CREATE | flags.MODIFY


class FolderWatch:
    def __init__(self) -> None:
        self._inotify = INotify(nonblocking=True)
        self._folders: dict[int, Path] = {}  # By watch descriptor.
        self._being_written: set[Path] = set()
        self._changed: set[Path] = set()
        self.arrived = asyncio.Event()  # Set while `take` has something to return.
        asyncio.get_running_loop().add_reader(self._inotify.fileno(), self._read)

    def add(self, folder: Path) -> None:
        self._folders[self._inotify.add_watch(folder, _STARTED | _FINISHED)] = folder

    def take(self) -> set[Path]:
        """Return what has changed. Where events were lost, that includes a folder."""
        self._read()
        self.arrived.clear()
        changed = self._changed
        self._changed = set()
        return changed

    def is_being_written(self, path: Path) -> bool:
        self._read()
        return path in self._being_written

    def _read(self) -> None:
        for event in self._inotify.read(timeout=0):
            # An overflow belongs to no watch, and so is reported as a change of the root folder.
            path = self._folders.get(event.wd, Path("/")) / event.name
            if event.mask & flags.Q_OVERFLOW:
                self._being_written.clear()
            if event.mask & flags.IGNORED:  # The folder has gone, and its watch with it.
                self._folders.pop(event.wd, None)
            if event.mask & flags.MODIFY:
                self._being_written.add(path)
            elif not (event.mask & flags.CREATE and _is_new_file(path)):
                self._being_written.discard(path)
                self._changed.add(path)
                self.arrived.set()


def _is_new_file(path: Path) -> bool:
    """A new file is finished only when its writer closes it. A new link or folder is finished at once."""
    with contextlib.suppress(OSError):
        return path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1
    return False
