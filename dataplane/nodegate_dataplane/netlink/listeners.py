"""The ports on which this host's own programs listen."""

import contextlib
import socket
import struct

from nodegate_dataplane import netlink
from nodegate_dataplane.nft.elements import PROTOCOL_NUMBERS

_BY_FAMILY = 20
_LISTENING, _UNCONNECTED = 1 << 10, 1 << 7


def listeners() -> dict[tuple[str, int], set[str]]:
    """Map (protocol, port) to the addresses bound there."""
    found: dict[tuple[str, int], set[str]] = {}
    with netlink.Netlink(netlink.SOCK_DIAG) as link:
        for name, protocol in PROTOCOL_NUMBERS.items():
            for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
                request = struct.pack("=BBxxI48x", family, protocol, _UNCONNECTED if name == "udp" else _LISTENING)
                with contextlib.suppress(FileNotFoundError):  # A kernel without this protocol.
                    for body in link.ask(_BY_FAMILY, netlink.DUMP, request):
                        address = socket.inet_ntop(family, body[8 : 8 + size]).removeprefix("::ffff:")
                        found.setdefault((name, int.from_bytes(body[4:6])), set()).add(address)
    return found
