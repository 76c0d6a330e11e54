"""emulate-arm64.py COMMAND...: runs a command that can start arm64 programs, under qemu-user-static. It needs root.

The command gets a user namespace with a binfmt_misc of its own (Linux 6.7), so the machine's handlers stay as they are.
Every user and group keeps its ID in there, which `unshare` can arrange only with entries in /etc/subuid.
"""

import os
import subprocess
import sys
from pathlib import Path

_HANDLER = Path("/usr/lib/binfmt.d/qemu-aarch64.conf")
_BINFMT_MISC = Path("/proc/sys/fs/binfmt_misc")
_EVERY_ID = "0 0 4294967295"


def enter_user_namespace() -> None:
    """Only a process that stays outside may write such ID maps, so a child does that."""
    own_folder = Path("/proc", str(os.getpid()))
    child_waits, parent_holds = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(parent_holds)
        os.read(child_waits, 1)
        (own_folder / "uid_map").write_text(_EVERY_ID)
        (own_folder / "gid_map").write_text(_EVERY_ID)
        os._exit(0)
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS)
    os.close(parent_holds)
    if os.waitpid(child, 0)[1] != 0:
        sys.exit("The user namespace's IDs could not be mapped: run this as root.")


def main(command: list[str]) -> None:
    if not command:
        sys.exit(__doc__)
    if not _HANDLER.exists():
        sys.exit("Install the package qemu-user-static.")
    enter_user_namespace()
    if subprocess.run(["mount", "-t", "binfmt_misc", "binfmt_misc", _BINFMT_MISC]).returncode != 0:
        sys.exit("A user namespace can mount binfmt_misc only on Linux 6.7 or later.")
    (_BINFMT_MISC / "register").write_text(_HANDLER.read_text().strip())
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
