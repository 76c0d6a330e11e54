"""A child of the caller's cgroups, so that what runs inside can make its own."""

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
            mount = _ROOT if self.is_unified else _ROOT / (controllers.removeprefix("name=") or "unified")
            if mount.is_dir():
                self._folders.append(folder := mount / own.lstrip("/") / name)
                self.controllers += [controllers] * bool(controllers)
                folder.mkdir()
                for each in ("cpuset.cpus", "cpuset.mems") if controllers == "cpuset" else ():
                    (folder / each).write_text((folder.parent / each).read_text())

    def command(self, *inner):
        joins = "".join(f"echo $$ >{each}/cgroup.procs; " for each in self._folders)
        return ("sh", "-ec", joins + 'exec "$@"', "sh", *inner)

    def remove(self):
        deadline = time.monotonic() + 20
        while any(each.exists() for each in self._folders) and time.monotonic() < deadline:
            for folder, _, _ in (found for each in self._folders for found in os.walk(each, topdown=False)):
                with contextlib.suppress(OSError):  # Its last process is still ending.
                    os.rmdir(folder)
            time.sleep(0.1)
