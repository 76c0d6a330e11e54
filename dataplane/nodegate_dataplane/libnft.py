"""The official nftables binding."""

import contextlib
import ctypes
import json
import os
import socket
from typing import Any

from .compatibility import require_readable_sets
from .distribution import import_binding
from .errors import KernelError
from .listing import Listing
from .ruleset import TABLE
from .script import FAMILIES

_LARGE = 100_000


class Rejected(KernelError):
    """nft refused a transaction."""


class Nft:
    def __init__(self) -> None:
        binding = import_binding("nftables", "python3-nftables")
        require_readable_sets()
        before = _netlink_ports()
        self._nft = binding.Nftables()
        # The kernel's notifications name the socket that made a change, and the binding does not tell its own.
        self.ports = _netlink_ports() - before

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

    def listing(self) -> Listing:
        listing = Listing()
        tables = self.run("list tables").splitlines()
        for family in FAMILIES:
            if f"table {family} {TABLE}" in tables:
                listing.read(family, self.run(f"list table {family} {TABLE}"))
        return listing


def _netlink_ports() -> set[int]:
    ports = set()
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            found = socket.socket(fileno=int(descriptor))
            try:
                if found.family == socket.AF_NETLINK:
                    if not found.getsockname()[0]:
                        found.bind((0, 0))
                    ports.add(found.getsockname()[0])
            finally:
                found.detach()
    return ports
