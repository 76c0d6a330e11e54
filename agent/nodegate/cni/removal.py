"""Takes nodegate off a node. The host's copy runs this with no image and no API server.

So this module, and all that it imports, may use only the standard library.
"""

import fcntl
import shutil
import sys
import time
from pathlib import Path

from nodegate_dataplane import teardown

from . import chaining, plugin

# In the folder of CNI plugins.
UNCHAIN = "nodegate-unchain"
BUNDLES = ".nodegate"
# In the run directory.
LOCK = "lock"
STATE = "state"

_RUNTIME_RELOAD_SECONDS = 1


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


def remove(run_dir: Path, conf_dir: Path | None, bin_dir: Path | None, host_root: Path = Path("/")) -> None:
    _check_no_agent(run_dir)
    if conf_dir:
        chaining.unchain(conf_dir)
    if bin_dir:
        # While the runtime's loaded configuration names a missing binary, no pod starts or ends.
        time.sleep(_RUNTIME_RELOAD_SECONDS)
        for name in (chaining.PLUGIN, UNCHAIN):
            (bin_dir / name).unlink(missing_ok=True)
        shutil.rmtree(bin_dir / BUNDLES, ignore_errors=True)
    teardown.remove_everything(host_root)
    shutil.rmtree(run_dir / STATE, ignore_errors=True)
    for name in (plugin.SOCKET_NAME, LOCK):
        (run_dir / name).unlink(missing_ok=True)


if __name__ == "__main__":
    try:
        remove(run_dir=Path(sys.argv[1]), conf_dir=Path(sys.argv[2]), bin_dir=Path(sys.argv[3]))
    except (AgentRunning, OSError) as error:
        sys.exit(f"{UNCHAIN}: {error}")
    print("nodegate is removed from this node.")
