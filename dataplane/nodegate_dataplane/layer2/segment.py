"""The packets that the agent itself sends and hears on one interface: ARP, IPv6 neighbour discovery, and its own."""

import contextlib
import socket
import struct
from collections.abc import Container, Iterator
from typing import Any

from nodegate_dataplane.netlink import SO_RCVBUFFORCE
from nodegate_dataplane.netlink.links import Link
from nodegate_dataplane.packet_headers import ARP, ARP_PREFIX

from . import eviction

# linux/if_ether.h and linux/if_arp.h
ETH_P_IP, ETH_P_ARP, ETH_P_IPV6 = 0x0800, 0x0806, 0x86DD
ETH_P_802_EX1 = 0x88B5  # IEEE sets it aside for private use. Heartbeats have it, so no IP firewall stops them.
ARPOP_REQUEST, ARPOP_REPLY = 1, 2
# netinet/icmp6.h
ND_NEIGHBOR_SOLICIT, ND_NEIGHBOR_ADVERT = 135, 136
ND_OPT_SOURCE_LINKADDR, ND_OPT_TARGET_LINKADDR = 1, 2

# RFC 4861: ICMPv6 type, flags, target address, and one option: its type, its length and a MAC.
# The kernel fills in the checksum.
_DISCOVERY = struct.Struct("!B3xB3x16sBB6s")
_SOLICITED_FLAG, _OVERRIDE_FLAG = 0x40, 0x20
_MAC_OPTION_LENGTH = 1  # In units of 8 bytes.
_DISCOVERY_HOP_LIMIT = 255  # Receivers ignore any other.
_ALL_NODES = "ff02::1"
_SOLICITED_NODE_PREFIX = socket.inet_pton(socket.AF_INET6, "ff02::1:ff00:0")[:13]

_HEARTBEAT_LENGTH = struct.Struct("!H")  # Ethernet pads a short frame, so a heartbeat starts with its own length.
_BROADCAST_MAC = b"\xff" * 6
_UNKNOWN_MAC = bytes(6)
_MOST_PACKETS_PER_READ = 4096  # A flood must not keep the caller from its other work.
_READ_BYTES = 1500
_RECEIVE_BUFFER_BYTES = 2 << 20  # A failover brings several packets for each address at once.


class Segment:
    """The layer-2 network behind one interface. A failed send is ignored: callers repeat theirs."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._mac = bytes.fromhex(link.mac.replace(":", ""))
        self._arp = self._packet_socket(ETH_P_ARP)
        self._heartbeats = self._packet_socket(ETH_P_802_EX1)
        self._icmpv6: socket.socket | None = None  # Opened on first use, since the host may have no IPv6.

    def close(self) -> None:
        self._arp.close()
        self._heartbeats.close()
        if self._icmpv6:
            self._icmpv6.close()

    def probe(self, address: str) -> None:
        """Ask who has an address. `read_claims` will tell."""
        if ":" in address:
            target = socket.inet_pton(socket.AF_INET6, address)
            group = _SOLICITED_NODE_PREFIX + target[len(_SOLICITED_NODE_PREFIX) :]
            packet = _DISCOVERY.pack(
                ND_NEIGHBOR_SOLICIT, 0, target, ND_OPT_SOURCE_LINKADDR, _MAC_OPTION_LENGTH, self._mac
            )
            self._send_discovery(packet, socket.inet_ntop(socket.AF_INET6, group))
        else:
            # From no address, so that it changes nobody's cache.
            self._send_arp(ARPOP_REQUEST, sender="0.0.0.0", target=address)

    def announce(self, address: str) -> None:
        """Make the neighbours send an address's packets to this interface."""
        if ":" in address:
            self._advertise(address, _OVERRIDE_FLAG, _ALL_NODES)
        else:
            self._send_arp(ARPOP_REQUEST, sender=address, target=address)  # Gratuitous ARP.

    def evict(self, address: str, holder_mac: str, cluster_tag: bytes) -> None:
        ether_type = ETH_P_IPV6 if ":" in address else ETH_P_IP
        self._send_frame(ether_type, _BROADCAST_MAC, eviction.packet(address, eviction.tag(cluster_tag, holder_mac)))

    def send_heartbeat(self, payload: bytes) -> None:
        self._send_frame(ETH_P_802_EX1, _BROADCAST_MAC, _HEARTBEAT_LENGTH.pack(len(payload)) + payload)

    def read_heartbeats(self) -> Iterator[tuple[str, bytes]]:
        """Yield the sender's MAC and the payload of each heartbeat that has come since the last call."""
        for frame, mac in _waiting_frames(self._heartbeats, shortest=_HEARTBEAT_LENGTH.size):
            (length,) = _HEARTBEAT_LENGTH.unpack_from(frame)
            yield mac.hex(":"), frame[_HEARTBEAT_LENGTH.size : _HEARTBEAT_LENGTH.size + length]

    def read_claims(self, held: Container[str]) -> Iterator[tuple[str, str]]:
        """Yield each address that another machine has claimed since the last call, with that machine's MAC.

        Questions about the `held` addresses are answered on the way, in case the kernel has not done so.
        """
        for packet, _source in _waiting_frames(self._arp, shortest=ARP.size):
            _prefix, operation, mac, packed_sender, _target_mac, packed_target = ARP.unpack_from(packet)
            sender, target = socket.inet_ntoa(packed_sender), socket.inet_ntoa(packed_target)
            if operation == ARPOP_REQUEST and target in held and sender != target:
                self._send_arp(ARPOP_REPLY, sender=target, target=sender, to_mac=mac)
            yield sender, mac.hex(":")
        if not self._icmpv6:
            return
        for packet, (source, *_) in _waiting(self._icmpv6, shortest=_DISCOVERY.size):
            icmp_type, _flags, packed_target, option, option_length, mac = _DISCOVERY.unpack_from(packet)
            target = socket.inet_ntop(socket.AF_INET6, packed_target)
            names_a_mac = option == ND_OPT_TARGET_LINKADDR and option_length == _MAC_OPTION_LENGTH
            if icmp_type == ND_NEIGHBOR_ADVERT and names_a_mac:
                yield target, mac.hex(":")
            elif icmp_type == ND_NEIGHBOR_SOLICIT and target in held:
                self._advertise(target, _SOLICITED_FLAG | _OVERRIDE_FLAG, source)

    def _packet_socket(self, ether_type: int) -> socket.socket:
        opened = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        opened.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, _RECEIVE_BUFFER_BYTES)
        opened.bind((self._link.name, ether_type))
        return opened

    def _send_arp(self, operation: int, sender: str, target: str, to_mac: bytes | None = None) -> None:
        packed_sender, packed_target = socket.inet_aton(sender), socket.inet_aton(target)
        packet = ARP.pack(ARP_PREFIX, operation, self._mac, packed_sender, to_mac or _UNKNOWN_MAC, packed_target)
        self._send_frame(ETH_P_ARP, to_mac or _BROADCAST_MAC, packet)

    def _send_frame(self, ether_type: int, to_mac: bytes, payload: bytes) -> None:
        with contextlib.suppress(OSError):  # The interface is down.
            self._arp.sendto(payload, (self._link.name, ether_type, 0, 0, to_mac))

    def _advertise(self, address: str, flags: int, destination: str) -> None:
        target = socket.inet_pton(socket.AF_INET6, address)
        packet = _DISCOVERY.pack(
            ND_NEIGHBOR_ADVERT, flags, target, ND_OPT_TARGET_LINKADDR, _MAC_OPTION_LENGTH, self._mac
        )
        self._send_discovery(packet, destination)

    def _send_discovery(self, packet: bytes, destination: str) -> None:
        with contextlib.suppress(OSError):  # The interface is down, or has no IPv6.
            if not self._icmpv6:
                self._icmpv6 = self._discovery_socket()
            self._icmpv6.sendto(packet, (destination, 0, 0, self._link.number))

    def _discovery_socket(self) -> socket.socket:
        opened = socket.socket(socket.AF_INET6, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.IPPROTO_ICMPV6)
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, self._link.name.encode())
        opened.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, _RECEIVE_BUFFER_BYTES)
        opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, _DISCOVERY_HOP_LIMIT)
        opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, _DISCOVERY_HOP_LIMIT)
        opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_LOOP, 0)
        return opened


def _waiting_frames(source: socket.socket, shortest: int) -> Iterator[tuple[bytes, bytes]]:
    """Yield each payload with its sender's MAC. The kernel marks a frame of another VLAN as another host's."""
    for payload, (_interface, _ether_type, packet_type, _hardware_type, mac) in _waiting(source, shortest):
        if packet_type != socket.PACKET_OTHERHOST:
            yield payload, mac


def _waiting(source: socket.socket, shortest: int) -> Iterator[tuple[bytes, Any]]:
    with contextlib.suppress(OSError):  # There are no more, or the interface is down.
        for _ in range(_MOST_PACKETS_PER_READ):
            packet, sender = source.recvfrom(_READ_BYTES)
            if len(packet) >= shortest:
                yield packet, sender
