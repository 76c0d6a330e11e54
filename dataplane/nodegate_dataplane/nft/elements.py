"""Set elements over netlink, without libnftables, which rereads every program's chains at each call."""

import socket
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from nodegate_dataplane import netlink
from nodegate_dataplane.netlink import Command, attribute, attributes, nested

from . import tables
from .ruleset import Delta, Name, Set

PROTOCOL_NUMBERS = {"tcp": 6, "udp": 17, "sctp": 132}
PROTOCOL_NAMES = {number: name for name, number in PROTOCOL_NUMBERS.items()}

_NEW, _GET, _DELETE = 12, 13, 14
_KEY, _DATA, _TIMEOUT, _EXPIRATION, _COMMENT, _EXPRESSION = 1, 2, 4, 5, 6, 7
_NFTA_DATA_VALUE, _NFTA_DATA_VERDICT = 1, 2
_NFTA_VERDICT_CODE, _NFTA_VERDICT_CHAIN, _NFT_JUMP = 1, 2, -3
_NFTA_EXPR_NAME, _NFTA_EXPR_DATA, _NFTA_COUNTER_PACKETS = 1, 2, 2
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
# A key that is no concatenation is not padded.
_UNPADDED_LENGTHS: dict[tuple[str, ...], int] = {("ether_addr",): 6}

Counts = Mapping[Name, Mapping[bytes, int]]  # Packets, by set and key.


class Stored(NamedTuple):
    key: bytes
    data: bytes
    comment: str
    packets: int


def encode(fields: tuple[str, ...], text: str) -> bytes:
    padded = b"".join([_ENCODERS[field](part) for field, part in zip(fields, text.split(" . "), strict=True)])
    return padded[: _UNPADDED_LENGTHS.get(fields)]


def is_hashed(target: Set) -> bool:
    """Only such sets are written here. Ranges need libnftables."""
    return "flags interval" not in target.options


def can_carry(delta: Delta) -> bool:
    return not delta.changes_structure and all(map(is_hashed, (*delta.added, *delta.removed)))


def changes(delta: Delta, table: str, counts: Counts | None = None) -> Iterator[Command]:
    """New elements start with the packet counts that `counts` has for them."""
    for target, keys in delta.removed.items():
        yield from deletions(table, target.id, [encode(target.fields, key) for key in keys])
    for target, pairs in delta.added.items():
        counted = counts.get(target.id, {}) if counts else {}
        yield from _commands(_NEW, table, target.id, [_element(target, key, value, counted) for key, value in pairs])


def deletions(table: str, name: Name, keys: Iterable[bytes]) -> Iterator[Command]:
    return _commands(_DELETE, table, name, [_value(_KEY, key) for key in keys])


def copies(link: netlink.Netlink, name: Name, source: str, destination: str) -> Iterator[Command]:
    """Commands that give one table's set the elements that only the other's has, with the time that each has left."""
    present = {fields[_KEY] for fields in _dump(link, destination, name)}
    copied = [
        b"".join(attribute(kind, fields[kind]) for kind in (_KEY, _DATA, _TIMEOUT, _EXPIRATION) if kind in fields)
        for fields in _dump(link, source, name)
        if fields[_KEY] not in present
    ]
    return _commands(_NEW, destination, name, copied)


def read(link: netlink.Netlink, name: Name, table: str = tables.MAIN) -> list[Stored]:
    """Return a set's elements; none if it does not exist."""
    return [_stored(fields) for fields in _dump(link, table, name)]


def _dump(link: netlink.Netlink, table: str, name: Name) -> list[dict[int, bytes]]:
    try:
        bodies = list(link.ask(netlink.NFTABLES | _GET, netlink.DUMP, _target(table, name)))
    except FileNotFoundError:
        return []
    lists = (attributes(body, 4).get(3, b"") for body in bodies)
    return [attributes(element) for listed in lists for _, element in netlink.each_attribute(listed)]


def _target(table: str, name: Name) -> bytes:
    header = netlink.netfilter_header(netlink.FAMILY_NUMBERS[name.family])
    return header + netlink.text(1, table) + netlink.text(2, name.name)


def _commands(kind: int, table: str, name: Name, elements: list[bytes]) -> Iterator[Command]:
    for start in range(0, len(elements), _PER_MESSAGE):
        listed = nested(3, *[nested(1, element) for element in elements[start : start + _PER_MESSAGE]])
        yield kind, netlink.CREATE if kind == _NEW else 0, _target(table, name) + listed


def _value(kind: int, data: bytes) -> bytes:
    return nested(kind, attribute(_NFTA_DATA_VALUE, data))


def _jump(verdict: str) -> bytes:
    code = attribute(_NFTA_VERDICT_CODE, _NFT_JUMP.to_bytes(4, signed=True))
    chain = netlink.text(_NFTA_VERDICT_CHAIN, verdict.removeprefix("jump "))
    return nested(_DATA, nested(_NFTA_DATA_VERDICT, code, chain))


def _counter(packets: int) -> bytes:
    count = attribute(_NFTA_COUNTER_PACKETS, packets.to_bytes(8))
    return nested(_EXPRESSION, netlink.text(_NFTA_EXPR_NAME, "counter"), nested(_NFTA_EXPR_DATA, count))


def _element(target: Set, key: str, value: str, counted: Mapping[bytes, int]) -> bytes:
    encoded = encode(target.fields, key)
    element = _value(_KEY, encoded)
    if packets := counted.get(encoded):
        element += _counter(packets)
    if target.data == ("verdict",):
        return element + _jump(value)
    if target.data:
        return element + _value(_DATA, encode(target.data, value))
    if value:
        return element + attribute(_COMMENT, bytes([0, len(value) + 1]) + value.encode() + b"\0")
    return element


def _stored(found: dict[int, bytes]) -> Stored:
    counter = attributes(attributes(found.get(_EXPRESSION, b"")).get(_NFTA_EXPR_DATA, b""))
    return Stored(
        key=attributes(found[_KEY])[_NFTA_DATA_VALUE],
        data=attributes(found.get(_DATA, b"")).get(_NFTA_DATA_VALUE, b""),
        comment=found.get(_COMMENT, b"")[2:-1].decode(errors="replace"),
        packets=int.from_bytes(counter.get(_NFTA_COUNTER_PACKETS, b"")),
    )
