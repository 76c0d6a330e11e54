import random
import socket
import struct

import pytest

from nodegate_dataplane import netlink
from nodegate_dataplane.netlink import nflog
from nodegate_dataplane.netlink.nflog import Logged

PORTS = struct.pack("!HH", 4000, 80)
IPV4_ENDS = socket.inet_aton("10.0.0.1") + socket.inet_aton("10.0.0.2")
IPV6_ENDS = socket.inet_pton(socket.AF_INET6, "fd00::1") + socket.inet_pton(socket.AF_INET6, "fd00::2")
ARP = bytes.fromhex("0001 0800 06 04 0001  020000000001 0a000001  000000000000 0a000002")


def ipv4(protocol, options=b""):
    return struct.pack("!B8xB2x", 0x45 + len(options) // 4, protocol) + IPV4_ENDS + options + PORTS


def ipv6(next_header, extensions=b""):
    return struct.pack("!B5xBx", 0x60, next_header) + IPV6_ENDS + extensions + PORTS


# Hop-by-hop options of 16 bytes, and then a fragment header whose reserved byte is set.
UDP_AFTER_EXTENSIONS = ipv6(0, bytes([44, 1]) + bytes(14) + bytes([17, 9]) + bytes(6))


def report(packet, *more_attributes):
    body = (
        netlink.netfilter_header()
        + netlink.text(nflog.NFULA_PREFIX, "ingress")
        + netlink.attribute(nflog.NFULA_IFINDEX_INDEV, (3).to_bytes(4))
        + netlink.attribute(nflog.NFULA_PAYLOAD, packet)
    )
    return netlink.message(0x400, 0, body + b"".join(more_attributes))


@pytest.mark.parametrize(
    ("packet", "expected"),
    [
        (ipv4(6), ("tcp", "10.0.0.1", "10.0.0.2", 4000, 80)),
        (ipv4(132, options=bytes(8)), ("sctp", "10.0.0.1", "10.0.0.2", 4000, 80)),
        (ipv4(1), ("icmp", "10.0.0.1", "10.0.0.2", 0, 0)),
        (ipv4(47), ("47", "10.0.0.1", "10.0.0.2", 0, 0)),
        (ipv6(58), ("icmpv6", "fd00::1", "fd00::2", 0, 0)),
        (UDP_AFTER_EXTENSIONS, ("udp", "fd00::1", "fd00::2", 4000, 80)),
        (ARP, ("arp", "10.0.0.1", "10.0.0.2", 0, 0)),
    ],
)
def test_a_packet_is_named_by_its_headers(packet, expected):
    assert list(nflog.parse(report(packet))) == [Logged("ingress", *expected, link=3)]


def test_on_a_bridge_the_interface_is_the_veth():
    (logged,) = nflog.parse(report(ipv4(6), netlink.attribute(nflog.NFULA_IFINDEX_PHYSINDEV, (9).to_bytes(4))))
    assert logged.link == 9


@pytest.mark.parametrize("unreadable", [b"", b"\x45", ipv4(6)[:19], UDP_AFTER_EXTENSIONS[:50], ARP[:27], b"\xff" * 40])
def test_an_unreadable_packet_does_not_hide_the_next(unreadable):
    assert [logged.protocol for logged in nflog.parse(report(unreadable) + report(ipv4(17)))] == ["udp"]


def test_no_damage_to_a_packet_raises():
    rng = random.Random(0)
    for _ in range(2000):
        packet = bytearray(rng.choice([ipv4(6), UDP_AFTER_EXTENSIONS, ARP]))
        packet[rng.randrange(len(packet))] = rng.randrange(256)
        for logged in nflog.parse(report(bytes(packet[: rng.randrange(80)]))):
            assert 0 <= logged.destination_port < 65536
