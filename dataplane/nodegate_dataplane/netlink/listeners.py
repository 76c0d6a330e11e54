"""The ports on which this host's own programs listen."""

import contextlib
import socket
import struct
from collections.abc import Iterator

from nodegate_dataplane import netlink
from nodegate_dataplane.protocols import PROTOCOL_NUMBERS

SOCK_DIAG_BY_FAMILY = 20  # linux/sock_diag.h
TCP_CLOSE, TCP_LISTEN = 7, 10  # netinet/tcp.h. Every protocol uses TCP's states.

_INET_DIAG_REQ_V2 = struct.Struct("=BBxxI48x")  # Family, protocol, a bit for each wanted state.
_INET_DIAG_MSG = struct.Struct("!4xH2x16s")  # Of its fields, only the local port and the local address.
_ADDRESS_LENGTHS: dict[int, int] = {socket.AF_INET: 4, socket.AF_INET6: 16}


def listeners() -> dict[tuple[str, int], set[str]]:
    """Map (protocol, port) to the addresses bound there."""
    bound: dict[tuple[str, int], set[str]] = {}
    with netlink.Netlink(netlink.NETLINK_SOCK_DIAG) as sock_diag:
        for protocol in PROTOCOL_NUMBERS:
            for family in _ADDRESS_LENGTHS:
                for address, port in _listening_sockets(sock_diag, protocol, family):
                    bound.setdefault((protocol, port), set()).add(address)
    return bound


def _listening_sockets(sock_diag: netlink.Netlink, protocol: str, family: int) -> Iterator[tuple[str, int]]:
    state = TCP_CLOSE if protocol == "udp" else TCP_LISTEN  # A UDP socket that is not connected counts as closed.
    query = _INET_DIAG_REQ_V2.pack(family, PROTOCOL_NUMBERS[protocol], 1 << state)
    with contextlib.suppress(FileNotFoundError):  # A kernel without this protocol.
        for body in sock_diag.dump(SOCK_DIAG_BY_FAMILY, query):
            port, padded_address = _INET_DIAG_MSG.unpack_from(body)
            address = socket.inet_ntop(family, padded_address[: _ADDRESS_LENGTHS[family]])
            yield address.removeprefix("::ffff:"), port  # An IPv6 socket may be bound to an IPv4 address.
