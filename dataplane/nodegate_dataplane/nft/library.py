"""libnftables in this process, through its official binding. It is used for our own tables only."""

import contextlib
import ctypes
import os
import socket
from collections.abc import Iterable

from nodegate_dataplane import netlink
from nodegate_dataplane.distribution import import_binding
from nodegate_dataplane.errors import KernelError

from . import tables
from .compatibility import require_readable_sets
from .listing import Listing

_LARGE_REQUEST_CHARACTERS = 100_000


class Rejected(KernelError):
    """nft refused a transaction."""


class Nft:
    def __init__(self) -> None:
        binding = import_binding("nftables", "python3-nftables")
        require_readable_sets()
        descriptors_before = _netfilter_descriptors()
        self._nft = binding.Nftables()
        self._nft.set_numeric_prio_output(True)
        # The binding does not tell its socket. We need it, because the kernel knows a table's owner by its socket.
        descriptor = min(_netfilter_descriptors() - descriptors_before)
        self.socket = netlink.Netlink(netlink.NETLINK_NETFILTER, fileno=os.dup(descriptor))

    def run(self, script: str) -> str:
        """Run commands as one transaction, and return what they print."""
        failed, output, report = self._nft.cmd(script)
        if len(script) + len(output) > _LARGE_REQUEST_CHARACTERS:
            # libnftables has used kilobytes for each element, and glibc would keep them.
            ctypes.CDLL(None).malloc_trim(0)
        if failed:
            raise Rejected(report.partition("\n")[0])
        return str(output)

    def check(self, script: str) -> None:
        """Have the kernel try a transaction, and keep none of it."""
        self._nft.set_dry_run(True)
        try:
            self.run(script)
        finally:
            self._nft.set_dry_run(False)

    def list_main_table(self, family: str) -> str:
        return self.run(f"list table {family} {tables.MAIN}")

    def listing(self, families: Iterable[str]) -> Listing:
        listing = Listing()
        for family in families:
            listing.read(family, self.list_main_table(family))
        return listing


def _netfilter_descriptors() -> set[int]:
    descriptors = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # It is no socket.
            open_socket = socket.socket(fileno=descriptor)
            if (open_socket.family, open_socket.proto) == (socket.AF_NETLINK, netlink.NETLINK_NETFILTER):
                descriptors.add(descriptor)
            open_socket.detach()  # Otherwise it would close the descriptor.
    return descriptors
