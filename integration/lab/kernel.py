"""What the running kernel has, and a way to take modules from an emulated one."""

import contextlib
import socket
import subprocess
from pathlib import Path

import pytest

from nodegate.demo.netns import Netns

from .cluster import eventually
from .emulation import IS_EMULATED

_HIDING_RULES = Path("/etc/modprobe.d/nodegate-lab.conf")


def _has_sctp():
    try:
        socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_SCTP).close()
    except OSError:
        return False
    return True


def _can_add_link(*description):
    with contextlib.closing(Netns()) as netns:
        netns.ip("link add parent type veth")
        return netns.attempt("ip", "link", "add", *description).returncode == 0


needs_sctp = pytest.mark.skipif(not _has_sctp(), reason="the kernel has no SCTP sockets")
needs_ipvs = pytest.mark.skipif(not Path("/proc/net/ip_vs").exists(), reason="the kernel has not loaded IPVS")
needs_vlans = pytest.mark.skipif(
    not _can_add_link("link", "parent", "type", "vlan", "id", "1"), reason="the kernel has no VLANs"
)
needs_wireguard = pytest.mark.skipif(not _can_add_link("type", "wireguard"), reason="the kernel has no WireGuard")
needs_emulation = pytest.mark.skipif(not IS_EMULATED, reason="it unloads modules, which only make kernels may do")


@contextlib.contextmanager
def without_modules(*names):
    """The kernel behaves as one that was built without them. Nothing may be using them."""
    assert IS_EMULATED, "this would change a real machine's kernel"
    _HIDING_RULES.parent.mkdir(exist_ok=True)
    _HIDING_RULES.write_text("".join(f"install {name} /bin/false\n" for name in names))
    try:
        for name in names:
            _unload(name)
        yield
    finally:
        _HIDING_RULES.unlink()


def _unload(name):
    folder = Path("/sys/module", name)
    for holder in list(folder.glob("holders/*")):
        _unload(holder.name)
    # A closed network namespace lets go of its modules a moment later.
    eventually(lambda: not folder.exists() or subprocess.run(["rmmod", name]).returncode == 0, seconds=5)
