"""The routes that say which networks are on which interface, and our own host routes for a routing daemon to export."""

import contextlib
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from nodegate_dataplane import netlink

from .links import OUR_TAG

# linux/rtnetlink.h
RTM_NEWROUTE, RTM_DELROUTE, RTM_GETROUTE = 24, 25, 26
RTA_DST, RTA_OIF, RTA_GATEWAY, RTA_PRIORITY, RTA_TABLE, RTA_VIA, RTA_NH_ID = 1, 4, 5, 6, 15, 18, 30
RTMGRP_IPV4_ROUTE, RTMGRP_IPV6_ROUTE = 0x40, 0x400
RT_TABLE_MAIN = 254
RTPROT_STATIC = 4
RTN_UNICAST, RTN_BLACKHOLE = 1, 6
# sys/socket.h and linux/netlink.h
SOL_NETLINK, NETLINK_GET_STRICT_CHK = 270, 12

_RTMSG = struct.Struct("=BB3xBxB4x")  # Of its fields, only the family, the prefix length, the protocol and the type.


class OnLink(NamedTuple):
    """A network that an interface reaches with no router between."""

    cidr: str
    interface: int  # Its index.
    metric: int


class _Route(NamedTuple):
    destination: str
    prefix_length: int
    route_type: int
    table: int
    fields: netlink.Attributes

    @property
    def is_on_link(self) -> bool:
        is_direct = RTA_OIF in self.fields and RTA_GATEWAY not in self.fields and RTA_VIA not in self.fields
        return is_direct and self.route_type == RTN_UNICAST and self.table == RT_TABLE_MAIN


def on_link() -> list[OnLink]:
    return [
        OnLink(
            cidr=f"{route.destination}/{route.prefix_length}",
            interface=netlink.read_native_u32(route.fields[RTA_OIF]),
            metric=netlink.read_native_u32(route.fields.get(RTA_PRIORITY)),
        )
        for route in _dump(RT_TABLE_MAIN)
        if route.is_on_link
    ]


class OnLinkWatch:
    def __init__(self) -> None:
        self.socket = netlink.Netlink(netlink.NETLINK_ROUTE, RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE)

    def has_changed(self) -> bool:
        """Whether `on_link` may give another result than at the last call. Lost notifications count as a change."""
        try:
            datagrams = list(self.socket.waiting())
        except OSError:
            return True
        changed = (_parse(body) for datagram in datagrams for _type, body in netlink.messages(datagram))
        return any(route and route.is_on_link for route in changed)


def host_routes() -> dict[str, int]:
    """The addresses that have a route of ours, each with the ID of its next hop, or 0 if it has none."""
    return {
        route.destination: netlink.read_native_u32(route.fields.get(RTA_NH_ID))
        for route in _dump(OUR_TAG)
        if route.route_type == RTN_BLACKHOLE
    }


def add_host_route(address: str, next_hop: int) -> None:
    """No policy rule looks up its table, so only a routing daemon sees it. It goes when its next hop does."""
    body = _host_route(address) + (netlink.native_u32(RTA_NH_ID, next_hop) if next_hop else b"")
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        rtnetlink.request(RTM_NEWROUTE, body, netlink.NLM_F_CREATE | netlink.NLM_F_REPLACE)


def delete_host_route(address: str) -> None:
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink, contextlib.suppress(ProcessLookupError):  # It is gone.
        rtnetlink.request(RTM_DELROUTE, _host_route(address))


def _host_route(address: str) -> bytes:
    family, prefix_length = (socket.AF_INET6, 128) if ":" in address else (socket.AF_INET, 32)
    return (
        _RTMSG.pack(family, prefix_length, RTPROT_STATIC, RTN_BLACKHOLE)
        + netlink.attribute(RTA_DST, socket.inet_pton(family, address))
        + netlink.native_u32(RTA_TABLE, OUR_TAG)
    )


def _dump(table: int) -> Iterator[_Route]:
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        rtnetlink.setsockopt(SOL_NETLINK, NETLINK_GET_STRICT_CHK, 1)  # Without it, the kernel lists every table.
        bodies = rtnetlink.dump(RTM_GETROUTE, bytes(_RTMSG.size) + netlink.native_u32(RTA_TABLE, table))
        yield from filter(None, map(_parse, bodies))


def _parse(body: bytes) -> _Route | None:
    """None for a default route, and for one of another family than IPv4 and IPv6."""
    family, prefix_length, _protocol, route_type = _RTMSG.unpack_from(body)
    fields = netlink.attributes(body, _RTMSG.size)
    if family not in (socket.AF_INET, socket.AF_INET6) or RTA_DST not in fields:
        return None
    table = netlink.read_native_u32(fields.get(RTA_TABLE))
    return _Route(socket.inet_ntop(family, fields[RTA_DST]), prefix_length, route_type, table, fields)
