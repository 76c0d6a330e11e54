"""Finds and deletes conntrack entries. Every search walks the kernel's whole table, even when the kernel filters."""

import contextlib
import socket
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from nodegate_dataplane import netlink

from . import attribute, attributes, nested

# linux/netfilter/nfnetlink_conntrack.h
IPCTNL_MSG_CT_NEW, IPCTNL_MSG_CT_GET, IPCTNL_MSG_CT_DELETE, IPCTNL_MSG_CT_GET_STATS = 0, 1, 2, 5
CTA_TUPLE_ORIG, CTA_TUPLE_REPLY, CTA_TUPLE_MASTER = 1, 2, 14
CTA_STATUS, CTA_STATUS_MASK = 3, 26
CTA_MARK, CTA_MARK_MASK = 8, 21
CTA_ID, CTA_ZONE, CTA_LABELS, CTA_FILTER = 12, 18, 22, 25
CTA_TUPLE_IP, CTA_TUPLE_PROTO = 1, 2
CTA_IP_V4_SRC = 1
CTA_PROTO_NUM, CTA_PROTO_SRC_PORT, CTA_PROTO_DST_PORT = 1, 2, 3
CTA_FILTER_ORIG_FLAGS, CTA_FILTER_REPLY_FLAGS = 1, 2
# linux/netfilter/nf_conntrack_common.h
IPS_EXPECTED, IPS_DST_NAT, IPS_HELPER = 1 << 0, 1 << 5, 1 << 13
# net/netfilter/nf_internals.h, in the kernel's source: the fields of a tuple that a filter compares.
CTA_FILTER_F_CTA_IP_SRC, CTA_FILTER_F_CTA_PROTO_NUM, CTA_FILTER_F_CTA_PROTO_DST_PORT = 1 << 0, 1 << 3, 1 << 5

FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}  # By IP version.

_UPDATE = netlink.netfilter_type(netlink.NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_NEW)
_GET = netlink.netfilter_type(netlink.NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET)
_DELETE = netlink.netfilter_type(netlink.NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_DELETE)


class Tuple(NamedTuple):
    """One direction of a flow, as its packets arrive."""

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
    """A conntrack entry. Its fields are decoded on demand, since a sweep looks at few of them."""

    family: int
    fields: netlink.Attributes

    @property
    def original(self) -> Tuple:
        return self._tuple(CTA_TUPLE_ORIG)

    @property
    def reply(self) -> Tuple:
        return self._tuple(CTA_TUPLE_REPLY)

    @property
    def protocol(self) -> int:
        transport = attributes(self.fields[CTA_TUPLE_ORIG])[CTA_TUPLE_PROTO]
        return int.from_bytes(attributes(transport)[CTA_PROTO_NUM])

    @property
    def status(self) -> int:
        return int.from_bytes(self.fields.get(CTA_STATUS, b""))

    @property
    def mark(self) -> int:
        return int.from_bytes(self.fields.get(CTA_MARK, b""))

    def has_label(self, bit: int) -> bool:
        labels = int.from_bytes(self.fields.get(CTA_LABELS, b""), "little")
        return bool(labels & (1 << bit))

    def identity(self) -> bytes:
        """The body of a request about this entry. With the ID, it matches no later flow that has the same tuple."""
        body = netlink.netfilter_header(self.family) + nested(CTA_TUPLE_ORIG, self.fields[CTA_TUPLE_ORIG])
        for optional in (CTA_ID, CTA_ZONE):
            if optional in self.fields:
                body += attribute(optional, self.fields[optional])
        return body

    def _tuple(self, direction: int) -> Tuple:
        parts = attributes(self.fields[direction])
        source, destination = attributes(parts[CTA_TUPLE_IP]).values()  # In this order for both families.
        ports = attributes(parts[CTA_TUPLE_PROTO])
        return Tuple(
            socket.inet_ntop(self.family, source),
            socket.inet_ntop(self.family, destination),
            int.from_bytes(ports.get(CTA_PROTO_SRC_PORT, b"")),
            int.from_bytes(ports.get(CTA_PROTO_DST_PORT, b"")),
        )


def everything() -> Iterator[Flow]:
    return _dump(socket.AF_UNSPEC)


def involving(is_wanted: Callable[[str], bool]) -> Iterator[Flow]:
    """Flows with a wanted address at either real end. This reads the whole table."""
    return (flow for flow in everything() if is_wanted(flow.original.source) or is_wanted(flow.reply.source))


def of_address(address: str) -> Iterator[Flow]:
    """Flows with this address at either real end."""
    candidates = _ipv6_candidates(address) if ":" in address else _ipv4_candidates(address)
    return (flow for flow in candidates if address in (flow.original.source, flow.reply.source))


def _ipv4_candidates(address: str) -> Iterator[Flow]:
    source = nested(CTA_TUPLE_IP, attribute(CTA_IP_V4_SRC, socket.inet_aton(address)))
    for direction in (CTA_TUPLE_ORIG, CTA_TUPLE_REPLY):
        yield from _dump(socket.AF_INET, _tuple_filter(direction, source, CTA_FILTER_F_CTA_IP_SRC))


def _ipv6_candidates(address: str) -> Iterator[Flow]:
    """Some kernels' filter has its test of IPv6 addresses backwards, so this searches the undecoded tuples."""
    packed = socket.inet_pton(socket.AF_INET6, address)
    for flow in _dump(socket.AF_INET6):
        if packed in flow.fields[CTA_TUPLE_ORIG] or packed in flow.fields[CTA_TUPLE_REPLY]:
            yield flow


def to_ports(version: int, protocol: int, ports: set[int]) -> Iterator[Flow]:
    """Flows that were first sent to one of these ports; with none given, to any."""
    transport = attribute(CTA_PROTO_NUM, protocol.to_bytes(1))
    compared = CTA_FILTER_F_CTA_PROTO_NUM
    if len(ports) == 1:  # The kernel's filter takes only one.
        (port,) = ports
        transport += attribute(CTA_PROTO_DST_PORT, port.to_bytes(2))
        compared |= CTA_FILTER_F_CTA_PROTO_DST_PORT
    flows = _dump(FAMILIES[version], _tuple_filter(CTA_TUPLE_ORIG, nested(CTA_TUPLE_PROTO, transport), compared))
    return (flow for flow in flows if not ports or flow.original.destination_port in ports)


def with_status(bit: int) -> Iterator[Flow]:
    status_filter = attribute(CTA_STATUS, bit.to_bytes(4)) + attribute(CTA_STATUS_MASK, bit.to_bytes(4))
    # Before Linux 5.15 the kernel ignores this filter.
    return (flow for flow in _dump(socket.AF_UNSPEC, status_filter) if flow.status & bit)


def control_connection(flow: Flow) -> Connection:
    """For a flow that a helper expected, such as FTP's data, the connection that announced it. Otherwise, itself."""
    if CTA_TUPLE_MASTER not in flow.fields:
        return Connection(flow.original.source, flow.reply.source, flow.protocol, flow.reply.source_port)
    master = Flow(flow.family, {CTA_TUPLE_ORIG: flow.fields[CTA_TUPLE_MASTER]})
    if CTA_ZONE in flow.fields:
        master.fields[CTA_ZONE] = flow.fields[CTA_ZONE]
    with netlink.Netlink(netlink.NETLINK_NETFILTER) as netfilter, contextlib.suppress(FileNotFoundError):
        (body,) = netfilter.request(_GET, master.identity())
        return control_connection(Flow(*netlink.netfilter_body(body)))
    # The master's entry has gone, and with it any translation. The server is this flow's end that is not the client.
    client = master.original.source
    server = flow.original.source if flow.reply.source == client else flow.reply.source
    return Connection(client, server, master.protocol, master.original.destination_port)


def delete(flows: Iterable[Flow]) -> int:
    """Return the number of flows, with those that had ended by themselves."""
    return _request_for_each(_DELETE, [flow.identity() for flow in flows])


def clear_mark_bits(flows: Iterable[Flow], bits: int) -> int:
    change = attribute(CTA_MARK, bytes(4)) + attribute(CTA_MARK_MASK, bits.to_bytes(4))
    return _request_for_each(_UPDATE, [flow.identity() + change for flow in flows])


def _dump(family: int, kernel_filter: bytes = b"") -> Iterator[Flow]:
    with netlink.Netlink(netlink.NETLINK_NETFILTER) as netfilter:
        for body in netfilter.dump(_GET, netlink.netfilter_header(family) + kernel_filter):
            flow_family, fields = netlink.netfilter_body(body)
            yield Flow(flow_family, fields)


def _tuple_filter(direction: int, wanted: bytes, compared_fields: int) -> bytes:
    flags_type = CTA_FILTER_ORIG_FLAGS if direction == CTA_TUPLE_ORIG else CTA_FILTER_REPLY_FLAGS
    return nested(direction, wanted) + nested(CTA_FILTER, netlink.native_u32(flags_type, compared_fields))


def _request_for_each(message_type: int, bodies: list[bytes]) -> int:
    with netlink.Netlink(netlink.NETLINK_NETFILTER) as netfilter:
        for body in bodies:
            with contextlib.suppress(FileNotFoundError):  # The flow ended meanwhile.
                netfilter.request(message_type, body)
    return len(bodies)
