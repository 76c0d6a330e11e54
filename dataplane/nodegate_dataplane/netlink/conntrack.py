"""Finds and deletes conntrack entries. The kernel does the filtering; every call walks its table."""

import contextlib
import socket
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from nodegate_dataplane import netlink

from . import attribute, attributes, nested

_NEW, _GET, _DELETE = 0x100, 0x101, 0x102
_ORIGINAL, _REPLY, _MARK, _ID, _ZONE, _MARK_MASK, _FILTER = 1, 2, 8, 12, 18, 21, 25
_CTA_STATUS, _CTA_TUPLE_MASTER, _CTA_LABELS, _CTA_STATUS_MASK = 3, 14, 22, 26
IPS_EXPECTED, IPS_DST_NAT, IPS_HELPER = 1 << 0, 1 << 5, 1 << 13
_BY_SOURCE, _BY_PROTOCOL, _BY_PORT = 1 << 0, 1 << 3, 1 << 5
FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}


class Tuple(NamedTuple):
    source: str
    destination: str
    source_port: int
    destination_port: int


class Connection(NamedTuple):
    """The real ends: after DNAT and before SNAT."""

    client: str
    server: str
    protocol: int
    port: int


class Flow(NamedTuple):
    family: int
    fields: dict[int, bytes]

    @property
    def original(self) -> Tuple:
        return self._tuple(_ORIGINAL)

    @property
    def reply(self) -> Tuple:
        return self._tuple(_REPLY)

    @property
    def protocol(self) -> int:
        return attributes(attributes(self.fields[_ORIGINAL])[2])[1][0]

    @property
    def status(self) -> int:
        return int.from_bytes(self.fields.get(_CTA_STATUS, b""))

    @property
    def mark(self) -> int:
        return int.from_bytes(self.fields.get(_MARK, b""))

    def has_label(self, bit: int) -> bool:
        return bool(int.from_bytes(self.fields.get(_CTA_LABELS, b""), "little") >> bit & 1)

    def _tuple(self, direction: int) -> Tuple:
        parts = attributes(self.fields[direction])
        source, destination = (socket.inet_ntop(self.family, each) for each in attributes(parts[1]).values())
        ports = attributes(parts[2])
        return Tuple(source, destination, int.from_bytes(ports.get(2, b"")), int.from_bytes(ports.get(3, b"")))

    def identity(self) -> bytes:
        extra = b"".join(attribute(kind, self.fields[kind]) for kind in (_ID, _ZONE) if kind in self.fields)
        return netlink.netfilter_header(self.family) + nested(_ORIGINAL, self.fields[_ORIGINAL]) + extra


def _dump(family: int, query: bytes) -> Iterator[Flow]:
    with netlink.Netlink(netlink.NETFILTER) as link:
        for body in link.ask(_GET, netlink.DUMP, netlink.netfilter_header(family) + query):
            yield Flow(body[0], attributes(body, 4))


def _filter(direction: int, flags: int, *parts: bytes) -> bytes:
    return nested(direction, *parts) + nested(_FILTER, attribute(direction, struct.pack("=I", flags)))


def _tell_each(kind: int, bodies: list[bytes]) -> int:
    with netlink.Netlink(netlink.NETFILTER) as link:
        for body in bodies:
            with contextlib.suppress(FileNotFoundError):  # It ended meanwhile.
                link.tell(kind, body)
    return len(bodies)


def delete(flows: Iterable[Flow]) -> int:
    return _tell_each(_DELETE, [flow.identity() for flow in flows])


def everything() -> Iterator[Flow]:
    return _dump(0, b"")


def involving(wanted: Callable[[str], bool]) -> Iterator[Flow]:
    """Flows with a wanted address at either real end. This reads the whole table."""
    return (flow for flow in everything() if wanted(flow.original.source) or wanted(flow.reply.source))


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


def with_status(bit: int) -> Iterator[Flow]:
    query = attribute(_CTA_STATUS, bit.to_bytes(4)) + attribute(_CTA_STATUS_MASK, bit.to_bytes(4))
    # Before Linux 5.15 the kernel ignores this filter.
    return (flow for flow in _dump(0, query) if flow.status & bit)


def control_connection(flow: Flow) -> Connection:
    """For a flow that a helper expected, the connection that announced it. For any other, itself."""
    if _CTA_TUPLE_MASTER not in flow.fields:
        return Connection(flow.original.source, flow.reply.source, flow.protocol, flow.reply.source_port)
    zone = {_ZONE: flow.fields[_ZONE]} if _ZONE in flow.fields else {}
    master = Flow(flow.family, {_ORIGINAL: flow.fields[_CTA_TUPLE_MASTER], **zone})
    with netlink.Netlink(netlink.NETFILTER) as link, contextlib.suppress(FileNotFoundError):
        (body,) = link.ask(_GET, netlink.ACK, master.identity())
        return control_connection(Flow(body[0], attributes(body, 4)))
    # Its entry has gone, and with it any translation. The server is the end of this flow that is not the client.
    client = master.original.source
    server = flow.original.source if flow.reply.source == client else flow.reply.source
    return Connection(client, server, master.protocol, master.original.destination_port)


def clear_mark_bits(flows: Iterable[Flow], bits: int) -> int:
    change = attribute(_MARK, bytes(4)) + attribute(_MARK_MASK, bits.to_bytes(4))
    return _tell_each(_NEW, [flow.identity() + change for flow in flows])
