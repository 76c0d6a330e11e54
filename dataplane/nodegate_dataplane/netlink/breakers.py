"""A *breaker* lets another node withdraw this node's host routes, when no agent runs here to do it.

Nothing in a packet can delete a route, but a packet can take a carrier away. So a breaker is a chain of kernel parts:

    a UDP datagram reaches a VXLAN interface, and carries a spanning-tree BPDU
      -> that interface is a bridge's only port, and has BPDU guard on, so the bridge disables it
      -> the bridge loses its carrier
      -> the kernel deletes the next hops that lead to the bridge, and the routes that use them

No traffic passes through either interface. The agent resets a *tripped* breaker by making it anew.
"""

import enum
import errno
import socket
import struct

from nodegate_dataplane import breaker_packet, netlink

from . import links, pyroute
from .routes import RTPROT_STATIC

# linux/rtnetlink.h and linux/nexthop.h
RTM_NEWNEXTHOP = 104
NHA_ID, NHA_OIF = 1, 5

_NHMSG = struct.Struct("=BxB5x")  # Family, protocol.


class Breaker(enum.IntEnum):
    """There are two, so that an address that no other node can serve does not go with those that others can."""

    SHARED = 1
    SOLE = 2

    @property
    def bridge(self) -> str:
        return f"nodegate-br{self.value}"

    @property
    def port(self) -> str:
        return f"nodegate-vx{self.value}"

    def next_hop(self, version: int) -> int:
        """Its ID, such as 978014 for the first breaker's IPv4 routes."""
        return links.OUR_TAG * 100 + self.value * 10 + version


def kernel_has_vxlan() -> bool:
    """Ask for a VXLAN interface with no ID. The driver refuses that as invalid, so nothing is made."""
    kind = netlink.nested(links.IFLA_LINKINFO, netlink.text(links.IFLA_INFO_KIND, "vxlan"))
    try:
        with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
            rtnetlink.request(links.RTM_NEWLINK, bytes(links.IFINFOMSG.size) + kind, netlink.NLM_F_CREATE)
    except OSError as error:
        return error.errno != errno.EOPNOTSUPP
    return True


def create(breaker: Breaker, *, over_ipv6: bool) -> None:
    remove(breaker)
    pyroute.add_guarded_bridge(
        breaker.bridge, breaker.port, vxlan_id=breaker.value, udp_port=breaker_packet.UDP_PORT, over_ipv6=over_ipv6
    )


def remove(breaker: Breaker) -> None:
    for link in links.links():
        if link.name in (breaker.bridge, breaker.port):
            links.delete_link(link.number)


def add_next_hop(breaker: Breaker, version: int) -> int:
    """Return its ID. The kernel refuses while the breaker is tripped."""
    body = (
        _NHMSG.pack(socket.AF_INET6 if version == 6 else socket.AF_INET, RTPROT_STATIC)
        + netlink.native_u32(NHA_ID, breaker.next_hop(version))
        + netlink.native_u32(NHA_OIF, socket.if_nametoindex(breaker.bridge))
    )
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        rtnetlink.request(RTM_NEWNEXTHOP, body, netlink.NLM_F_CREATE | netlink.NLM_F_REPLACE)
    return breaker.next_hop(version)


def trip(breaker: Breaker, node_address: str, secret: bytes) -> None:
    """Trip another node's breaker. Nothing comes back, so callers repeat this."""
    family = socket.AF_INET6 if ":" in node_address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
        sender.sendto(breaker_packet.datagram(breaker.value, secret), (node_address, breaker_packet.UDP_PORT))
