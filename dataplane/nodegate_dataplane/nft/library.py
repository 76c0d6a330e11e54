"""The official nftables binding."""

import contextlib
import ctypes
import json
import os
import socket
from collections.abc import Iterable
from typing import Any

from nodegate_dataplane import netlink
from nodegate_dataplane.distribution import import_binding
from nodegate_dataplane.errors import KernelError

from . import tables
from .compatibility import require_readable_sets
from .listing import Listing

_LARGE = 100_000


class Rejected(KernelError):
    """nft refused a transaction."""


class Nft:
    def __init__(self) -> None:
        binding = import_binding("nftables", "python3-nftables")
        require_readable_sets()
        before = _netfilter_descriptors()
        self._nft = binding.Nftables()
        self._nft.set_numeric_prio_output(True)
        # The binding does not tell its socket. We need it, because the kernel knows a table's owner by its socket.
        descriptor = min(_netfilter_descriptors() - before)
        self.socket = netlink.Netlink(netlink.NETFILTER, fileno=os.dup(descriptor))

    def run(self, script: str) -> str:
        code, output, report = self._nft.cmd(script)
        if len(script) + len(output) > _LARGE:
            # libnftables has used kilobytes for each element, and glibc would keep them.
            ctypes.CDLL(None).malloc_trim(0)
        if code:
            raise Rejected(report.partition("\n")[0])
        return str(output)

    def check(self, script: str) -> None:
        """Have the kernel try a transaction, and keep none of it."""
        self._nft.set_dry_run(True)
        try:
            self.run(script)
        finally:
            self._nft.set_dry_run(False)

    def json(self, command: str) -> list[dict[str, Any]]:
        self._nft.set_json_output(True)
        try:
            output = self.run(command)
            return list(json.loads(output)["nftables"]) if output else []
        finally:
            self._nft.set_json_output(False)

    def listing(self, families: Iterable[str]) -> Listing:
        listing = Listing()
        for family in families:
            listing.read(family, self.run(f"list table {family} {tables.MAIN}"))
        return listing


def _netfilter_descriptors() -> set[int]:
    descriptors = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # It is no socket.
            found = socket.socket(fileno=descriptor)
            if (found.family, found.proto) == (socket.AF_NETLINK, netlink.NETFILTER):
                descriptors.add(descriptor)
            found.detach()
    return descriptors
