"""Reads the packets that `log group` rules report."""

import contextlib
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from nodegate_dataplane import netlink

_PACKET, _CONFIGURE = 0x400, 0x401
_PAYLOAD, _PREFIX = 9, 10
_NFULA_IFINDEX_INDEV, _NFULA_IFINDEX_PHYSINDEV = 4, 6
_PROTOCOLS = {1: "icmp", 2: "igmp", 6: "tcp", 17: "udp", 58: "icmpv6", 132: "sctp"}
_ARP_FOR_IPV4 = bytes.fromhex("0001 0800 06 04")  # Ethernet, IPv4, and the lengths of their addresses.
_IPV6_OPTIONS, _IPV6_FRAGMENT = (0, 43, 60), 44


class Logged(NamedTuple):
    prefix: str
    protocol: str
    source: str
    destination: str
    source_port: int
    destination_port: int
    link: int  # The interface, or the bridge's port, on which it arrived.


def subscribe(group: int) -> netlink.Netlink:
    link = netlink.Netlink(netlink.NETFILTER)
    bind = netlink.attribute(1, b"\1")
    copy_headers = netlink.attribute(2, struct.pack("!IBx", 256, 2))
    unbatched = netlink.attribute(5, (1).to_bytes(4))
    try:
        link.tell(_CONFIGURE, netlink.netfilter_header(0, group) + bind + copy_headers + unbatched)
    except OSError:
        link.close()
        raise
    return link


def parse(datagram: bytes) -> Iterator[Logged]:
    for kind, body in netlink.messages(datagram):
        found = netlink.attributes(body, 4)
        if kind == _PACKET and _PAYLOAD in found:
            with contextlib.suppress(IndexError, ValueError):  # Pods choose these bytes.
                link = found.get(_NFULA_IFINDEX_PHYSINDEV) or found.get(_NFULA_IFINDEX_INDEV, b"")
                yield _packet(found.get(_PREFIX, b"").rstrip(b"\0").decode(), found[_PAYLOAD], int.from_bytes(link))


def _packet(prefix: str, packet: bytes, link: int) -> Logged:
    if packet[0] >> 4 == 4:
        family, addresses = socket.AF_INET, (packet[12:16], packet[16:20])
        protocol, offset = packet[9], (packet[0] & 15) * 4
    elif packet[0] >> 4 == 6:
        family, addresses = socket.AF_INET6, (packet[8:24], packet[24:40])
        protocol, offset = packet[6], 40
        while protocol in (*_IPV6_OPTIONS, _IPV6_FRAGMENT):
            length = 8 if protocol == _IPV6_FRAGMENT else (packet[offset + 1] + 1) * 8
            protocol, offset = packet[offset], offset + length
    elif packet.startswith(_ARP_FOR_IPV4):
        sender, target = (socket.inet_ntop(socket.AF_INET, address) for address in (packet[14:18], packet[24:28]))
        return Logged(prefix, "arp", sender, target, 0, 0, link)
    else:
        raise ValueError("not an IP packet")
    ports = packet[offset : offset + 4] if protocol in (6, 17, 132) else b""
    source, destination = (socket.inet_ntop(family, each) for each in addresses)
    name = _PROTOCOLS.get(protocol, str(protocol))
    return Logged(prefix, name, source, destination, int.from_bytes(ports[:2]), int.from_bytes(ports[2:]), link)
