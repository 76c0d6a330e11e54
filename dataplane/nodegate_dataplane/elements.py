"""Set elements over netlink, without libnftables, which rereads every program's chains at each call."""

import socket
import struct
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from . import netlink
from .netlink import attribute, attributes, nested
from .ruleset import TABLE, Delta, Name, Set

PROTOCOL_NUMBERS = {"tcp": 6, "udp": 17, "sctp": 132}

_NEW, _GET, _DELETE = 12, 13, 14
_KEY, _DATA, _COMMENT, _EXPRESSION = 1, 2, 6, 7
_PER_MESSAGE = 200  # An attribute holds at most 64 KiB.

# Each part of a concatenation is padded to four bytes.
_ENCODERS: dict[str, Callable[[str], bytes]] = {
    "ipv4_addr": socket.inet_aton,
    "ipv6_addr": lambda text: socket.inet_pton(socket.AF_INET6, text),
    "inet_proto": lambda text: struct.pack("B3x", PROTOCOL_NUMBERS[text]),
    "inet_service": lambda text: struct.pack("!H2x", int(text)),
    "integer": lambda text: int(text).to_bytes(4, sys.byteorder),
    "ifname": lambda text: text.strip('"').encode().ljust(16, b"\0"),
    "raw128": lambda text: int(text, 16).to_bytes(16),
    "ether_addr": lambda text: bytes.fromhex(text.replace(":", "")).ljust(8, b"\0"),
}


class Stored(NamedTuple):
    key: bytes
    data: bytes
    comment: str
    packets: int


def encode(fields: tuple[str, ...], text: str) -> bytes:
    return b"".join([_ENCODERS[field](part) for field, part in zip(fields, text.split(" . "), strict=True)])


def can_carry(delta: Delta) -> bool:
    return not delta.changes_structure and all(
        "flags interval" not in target.options and all(field in _ENCODERS for field in target.fields + target.data)
        for target in (*delta.added, *delta.removed)
    )


class Elements:
    def __init__(self) -> None:
        self._socket = netlink.Netlink(netlink.NETFILTER)
        self.port: int = self._socket.getsockname()[0]

    def commit(self, delta: Delta) -> None:
        commands: list[tuple[int, int, bytes]] = []
        for target, keys in delta.removed.items():
            commands += _commands(_DELETE, target.id, [_value(_KEY, encode(target.fields, key)) for key in keys])
        for target, pairs in delta.added.items():
            commands += _commands(_NEW, target.id, [_element(target, key, value) for key, value in pairs])
        self._socket.transact(commands)

    def delete(self, name: Name, keys: list[bytes]) -> None:
        self._socket.transact(_commands(_DELETE, name, [_value(_KEY, key) for key in keys]))

    def read(self, name: Name) -> list[Stored]:
        """Return a set's elements; none if it does not exist."""
        try:
            bodies = list(self._socket.ask(netlink.NFTABLES | _GET, netlink.DUMP, _target(name)))
        except FileNotFoundError:
            return []
        lists = (attributes(body, 4).get(3, b"") for body in bodies)
        return [_stored(attributes(element)) for each in lists for _, element in netlink.each_attribute(each)]


def _target(name: Name) -> bytes:
    header = netlink.netfilter_header(netlink.FAMILY_NUMBERS[name.family])
    return header + netlink.text(1, TABLE) + netlink.text(2, name.name)


def _commands(kind: int, name: Name, elements: list[bytes]) -> Iterator[tuple[int, int, bytes]]:
    for start in range(0, len(elements), _PER_MESSAGE):
        listed = nested(3, *[nested(1, element) for element in elements[start : start + _PER_MESSAGE]])
        yield kind, netlink.CREATE if kind == _NEW else 0, _target(name) + listed


def _value(kind: int, data: bytes) -> bytes:
    return nested(kind, attribute(1, data))


def _element(target: Set, key: str, value: str) -> bytes:
    element = _value(_KEY, encode(target.fields, key))
    if target.data:
        return element + _value(_DATA, encode(target.data, value))
    if value:
        return element + attribute(_COMMENT, bytes([0, len(value) + 1]) + value.encode() + b"\0")
    return element


def _stored(found: dict[int, bytes]) -> Stored:
    counter = attributes(attributes(found.get(_EXPRESSION, b"")).get(2, b""))
    return Stored(
        key=found[_KEY][4:],
        data=attributes(found.get(_DATA, b"")).get(1, b""),
        comment=found.get(_COMMENT, b"")[2:-1].decode(errors="replace"),
        packets=int.from_bytes(counter.get(2, b"")),
    )
