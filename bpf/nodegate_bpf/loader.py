"""Loads the fast path, and steers it through one map in shared memory. The tc filters keep it alive after exit."""

import mmap
import socket
import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from nodegate_dataplane.errors import KernelError

from . import FAST_PRIORITY

_CPUS, _LINKS = 256, 4096
_HEAD, _CPU, _LINK = struct.Struct("=I60x"), struct.Struct("=QQ48x"), struct.Struct("=I6sH")
_LINKS_AT = _HEAD.size + _CPUS * _CPU.size
_SYSCTLS = Path("/proc/sys/net/netfilter")


class Carried(NamedTuple):
    packets: int
    flows: int  # Each direction counts once.


class Programs:
    def __init__(self, ingress: int, egress: int, shared: int) -> None:
        self.ingress, self.egress = ingress, egress
        self._shared = mmap.mmap(shared, _LINKS_AT + _LINKS * _LINK.size)
        self._generation = memoryview(self._shared)[:4].cast("I")

    def forget_flows(self) -> None:
        """Send every flow's next packet through nftables."""
        self._generation[0] = (self._generation[0] + 1) & 0xFFFFFFFF

    def set_links(self, macs: dict[int, str]) -> None:
        table = bytearray(_LINKS * _LINK.size)
        for link, mac in macs.items():
            _LINK.pack_into(table, link % _LINKS * _LINK.size, link, bytes.fromhex(mac.replace(":", "")), bool(mac))
        self._shared[_LINKS_AT:] = table
        self.forget_flows()

    def carried(self) -> Carried:
        return Carried(*map(sum, zip(*_CPU.iter_unpack(self._shared[_HEAD.size : _LINKS_AT]), strict=True)))


def _loosen_conntrack() -> None:
    """Conntrack sees only samples of a fast flow, and must not take the gaps for faults."""
    established = (_SYSCTLS / "nf_conntrack_tcp_timeout_established").read_text()
    for name, value in (("be_liberal", "1\n"), ("ignore_invalid_rst", "1\n"), ("timeout_unacknowledged", established)):
        path = _SYSCTLS / f"nf_conntrack_tcp_{name}"
        if path.read_text() != value:
            path.write_text(value)


def load() -> Programs:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            defines = (f"-DFAST_PRIORITY={FAST_PRIORITY}U", f"-DCPUS={_CPUS}", f"-DLINKS={_LINKS}")
            command = (sys.executable, "-m", "nodegate_bpf.compiler", str(theirs.fileno()), *defines)
            child = subprocess.run(
                command, pass_fds=[theirs.fileno()], capture_output=True, text=True, errors="replace"
            )
        if child.returncode:
            raise KernelError(" ".join(child.stderr.strip().splitlines()[-4:]) or "the compiler was killed")
        descriptors = socket.recv_fds(ours, 1, 3, socket.MSG_CMSG_CLOEXEC)[1]
    _loosen_conntrack()
    return Programs(*descriptors)
