"""ARP and neighbour discovery on one interface: who answers for an address, and "it is here now"."""

import contextlib
import socket
import struct
from collections.abc import Iterator

from nodegate_dataplane.netlink.links import Link

_ARP, _REQUEST = 0x0806, 1
_ARP_PACKET = struct.Struct("!HHBBH6s4s6s4s")
_SOLICIT, _ADVERTISE, _OVERRIDE = 135, 136, 0x20
_SOURCE_MAC, _TARGET_MAC = b"\1\1", b"\2\1"
_SOLICITED_NODES = socket.inet_pton(socket.AF_INET6, "ff02::1:ff00:0")[:13]


class Segment:
    def __init__(self, link: Link) -> None:
        self.link = link
        self._mac = bytes.fromhex(link.mac.replace(":", ""))
        self._arp = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._arp.bind((link.name, _ARP))
        self._icmp: socket.socket | None = None

    def close(self) -> None:
        for each in filter(None, (self._arp, self._icmp)):
            each.close()

    def probe(self, address: str) -> None:
        if ":" in address:
            target = socket.inet_pton(socket.AF_INET6, address)
            group = socket.inet_ntop(socket.AF_INET6, _SOLICITED_NODES + target[13:])
            self._discover(bytes([_SOLICIT, *bytes(7)]) + target + _SOURCE_MAC + self._mac, group)
        else:
            # From no address, so that it changes nobody's cache.
            self._ask(bytes(4), socket.inet_aton(address))

    def announce(self, address: str) -> None:
        if ":" in address:
            head = bytes([_ADVERTISE, 0, 0, 0, _OVERRIDE, 0, 0, 0])
            self._discover(head + socket.inet_pton(socket.AF_INET6, address) + _TARGET_MAC + self._mac, "ff02::1")
        else:
            self._ask(socket.inet_aton(address), socket.inet_aton(address))

    def answers(self) -> Iterator[tuple[str, str]]:
        """Yield each address that another machine has claimed since the last call, with that machine's MAC."""
        for packet in _waiting(self._arp):
            if len(packet) >= _ARP_PACKET.size and packet[8:14] != self._mac:
                yield socket.inet_ntoa(packet[14:18]), packet[8:14].hex(":")
        for packet in _waiting(self._icmp) if self._icmp else ():
            if packet[0] == _ADVERTISE and packet[24:26] == _TARGET_MAC and packet[26:32] != self._mac:
                yield socket.inet_ntop(socket.AF_INET6, packet[8:24]), packet[26:32].hex(":")

    def _ask(self, sender: bytes, target: bytes) -> None:
        packet = _ARP_PACKET.pack(1, 0x0800, 6, 4, _REQUEST, self._mac, sender, bytes(6), target)
        with contextlib.suppress(OSError):  # The link is down; the next tick tries again.
            self._arp.sendto(packet, (self.link.name, _ARP, 0, 0, b"\xff" * 6))

    def _discover(self, packet: bytes, group: str) -> None:
        with contextlib.suppress(OSError):
            if not self._icmp:
                self._icmp = socket.socket(
                    socket.AF_INET6, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.IPPROTO_ICMPV6
                )
                self._icmp.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, self.link.name.encode())
                self._icmp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
                self._icmp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_LOOP, 0)
            self._icmp.sendto(packet, (group, 0, 0, self.link.number))


def _waiting(source: socket.socket) -> Iterator[bytes]:
    with contextlib.suppress(OSError):
        for _ in range(4096):  # A flood must not hold the caller.
            yield source.recv(128)
