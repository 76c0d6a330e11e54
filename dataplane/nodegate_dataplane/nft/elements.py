"""Set elements over netlink, without libnftables, which rereads every program's chains at each call."""

import socket
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from nodegate_dataplane import netlink
from nodegate_dataplane.netlink import Command, attribute, attributes, nested
from nodegate_dataplane.protocols import PROTOCOL_NUMBERS

from . import tables
from .ruleset import Delta, Name, Set

# linux/netfilter/nf_tables.h
NFT_MSG_NEWSETELEM, NFT_MSG_GETSETELEM, NFT_MSG_DELSETELEM = 12, 13, 14
NFTA_SET_ELEM_LIST_TABLE, NFTA_SET_ELEM_LIST_SET, NFTA_SET_ELEM_LIST_ELEMENTS = 1, 2, 3
NFTA_LIST_ELEM = 1
NFTA_SET_ELEM_KEY, NFTA_SET_ELEM_DATA = 1, 2
NFTA_SET_ELEM_TIMEOUT, NFTA_SET_ELEM_EXPIRATION = 4, 5
NFTA_SET_ELEM_USERDATA, NFTA_SET_ELEM_EXPR = 6, 7
NFTA_DATA_VALUE, NFTA_DATA_VERDICT = 1, 2
NFTA_VERDICT_CODE, NFTA_VERDICT_CHAIN = 1, 2
NFT_JUMP = -3
NFTA_EXPR_NAME, NFTA_EXPR_DATA = 1, 2
NFTA_COUNTER_PACKETS = 2
# linux/if.h
IFNAMSIZ = 16
# libnftnl/udata.h
NFTNL_UDATA_SET_ELEM_COMMENT = 0

_ELEMENTS_PER_MESSAGE = 200  # The attribute that lists them holds at most 64 KiB.
_COPIED_ATTRIBUTES = (NFTA_SET_ELEM_KEY, NFTA_SET_ELEM_DATA, NFTA_SET_ELEM_TIMEOUT, NFTA_SET_ELEM_EXPIRATION)
_USER_DATA_HEADER = struct.Struct("BB")  # Type, length.
_MAC_LENGTH = 6

# By field type. Each pads its result to a multiple of four bytes, as a part of a concatenation must be.
_ENCODERS: dict[str, Callable[[str], bytes]] = {
    "ipv4_addr": socket.inet_aton,
    "ipv6_addr": lambda text: socket.inet_pton(socket.AF_INET6, text),
    "inet_proto": lambda text: struct.pack("B3x", PROTOCOL_NUMBERS[text]),
    "inet_service": lambda text: struct.pack("!H2x", int(text)),
    "integer": lambda text: int(text).to_bytes(4, sys.byteorder),
    "ifname": lambda text: text.strip('"').encode().ljust(IFNAMSIZ, b"\0"),
    "raw128": lambda text: int(text, 16).to_bytes(16),
    "ether_addr": lambda text: bytes.fromhex(text.replace(":", "")).ljust(8, b"\0"),
}

type Counts = Mapping[Name, Mapping[bytes, int]]  # Packets, by set and encoded key.


class Stored(NamedTuple):
    """An element as the kernel holds it."""

    key: bytes
    data: bytes
    comment: str
    packets: int


def encode(fields: tuple[str, ...], text: str) -> bytes:
    """Turn a key or a value, as `nft list` prints it, into the kernel's bytes."""
    parts = text.split(" . ")
    padded = b"".join([_ENCODERS[field](part) for field, part in zip(fields, parts, strict=True)])
    if fields == ("ether_addr",):  # A key that is no concatenation is not padded.
        return padded[:_MAC_LENGTH]
    return padded


def is_hashed(target: Set) -> bool:
    """Only such sets are written here. A set of ranges needs libnftables."""
    return "flags interval" not in target.options


def can_write(delta: Delta) -> bool:
    """Whether `changes` covers all of this delta."""
    return not delta.changes_structure and all(is_hashed(target) for target in (*delta.added, *delta.removed))


def changes(delta: Delta, table: str, counts: Counts | None = None) -> Iterator[Command]:
    """Deletions come first, since a key with a new value is in both. New elements start with their `counts`."""
    for target, keys in delta.removed.items():
        yield from deletions(table, target.id, [encode(target.fields, key) for key in keys])
    for target, pairs in delta.added.items():
        packets_by_key = counts.get(target.id, {}) if counts else {}
        encoded = [_encode_element(target, key, value, packets_by_key) for key, value in pairs]
        yield from _commands(NFT_MSG_NEWSETELEM, table, target.id, encoded)


def deletions(table: str, name: Name, keys: Iterable[bytes]) -> Iterator[Command]:
    return _commands(NFT_MSG_DELSETELEM, table, name, [_data_value(NFTA_SET_ELEM_KEY, key) for key in keys])


def copies(netfilter: netlink.Netlink, name: Name, source: str, destination: str) -> Iterator[Command]:
    """Commands that give one table's set the elements that only the other's has, with the time that each has left."""
    present = {fields[NFTA_SET_ELEM_KEY] for fields in _dump(netfilter, destination, name)}
    missing = []
    for fields in _dump(netfilter, source, name):
        if fields[NFTA_SET_ELEM_KEY] not in present:
            missing.append(b"".join(attribute(kept, fields[kept]) for kept in _COPIED_ATTRIBUTES if kept in fields))
    return _commands(NFT_MSG_NEWSETELEM, destination, name, missing)


def read(netfilter: netlink.Netlink, name: Name, table: str = tables.MAIN) -> list[Stored]:
    """Return a set's elements; none if it does not exist."""
    return [_decode_element(fields) for fields in _dump(netfilter, table, name)]


def _dump(netfilter: netlink.Netlink, table: str, name: Name) -> list[netlink.Attributes]:
    try:
        bodies = list(netfilter.dump(tables.message_type(NFT_MSG_GETSETELEM), _set_header(table, name)))
    except FileNotFoundError:
        return []
    elements = []
    for body in bodies:
        _family, fields = netlink.netfilter_body(body)
        for _type, element in netlink.attribute_list(fields.get(NFTA_SET_ELEM_LIST_ELEMENTS, b"")):
            elements.append(attributes(element))
    return elements


def _set_header(table: str, name: Name) -> bytes:
    return (
        tables.family_header(name.family)
        + netlink.text(NFTA_SET_ELEM_LIST_TABLE, table)
        + netlink.text(NFTA_SET_ELEM_LIST_SET, name.name)
    )


def _commands(message_type: int, table: str, name: Name, elements: list[bytes]) -> Iterator[Command]:
    flags = netlink.NLM_F_CREATE if message_type == NFT_MSG_NEWSETELEM else 0
    for start in range(0, len(elements), _ELEMENTS_PER_MESSAGE):
        items = [nested(NFTA_LIST_ELEM, element) for element in elements[start : start + _ELEMENTS_PER_MESSAGE]]
        yield Command(message_type, flags, _set_header(table, name) + nested(NFTA_SET_ELEM_LIST_ELEMENTS, *items))


def _encode_element(target: Set, key: str, value: str, packets_by_key: Mapping[bytes, int]) -> bytes:
    encoded_key = encode(target.fields, key)
    element = _data_value(NFTA_SET_ELEM_KEY, encoded_key)
    if packets := packets_by_key.get(encoded_key):
        element += _counter(packets)
    if target.data == ("verdict",):
        return element + _jump(value)
    if target.data:
        return element + _data_value(NFTA_SET_ELEM_DATA, encode(target.data, value))
    if value:
        return element + _comment(value)
    return element


def _data_value(attribute_type: int, data: bytes) -> bytes:
    return nested(attribute_type, attribute(NFTA_DATA_VALUE, data))


def _jump(verdict: str) -> bytes:
    """Our verdict maps hold no other verdict."""
    code = attribute(NFTA_VERDICT_CODE, NFT_JUMP.to_bytes(4, signed=True))
    chain = netlink.text(NFTA_VERDICT_CHAIN, verdict.removeprefix("jump "))
    return nested(NFTA_SET_ELEM_DATA, nested(NFTA_DATA_VERDICT, code, chain))


def _counter(packets: int) -> bytes:
    count = attribute(NFTA_COUNTER_PACKETS, packets.to_bytes(8))
    return nested(NFTA_SET_ELEM_EXPR, netlink.text(NFTA_EXPR_NAME, "counter"), nested(NFTA_EXPR_DATA, count))


def _comment(comment: str) -> bytes:
    terminated = comment.encode() + b"\0"
    header = _USER_DATA_HEADER.pack(NFTNL_UDATA_SET_ELEM_COMMENT, len(terminated))
    return attribute(NFTA_SET_ELEM_USERDATA, header + terminated)


def _decode_element(fields: netlink.Attributes) -> Stored:
    expression = attributes(fields.get(NFTA_SET_ELEM_EXPR, b""))
    counter = attributes(expression.get(NFTA_EXPR_DATA, b""))
    user_data = fields.get(NFTA_SET_ELEM_USERDATA, b"")
    return Stored(
        key=attributes(fields[NFTA_SET_ELEM_KEY])[NFTA_DATA_VALUE],
        data=attributes(fields.get(NFTA_SET_ELEM_DATA, b"")).get(NFTA_DATA_VALUE, b""),
        comment=netlink.read_text(user_data[_USER_DATA_HEADER.size :]),
        packets=int.from_bytes(counter.get(NFTA_COUNTER_PACKETS, b"")),
    )
