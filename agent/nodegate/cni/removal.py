"""Takes nodegate off a node. The host's copy runs this with no image and no API server.

So this module, and all that it imports, may use only the standard library.
"""

import fcntl
import shutil
import sys
import time
from pathlib import Path
from typing import NamedTuple

from nodegate_dataplane import teardown

from . import chaining, plugin

# In the folder of CNI plugins, and again in the lib directory, because k3s's uninstall deletes the first.
UNCHAIN = "nodegate-unchain"
BUNDLES = ".nodegate"
# In the lib directory.
KUBE_ROUTER_SEEN = "kube-router-seen"
# In the run directory.
LOCK = "lock"
STATE = "state"

_RUNTIME_RELOAD_SECONDS = 1


class Folders(NamedTuple):
    """Where nodegate keeps files on a node."""

    run: Path
    cni_conf: Path | None
    cni_bin: Path | None
    lib: Path | None

    @property
    def as_arguments(self) -> list[str]:
        return [str(folder or "") for folder in self]

    @classmethod
    def from_arguments(cls, arguments: list[str]) -> Folders:
        run, *others = arguments
        return cls(Path(run), *(Path(folder) if folder else None for folder in others))


class AgentRunning(Exception):
    """An agent holds the lock of the run directory."""


def _check_no_agent(run_dir: Path) -> None:
    if not (run_dir / LOCK).exists():
        return
    with open(run_dir / LOCK) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = "the agent is still running here, and would put everything back: stop it first"
            raise AgentRunning(message) from None


def remove(folders: Folders, host_root: Path = Path("/")) -> None:
    """The launchers that run this go last, so that it can be run again after a failure."""
    _check_no_agent(folders.run)
    if folders.cni_conf:
        chaining.unchain(folders.cni_conf)
    if folders.cni_bin:
        # While the runtime's loaded configuration names a missing binary, no pod starts or ends.
        time.sleep(_RUNTIME_RELOAD_SECONDS)
        (folders.cni_bin / chaining.PLUGIN).unlink(missing_ok=True)
    teardown.remove_everything(host_root)
    shutil.rmtree(folders.run / STATE, ignore_errors=True)
    for name in (plugin.SOCKET_NAME, LOCK):
        (folders.run / name).unlink(missing_ok=True)
    if folders.lib:
        (folders.lib / KUBE_ROUTER_SEEN).unlink(missing_ok=True)
    for folder in filter(None, (folders.cni_bin, folders.lib)):
        (folder / UNCHAIN).unlink(missing_ok=True)
        shutil.rmtree(folder / BUNDLES, ignore_errors=True)


if __name__ == "__main__":
    try:
        remove(Folders.from_arguments(sys.argv[1:]))
    except (AgentRunning, OSError) as error:
        sys.exit(f"{UNCHAIN}: {error}")
    print("nodegate is removed from this node.")
