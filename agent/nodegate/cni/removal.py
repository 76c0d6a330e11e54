"""Takes nodegate off a node. The host's copy runs this with no image and no API server."""

import fcntl
import shutil
import sys
import time
from pathlib import Path

from nodegate_dataplane import teardown

from . import chaining, plugin

UNCHAIN = "nodegate-unchain"
BUNDLES = ".nodegate"
LOCK = "lock"
STATE = "state"


class AgentRunning(Exception):
    pass


def _check_no_agent(run_dir: Path) -> None:
    if (run_dir / LOCK).exists():
        with open(run_dir / LOCK) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise AgentRunning(
                    "the agent is still running here, and would put everything back: stop it first"
                ) from None


def remove(run_dir: Path, conf_dir: Path | None, bin_dir: Path | None) -> None:
    _check_no_agent(run_dir)
    if conf_dir:
        chaining.unchain(conf_dir)
    if bin_dir:
        time.sleep(1)  # While the runtime's loaded configuration names a missing binary, no pod starts or ends.
        for name in (chaining.PLUGIN, UNCHAIN):
            (bin_dir / name).unlink(missing_ok=True)
        shutil.rmtree(bin_dir / BUNDLES, ignore_errors=True)
    teardown.remove_everything()
    shutil.rmtree(run_dir / STATE, ignore_errors=True)
    for name in (plugin.SOCKET_NAME, LOCK):
        (run_dir / name).unlink(missing_ok=True)


if __name__ == "__main__":
    try:
        remove(*map(Path, sys.argv[1:4]))
    except (AgentRunning, OSError) as error:
        sys.exit(f"{UNCHAIN}: {error}")
    print("nodegate is removed from this node.")
