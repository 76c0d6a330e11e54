"""ARP and IPv6 neighbour discovery on one interface: asks who has an address, and announces that this node has it."""

import contextlib
import socket
import struct
from collections.abc import Iterator

from nodegate_dataplane.netlink.links import Link

from .packet_headers import ARP, ARP_PREFIX

# linux/if_ether.h and linux/if_arp.h
ETH_P_ARP = 0x0806
ARPOP_REQUEST = 1
# netinet/icmp6.h
ND_NEIGHBOR_SOLICIT, ND_NEIGHBOR_ADVERT = 135, 136
ND_OPT_SOURCE_LINKADDR, ND_OPT_TARGET_LINKADDR = 1, 2

# RFC 4861: ICMPv6 type, flags, target address, and one option: its type, its length and a MAC.
# The kernel fills in the checksum.
_DISCOVERY = struct.Struct("!B3xB3x16sBB6s")
_OVERRIDE_FLAG = 0x20
_MAC_OPTION_LENGTH = 1  # In units of 8 bytes.
_DISCOVERY_HOP_LIMIT = 255  # Receivers ignore any other.
_ALL_NODES = "ff02::1"
_SOLICITED_NODE_PREFIX = socket.inet_pton(socket.AF_INET6, "ff02::1:ff00:0")[:13]

_BROADCAST_MAC = b"\xff" * 6
_UNKNOWN_MAC = bytes(6)
_MOST_PACKETS_PER_READ = 4096  # A flood must not keep the caller from its other work.
_READ_BYTES = 128


class Segment:
    """The layer-2 network behind one interface. A failed send is ignored: callers repeat theirs."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._mac = bytes.fromhex(link.mac.replace(":", ""))
        self._arp = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._arp.bind((link.name, ETH_P_ARP))
        self._icmpv6: socket.socket | None = None  # Opened on first use, since the host may have no IPv6.

    def close(self) -> None:
        self._arp.close()
        if self._icmpv6:
            self._icmpv6.close()

    def probe(self, address: str) -> None:
        """Ask who has an address. `answers` will tell."""
        if ":" in address:
            target = socket.inet_pton(socket.AF_INET6, address)
            group = _SOLICITED_NODE_PREFIX + target[len(_SOLICITED_NODE_PREFIX) :]
            packet = _DISCOVERY.pack(
                ND_NEIGHBOR_SOLICIT, 0, target, ND_OPT_SOURCE_LINKADDR, _MAC_OPTION_LENGTH, self._mac
            )
            self._send_discovery(packet, socket.inet_ntop(socket.AF_INET6, group))
        else:
            # From no address, so that it changes nobody's cache.
            self._send_arp_request(sender="0.0.0.0", target=address)

    def announce(self, address: str) -> None:
        """Make the neighbours send an address's packets to this interface."""
        if ":" in address:
            target = socket.inet_pton(socket.AF_INET6, address)
            packet = _DISCOVERY.pack(
                ND_NEIGHBOR_ADVERT, _OVERRIDE_FLAG, target, ND_OPT_TARGET_LINKADDR, _MAC_OPTION_LENGTH, self._mac
            )
            self._send_discovery(packet, _ALL_NODES)
        else:
            self._send_arp_request(sender=address, target=address)  # Gratuitous ARP.

    def answers(self) -> Iterator[tuple[str, str]]:
        """Yield each address that another machine has claimed since the last call, with that machine's MAC."""
        for packet in _waiting(self._arp, shortest=ARP.size):
            _prefix, _operation, mac, sender, _target_mac, _target = ARP.unpack_from(packet)
            if mac != self._mac:
                yield socket.inet_ntoa(sender), mac.hex(":")
        if not self._icmpv6:
            return
        for packet in _waiting(self._icmpv6, shortest=_DISCOVERY.size):
            icmp_type, _flags, target, option, option_length, mac = _DISCOVERY.unpack_from(packet)
            names_a_mac = option == ND_OPT_TARGET_LINKADDR and option_length == _MAC_OPTION_LENGTH
            if icmp_type == ND_NEIGHBOR_ADVERT and names_a_mac and mac != self._mac:
                yield socket.inet_ntop(socket.AF_INET6, target), mac.hex(":")

    def _send_arp_request(self, sender: str, target: str) -> None:
        packet = ARP.pack(
            ARP_PREFIX, ARPOP_REQUEST, self._mac, socket.inet_aton(sender), _UNKNOWN_MAC, socket.inet_aton(target)
        )
        with contextlib.suppress(OSError):  # The interface is down.
            self._arp.sendto(packet, (self.link.name, ETH_P_ARP, 0, 0, _BROADCAST_MAC))

    def _send_discovery(self, packet: bytes, group: str) -> None:
        with contextlib.suppress(OSError):  # The interface is down, or has no IPv6.
            if not self._icmpv6:
                self._icmpv6 = socket.socket(
                    socket.AF_INET6, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.IPPROTO_ICMPV6
                )
                self._icmpv6.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, self.link.name.encode())
                self._icmpv6.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, _DISCOVERY_HOP_LIMIT)
                self._icmpv6.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_LOOP, 0)
            self._icmpv6.sendto(packet, (group, 0, 0, self.link.number))


def _waiting(source: socket.socket, shortest: int) -> Iterator[bytes]:
    with contextlib.suppress(OSError):  # There are no more, or the interface is down.
        for _ in range(_MOST_PACKETS_PER_READ):
            packet = source.recv(_READ_BYTES)
            if len(packet) >= shortest:
                yield packet
