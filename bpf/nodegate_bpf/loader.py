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

_CPU_SLOTS = 256
_INTERFACE_SLOTS = 4096
# The parts of `struct shared` in fast_path.c.
_HEAD = struct.Struct("=I60x")  # The generation.
_CPU = struct.Struct("=QQ48x")  # Packets, flows.
_INTERFACE = struct.Struct("=I6sH")  # Index, the pod's MAC, whether it leads to a pod.
_INTERFACES_OFFSET = _HEAD.size + _CPU_SLOTS * _CPU.size
_INTERFACES_SIZE = _INTERFACE_SLOTS * _INTERFACE.size

_SYSCTLS = Path("/proc/sys/net/netfilter")
# Without it conntrack can take a long flow's RST for an invalid one, since it has missed the sequence numbers' wrap.
_IGNORE_INVALID_RST = "nf_conntrack_tcp_ignore_invalid_rst"
_REPORTED_ERROR_LINES = 4


class Carried(NamedTuple):
    packets: int
    flows: int  # Each direction counts once.


class Programs:
    def __init__(self, ingress: int, egress: int, shared: int) -> None:
        self.ingress, self.egress = ingress, egress
        self._shared = mmap.mmap(shared, _INTERFACES_OFFSET + _INTERFACES_SIZE)
        # This view writes the generation in one store, so the programs never read half of it.
        self._generation = memoryview(self._shared)[:4].cast("I")

    def forget_flows(self) -> None:
        """Send every flow's next packet through nftables."""
        self._generation[0] = (self._generation[0] + 1) & 0xFFFFFFFF

    def set_links(self, macs: dict[int, str]) -> None:
        """Name the interfaces to which flows may lead: each index with its pod's MAC, or with "" for an uplink."""
        slots = bytearray(_INTERFACES_SIZE)
        for index, mac in macs.items():
            offset = (index % _INTERFACE_SLOTS) * _INTERFACE.size
            _INTERFACE.pack_into(slots, offset, index, bytes.fromhex(mac.replace(":", "")), bool(mac))
        self._shared[_INTERFACES_OFFSET:] = slots
        self.forget_flows()

    def carried(self) -> Carried:
        packets = flows = 0
        for cpu_packets, cpu_flows in _CPU.iter_unpack(self._shared[_HEAD.size : _INTERFACES_OFFSET]):
            packets += cpu_packets
            flows += cpu_flows
        return Carried(packets, flows)


def _loosen_conntrack() -> None:
    """Conntrack sees only samples of a fast flow, and must not take the gaps for faults."""
    established = (_SYSCTLS / "nf_conntrack_tcp_timeout_established").read_text()
    wanted = {
        "nf_conntrack_tcp_be_liberal": "1\n",
        _IGNORE_INVALID_RST: "1\n",
        "nf_conntrack_tcp_timeout_unacknowledged": established,
    }
    for name, value in wanted.items():
        path = _SYSCTLS / name
        if path.read_text() != value:
            path.write_text(value)


def load() -> Programs:
    """Run compiler.py as a child process, and receive the descriptors that it has loaded."""
    if not (_SYSCTLS / _IGNORE_INVALID_RST).exists():
        raise KernelError(f"the kernel lacks the sysctl {_IGNORE_INVALID_RST}, which came with Linux 5.14")
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            defines = (
                f"-DFAST_PRIORITY={FAST_PRIORITY}U",
                f"-DCPU_SLOTS={_CPU_SLOTS}",
                f"-DINTERFACE_SLOTS={_INTERFACE_SLOTS}",
            )
            command = (sys.executable, "-m", "nodegate_bpf.compiler", str(theirs.fileno()), *defines)
            child = subprocess.run(
                command, pass_fds=[theirs.fileno()], capture_output=True, text=True, errors="replace"
            )
        if child.returncode:
            last_lines = child.stderr.strip().splitlines()[-_REPORTED_ERROR_LINES:]
            raise KernelError(" ".join(last_lines) or "the compiler was killed")
        _data, descriptors, _flags, _sender = socket.recv_fds(ours, bufsize=1, maxfds=3, flags=socket.MSG_CMSG_CLOEXEC)
    _loosen_conntrack()
    return Programs(*descriptors)
