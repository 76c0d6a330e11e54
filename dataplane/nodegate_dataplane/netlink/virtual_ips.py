"""A virtual IP in the kernel: an address on an interface, or a route that a routing daemon exports.

pyroute2 adds them. Listing and deleting use our own client, because start-up and `nodegate-unchain` do both.
"""

import socket
import struct

from nodegate_dataplane import netlink

from . import links, pyroute

# linux/rtnetlink.h
RTM_DELROUTE, RTM_GETROUTE = 25, 26
RTA_DST, RTA_TABLE = 1, 15
RTPROT_STATIC = 4
RTN_BLACKHOLE = 6

_RTMSG = struct.Struct("=BB3xBxB4x")  # Of its fields, only the family, the prefix length, the protocol and the type.


def set_address(link: int, address: str, *, present: bool) -> None:
    """Add an address to the interface with this index, or delete it."""
    if present:
        # A deprecated IPv6 address is never chosen as the source of the host's own connections.
        is_ipv6 = _family(address) == socket.AF_INET6
        pyroute.replace_address(link, address, metric=links.OUR_TAG, deprecated=is_ipv6)
    else:
        _delete_address(link, address)


def set_host_route(address: str, *, present: bool) -> None:
    """Add or delete a blackhole route. No policy rule looks up its table, so only a routing daemon sees it."""
    if present:
        cidr = f"{address}/{_prefix_length(address)}"
        pyroute.replace_blackhole_route(_family(address), cidr, table=links.OUR_TAG, protocol=RTPROT_STATIC)
    else:
        _delete_route(address)


def host_routes() -> set[str]:
    """The addresses that have a route of ours."""
    routed = set()
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        for body in rtnetlink.dump(RTM_GETROUTE, bytes(_RTMSG.size)):
            family, _prefix_length, _protocol, route_type = _RTMSG.unpack_from(body)
            if route_type != RTN_BLACKHOLE:
                continue
            fields = netlink.attributes(body, _RTMSG.size)
            if netlink.read_native_u32(fields.get(RTA_TABLE)) == links.OUR_TAG and RTA_DST in fields:
                routed.add(socket.inet_ntop(family, fields[RTA_DST]))
    return routed


def _delete_address(interface: int, address: str) -> None:
    family = _family(address)
    header = links.IFADDRMSG.pack(family, _prefix_length(address), 0, 0, interface)
    local = netlink.attribute(links.IFA_LOCAL, socket.inet_pton(family, address))
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        rtnetlink.request(links.RTM_DELADDR, header + local)


def _delete_route(address: str) -> None:
    family = _family(address)
    header = _RTMSG.pack(family, _prefix_length(address), RTPROT_STATIC, RTN_BLACKHOLE)
    destination = netlink.attribute(RTA_DST, socket.inet_pton(family, address))
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        rtnetlink.request(RTM_DELROUTE, header + destination + netlink.native_u32(RTA_TABLE, links.OUR_TAG))


def _family(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _prefix_length(address: str) -> int:
    return 128 if ":" in address else 32
