"""Cgroups for a throwaway machine, in which it can make its own."""

import contextlib
import os
import time
import uuid
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")


class ChildCgroup:
    def __init__(self):
        self.is_unified = (_ROOT / "cgroup.controllers").exists()
        self.controllers, self._folders, name = [], [], f"nodegate-e2e-{uuid.uuid4().hex[:8]}"
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            mount = _ROOT / (controllers.removeprefix("name=") or "unified")
            if self.is_unified:  # The caller's cgroup has a process, so it can pass no controller on. The root can.
                self._create(_ROOT / name, controllers)
            elif mount.is_dir():
                self._create(mount / own.lstrip("/") / name, controllers)

    def _create(self, folder, controllers):
        self._folders.append(folder)
        if controllers:
            self.controllers.append(controllers)
        folder.mkdir()
        if controllers == "cpuset":  # A new cpuset is empty, and takes no process.
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (folder / setting).write_text((folder.parent / setting).read_text())

    def command(self, *inner):
        """Return a command that joins these cgroups, and then runs `inner`."""
        joins = "".join(f"echo $$ >{folder}/cgroup.procs; " for folder in self._folders)
        return ("sh", "-ec", joins + 'exec "$@"', "sh", *inner)

    def remove(self):
        deadline = time.monotonic() + 20
        while any(folder.exists() for folder in self._folders) and time.monotonic() < deadline:
            for top in self._folders:
                for folder, _, _ in os.walk(top, topdown=False):
                    with contextlib.suppress(OSError):  # Its last process is still ending.
                        os.rmdir(folder)
            time.sleep(0.1)
