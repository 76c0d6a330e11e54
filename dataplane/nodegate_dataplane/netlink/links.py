"""The host's interfaces and addresses. "Link" is netlink's word for an interface."""

import contextlib
import os
import socket
import struct
from typing import NamedTuple

from nodegate_dataplane import netlink

from . import attribute, attributes, nested

# linux/rtnetlink.h
RTM_NEWLINK, RTM_DELLINK, RTM_GETLINK = 16, 17, 18
RTM_NEWADDR, RTM_DELADDR, RTM_GETADDR = 20, 21, 22
RTMGRP_LINK, RTMGRP_IPV4_IFADDR, RTMGRP_IPV6_IFADDR = 0x1, 0x10, 0x100
# linux/if_link.h and linux/if.h
IFLA_ADDRESS, IFLA_IFNAME, IFLA_MASTER, IFLA_LINKINFO = 1, 3, 10, 18
IFLA_INFO_KIND, IFLA_INFO_DATA = 1, 2
IFLA_BR_NF_CALL_IPTABLES, IFLA_BR_NF_CALL_IP6TABLES = 36, 37
IFF_NOARP, IFF_LOWER_UP = 0x80, 0x10000
# linux/if_arp.h
ARPHRD_ETHER = 1
# linux/if_addr.h
IFA_ADDRESS, IFA_LOCAL, IFA_RT_PRIORITY = 1, 2, 9

IFINFOMSG = struct.Struct("=BxHiII")  # Family, device type, index, flags, mask of changed flags.
IFADDRMSG = struct.Struct("=BBBBi")  # Family, prefix length, flags, scope, interface index.

# Tells a later process what is ours: it is our routes' table, our tc filters' priority and the like.
OUR_TAG = 9780

_BRIDGE_NETFILTER_OPTIONS = (IFLA_BR_NF_CALL_IPTABLES, IFLA_BR_NF_CALL_IP6TABLES)
_ENABLED = b"\1"
_NOTIFICATION_BUFFER_BYTES = 4 << 20


class Link(NamedTuple):
    number: int  # The interface's index.
    name: str
    kind: str  # Such as "veth" or "bridge". Empty for a physical device.
    mac: str
    master: int  # The index of its bridge or bond, or 0.
    has_carrier: bool
    # For a bridge: whether `filter_bridge` would change it. A kernel built without bridge netfilter has no such option.
    has_netfilter_off: bool
    is_ethernet: bool  # Whether it finds its neighbours by ARP, as Wi-Fi does too, and most VPNs do not.


class Address(NamedTuple):
    link: int  # The interface's index.
    address: str
    prefix: int
    is_ours: bool  # Whether it is a virtual IP that nodegate 0.2.0 or earlier has added.


def links() -> list[Link]:
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        return [parse_link(body) for body in rtnetlink.dump(RTM_GETLINK, bytes(IFINFOMSG.size))]


def addresses() -> list[Address]:
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        bodies = rtnetlink.dump(RTM_GETADDR, bytes(IFADDRMSG.size))
        return [parse_address(body) for body in bodies if _family(body) in (socket.AF_INET, socket.AF_INET6)]


def delete_link(number: int) -> None:
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        rtnetlink.request(RTM_DELLINK, IFINFOMSG.pack(socket.AF_UNSPEC, 0, number, 0, 0))


def delete_address(assigned: Address) -> None:
    family = socket.AF_INET6 if ":" in assigned.address else socket.AF_INET
    header = IFADDRMSG.pack(family, assigned.prefix, 0, 0, assigned.link)
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        rtnetlink.request(RTM_DELADDR, header + attribute(IFA_LOCAL, socket.inet_pton(family, assigned.address)))


def filter_bridge(number: int) -> None:
    """Send one bridge's frames through the IP hooks, whatever the sysctls say."""
    options = [attribute(option, _ENABLED) for option in _BRIDGE_NETFILTER_OPTIONS]
    info = nested(IFLA_LINKINFO, netlink.text(IFLA_INFO_KIND, "bridge"), nested(IFLA_INFO_DATA, *options))
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        rtnetlink.request(RTM_NEWLINK, IFINFOMSG.pack(socket.AF_UNSPEC, 0, number, 0, 0) + info)


class Host:
    """The interfaces and addresses, kept current from the kernel's notifications."""

    def __init__(self) -> None:
        groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR
        self.socket = netlink.Netlink(netlink.NETLINK_ROUTE, groups, receive_buffer=_NOTIFICATION_BUFFER_BYTES)
        self.links: dict[int, Link] = {}  # By index.
        self.addresses: dict[tuple[int, str], Address] = {}  # By interface index and address.
        self.read_all()

    def named(self, name: str) -> Link | None:
        for link in self.links.values():
            if link.name == name:
                return link
        return None

    def read_all(self) -> None:
        self.links = {link.number: link for link in links()}
        self.addresses = {(assigned.link, assigned.address): assigned for assigned in addresses()}

    def update(self) -> bool:
        """Apply the notifications that have arrived, and return whether there were any."""
        try:
            datagrams = list(self.socket.waiting())
        except OSError:  # Some were lost. Those that remain are older than what `read_all` will find.
            with contextlib.suppress(OSError):
                list(self.socket.waiting())
            self.read_all()
            return True
        for datagram in datagrams:
            for message_type, body in netlink.messages(datagram):
                self._apply(message_type, body)
        return bool(datagrams)

    def _apply(self, message_type: int, body: bytes) -> None:
        if message_type in (RTM_NEWADDR, RTM_DELADDR):
            assigned = parse_address(body)
            if message_type == RTM_NEWADDR:
                self.addresses[assigned.link, assigned.address] = assigned
            else:
                self.addresses.pop((assigned.link, assigned.address), None)
        elif _family(body) == socket.AF_UNSPEC:  # With AF_BRIDGE, an interface has only joined or left a bridge.
            link = parse_link(body)
            if message_type == RTM_NEWLINK:
                self.links[link.number] = link
            else:
                self.links.pop(link.number, None)


def parse_link(body: bytes) -> Link:
    _family, device_type, index, flags, _changed = IFINFOMSG.unpack_from(body)
    fields = attributes(body, IFINFOMSG.size)
    info = attributes(fields.get(IFLA_LINKINFO, b""))
    kind = netlink.read_text(info.get(IFLA_INFO_KIND, b""))
    bridge_options = attributes(info.get(IFLA_INFO_DATA, b"")) if kind == "bridge" else {}
    return Link(
        number=index,
        name=os.fsdecode(fields[IFLA_IFNAME].rstrip(b"\0")),  # A name need not be UTF-8.
        kind=kind,
        mac=fields.get(IFLA_ADDRESS, b"").hex(":"),
        master=netlink.read_native_u32(fields.get(IFLA_MASTER)),
        has_carrier=bool(flags & IFF_LOWER_UP),
        has_netfilter_off=any(bridge_options.get(option, _ENABLED) != _ENABLED for option in _BRIDGE_NETFILTER_OPTIONS),
        is_ethernet=device_type == ARPHRD_ETHER and not flags & IFF_NOARP,
    )


def parse_address(body: bytes) -> Address:
    family, prefix_length, _flags, _scope, index = IFADDRMSG.unpack_from(body)
    fields = attributes(body, IFADDRMSG.size)
    # On a point-to-point interface IFA_ADDRESS is the peer's. Elsewhere, IPv6 has no IFA_LOCAL.
    packed = fields.get(IFA_LOCAL) or fields[IFA_ADDRESS]
    metric = netlink.read_native_u32(fields.get(IFA_RT_PRIORITY))
    return Address(index, socket.inet_ntop(family, packed), prefix_length, is_ours=metric == OUR_TAG)


def _family(body: bytes) -> int:
    return body[0]
