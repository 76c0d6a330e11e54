"""Runs a command in namespaces of its own, which have no route out and vanish with it."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import NoReturn

from nodegate.model.errors import Problem
from nodegate_dataplane.distribution import import_binding

# It exists only on the private /run that `run_isolated` mounts.
_SCRATCH_FOLDER = Path("/run/nodegate-isolated")
_UNSHARE = ("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
# The shell stays as process 1, and reaps orphans.
_SETUP = f'mount -t tmpfs tmpfs /run && mkdir {_SCRATCH_FOLDER} && ip link set lo up && "$@"; exit $?'


def plugin_folder() -> Path:
    for folder in map(Path, ("/usr/lib/cni", "/opt/cni/bin", "/usr/libexec/cni")):
        if (folder / "bridge").exists():
            return folder
    raise Problem("the CNI plugins are missing: install the package containernetworking-plugins")


def check_prerequisites() -> None:
    if os.geteuid() != 0:
        raise Problem("this needs root, to make network namespaces: run it with sudo")
    for program, package in (("unshare", "util-linux"), ("ip", "iproute2"), ("nft", "nftables")):
        if not shutil.which(program):
            raise Problem(f"{program} is missing: install the package {package}")
    plugin_folder()
    import_binding("nftables", "python3-nftables")
    if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        raise Problem("this root may not make namespaces: in a container, run it privileged")


def run_isolated(command: list[str]) -> NoReturn:
    os.execvp(_UNSHARE[0], [*_UNSHARE, "sh", "-c", _SETUP, "isolated", *command])


def scratch_folder() -> Path:
    """A folder that vanishes with the namespaces. Outside them this raises, to protect the machine's own network."""
    if not _SCRATCH_FOLDER.is_dir():
        raise Problem("not inside throwaway namespaces: run this through python -m integration.lab")
    return _SCRATCH_FOLDER
