"""The ports on which this host's own programs listen."""

import ipaddress
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from nodegate_dataplane import netlink
from nodegate_dataplane.protocols import PROTOCOL_NUMBERS

SOCK_DIAG_BY_FAMILY = 20  # linux/sock_diag.h
TCP_CLOSE, TCP_LISTEN = 7, 10  # netinet/tcp.h. Every protocol uses TCP's states.

_INET_DIAG_REQ_V2 = struct.Struct("=BBxxI48x")  # Family, protocol, a bit for each wanted state.
_INET_DIAG_MSG = struct.Struct("!4xH2x16s")  # Of its fields, only the local port and the local address.
_ADDRESS_LENGTHS: dict[int, int] = {socket.AF_INET: 4, socket.AF_INET6: 16}

type _Socket = tuple[str, int]  # Its address and port.


def listeners() -> dict[tuple[str, int], set[str]]:
    """Map (protocol, port) to the addresses bound there."""
    bound: dict[tuple[str, int], set[str]] = {}
    for protocol in PROTOCOL_NUMBERS:
        try:
            sockets = _from_diagnostics(protocol)
        except OSError:  # The kernel lacks the protocol, or only its diagnostics, as a Raspberry Pi's does for UDP.
            sockets = list(_sctp_from_proc() if protocol == "sctp" else _from_proc(protocol))
        for address, port in sockets:
            # An IPv6 socket may be bound to an IPv4 address.
            bound.setdefault((protocol, port), set()).add(address.removeprefix("::ffff:"))
    return bound


def _listening_state(protocol: str) -> int:
    return TCP_CLOSE if protocol == "udp" else TCP_LISTEN  # A UDP socket that is not connected counts as closed.


def _from_diagnostics(protocol: str) -> list[_Socket]:
    sockets = []
    with netlink.Netlink(netlink.NETLINK_SOCK_DIAG) as sock_diag:
        for family, length in _ADDRESS_LENGTHS.items():
            query = _INET_DIAG_REQ_V2.pack(family, PROTOCOL_NUMBERS[protocol], 1 << _listening_state(protocol))
            for body in sock_diag.dump(SOCK_DIAG_BY_FAMILY, query):
                port, padded_address = _INET_DIAG_MSG.unpack_from(body)
                sockets.append((socket.inet_ntop(family, padded_address[:length]), port))
    return sockets


def _from_proc(protocol: str) -> Iterator[_Socket]:
    """It is the slower way, since the kernel prints every connection too."""
    for family, name in ((socket.AF_INET, protocol), (socket.AF_INET6, f"{protocol}6")):
        for _number, local, _remote, state, *_others in _proc_rows(name):
            if int(state, 16) == _listening_state(protocol):
                address, port = local.split(":")
                # Each 32 bits of the address are printed as a number in the host's byte order.
                packed = b"".join(
                    struct.pack("=I", word) for (word,) in struct.iter_unpack("!I", bytes.fromhex(address))
                )
                yield socket.inet_ntop(family, packed), int(port, 16)


def _sctp_from_proc() -> Iterator[_Socket]:
    for _endpoint, _socket, _style, state, _bucket, port, _user, _inode, *addresses in _proc_rows("sctp/eps"):
        if int(state) == TCP_LISTEN:
            for address in addresses:
                yield ipaddress.ip_address(address).compressed, int(port)


def _proc_rows(name: str) -> list[list[str]]:
    try:
        _heading, *lines = Path("/proc/thread-self/net", name).read_text().splitlines()
    except FileNotFoundError:  # The kernel lacks this protocol or family.
        return []
    return [line.split() for line in lines]
