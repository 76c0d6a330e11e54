"""Finds, deletes and re-marks conntrack entries. The kernel does the filtering; every call walks its table."""

import contextlib
import socket
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from . import netlink
from .netlink import attribute, attributes, nested

_NEW, _GET, _DELETE = 0x100, 0x101, 0x102
_ORIGINAL, _REPLY, _MARK, _ID, _ZONE, _MARK_MASK, _FILTER = 1, 2, 8, 12, 18, 21, 25
_BY_SOURCE, _BY_PROTOCOL, _BY_PORT = 1 << 0, 1 << 3, 1 << 5
FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}


class Tuple(NamedTuple):
    source: str
    destination: str
    source_port: int
    destination_port: int


class Flow(NamedTuple):
    family: int
    fields: dict[int, bytes]

    @property
    def original(self) -> Tuple:
        return self._tuple(_ORIGINAL)

    @property
    def reply(self) -> Tuple:
        return self._tuple(_REPLY)

    def _tuple(self, direction: int) -> Tuple:
        parts = attributes(self.fields[direction])
        source, destination = (socket.inet_ntop(self.family, each) for each in attributes(parts[1]).values())
        ports = attributes(parts[2])
        return Tuple(source, destination, int.from_bytes(ports.get(2, b"")), int.from_bytes(ports.get(3, b"")))

    def _identity(self) -> bytes:
        extra = b"".join(attribute(kind, self.fields[kind]) for kind in (_ID, _ZONE) if kind in self.fields)
        return netlink.netfilter_header(self.family) + nested(_ORIGINAL, self.fields[_ORIGINAL]) + extra


def _dump(family: int, query: bytes) -> Iterator[Flow]:
    with netlink.Netlink(netlink.NETFILTER) as link:
        for body in link.ask(_GET, netlink.DUMP, netlink.netfilter_header(family) + query):
            yield Flow(body[0], attributes(body, 4))


def _filter(direction: int, flags: int, *parts: bytes) -> bytes:
    return nested(direction, *parts) + nested(_FILTER, attribute(direction, struct.pack("=I", flags)))


def _marked(value: int, mask: int) -> bytes:
    return attribute(_MARK, value.to_bytes(4)) + attribute(_MARK_MASK, mask.to_bytes(4))


def _tell_each(kind: int, bodies: list[bytes]) -> int:
    with netlink.Netlink(netlink.NETFILTER) as link:
        for body in bodies:
            with contextlib.suppress(FileNotFoundError):  # It ended meanwhile.
                link.tell(kind, body)
    return len(bodies)


def delete(flows: Iterable[Flow]) -> int:
    return _tell_each(_DELETE, [flow._identity() for flow in flows])


def involving(wanted: Callable[[str], bool]) -> Iterator[Flow]:
    """Flows with a wanted address at either real end. This reads the whole table."""
    return (flow for flow in _dump(0, b"") if wanted(flow.original.source) or wanted(flow.reply.source))


def of_address(address: str) -> Iterator[Flow]:
    if ":" in address:
        # Some kernels' filter has its test of IPv6 addresses backwards, so this one is made here.
        packed = socket.inet_pton(socket.AF_INET6, address)
        near = (each for each in _dump(socket.AF_INET6, b"") if packed in each.fields[1] + each.fields[2])
        yield from (flow for flow in near if address in (flow.original.source, flow.reply.source))
        return
    for direction in (_ORIGINAL, _REPLY):
        query = _filter(direction, _BY_SOURCE, nested(1, attribute(1, socket.inet_aton(address))))
        flows = _dump(socket.AF_INET, query)
        yield from (flow for flow in flows if address in (flow.original.source, flow.reply.source))


def to_ports(version: int, protocol: int, ports: set[int]) -> Iterator[Flow]:
    """Flows that were first sent to one of these ports; with none given, to any."""
    parts, flags = [attribute(1, bytes([protocol]))], _BY_PROTOCOL
    if len(ports) == 1:
        parts.append(attribute(3, min(ports).to_bytes(2)))
        flags |= _BY_PORT
    flows = _dump(FAMILIES[version], _filter(_ORIGINAL, flags, nested(2, *parts)))
    return (flow for flow in flows if not ports or flow.original.destination_port in ports)


def clear_marks(value: int, mask: int, bits: int) -> int:
    """Clear `bits` in the mark of each flow whose mark matches."""
    return _tell_each(_NEW, [flow._identity() + _marked(0, bits) for flow in _dump(0, _marked(value, mask))])


def mark_of(flow: Flow) -> int:
    return int.from_bytes(flow.fields.get(_MARK, b""))
