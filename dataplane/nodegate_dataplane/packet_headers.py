"""Reads the addresses and ports at the start of an IPv4, IPv6 or ARP packet. A pod may have chosen every byte."""

import socket
import struct
from typing import NamedTuple

from . import protocols

_IPV4 = struct.Struct("!B8xB2x4s4s")  # Version and header length, protocol, source, destination.
_IPV6 = struct.Struct("!6xBx16s16s")  # Next header, source, destination.
_IPV6_EXTENSION = struct.Struct("!BB")  # Next header, and its own length in units of 8 bytes beyond the first 8.
_IPV6_EXTENSIONS = (socket.IPPROTO_HOPOPTS, socket.IPPROTO_ROUTING, socket.IPPROTO_DSTOPTS, socket.IPPROTO_FRAGMENT)
_NAMES = protocols.PROTOCOL_NAMES | {
    socket.IPPROTO_ICMP: "icmp",
    socket.IPPROTO_IGMP: "igmp",
    socket.IPPROTO_ICMPV6: "icmpv6",
}

# The start of every ARP packet for IPv4 over Ethernet: the two types, and the lengths of their addresses.
ARP_PREFIX = bytes.fromhex("0001 0800 06 04")
ARP = struct.Struct("!6sH6s4s6s4s")  # That prefix, the operation, the sender's MAC and IP, the target's MAC and IP.


class Headers(NamedTuple):
    protocol: str  # A name, or else a number.
    source: str
    destination: str
    source_port: int = 0
    destination_port: int = 0


def parse(packet: bytes) -> Headers | None:
    """Return None for a packet of another kind, or one that is cut short."""
    version = int.from_bytes(packet[:1]) >> 4
    try:
        if version == 4:
            return _ipv4(packet)
        if version == 6:
            return _ipv6(packet)
        if packet.startswith(ARP_PREFIX):
            return _arp(packet)
    except struct.error:
        pass
    return None


def _ipv4(packet: bytes) -> Headers:
    version_and_length, protocol, source, destination = _IPV4.unpack_from(packet)
    header_length = (version_and_length & 0x0F) * 4
    return _with_ports(socket.AF_INET, protocol, source, destination, packet[header_length:])


def _ipv6(packet: bytes) -> Headers:
    protocol, source, destination = _IPV6.unpack_from(packet)
    offset = _IPV6.size
    while protocol in _IPV6_EXTENSIONS:
        next_protocol, further_units = _IPV6_EXTENSION.unpack_from(packet, offset)
        if protocol == socket.IPPROTO_FRAGMENT:  # It has a fixed length, and that byte is reserved.
            further_units = 0
        offset += 8 + further_units * 8
        protocol = next_protocol
    return _with_ports(socket.AF_INET6, protocol, source, destination, packet[offset:])


def _arp(packet: bytes) -> Headers:
    _prefix, _operation, _sender_mac, sender, _target_mac, target = ARP.unpack_from(packet)
    return Headers("arp", socket.inet_ntoa(sender), socket.inet_ntoa(target))


def _with_ports(family: int, protocol: int, source: bytes, destination: bytes, payload: bytes) -> Headers:
    has_ports = protocol in protocols.PROTOCOL_NAMES
    return Headers(
        protocol=_NAMES.get(protocol, str(protocol)),
        source=socket.inet_ntop(family, source),
        destination=socket.inet_ntop(family, destination),
        source_port=int.from_bytes(payload[0:2]) if has_ports else 0,
        destination_port=int.from_bytes(payload[2:4]) if has_ports else 0,
    )
