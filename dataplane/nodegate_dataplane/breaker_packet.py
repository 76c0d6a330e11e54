"""The datagram that trips a breaker (see `netlink.breakers`), and the rule that lets no other datagram near one."""

import struct

UDP_PORT = 9782

_VXLAN_HEADER = struct.Struct("!B3xI")  # Flags, and the network's ID above a reserved byte.
_VXLAN_HAS_ID = 0x08
_BRIDGE_GROUP_MAC = bytes.fromhex("0180c2000000")
_LOCAL_UNICAST_MAC_PREFIX = b"\x02"
_SECRET_BYTES = 5
# An 802.3 length, the LLC header of spanning tree, and the shortest BPDU: a topology change.
_BPDU = bytes.fromhex("0007 424203 00000080")


def datagram(vxlan_id: int, secret: bytes) -> bytes:
    return _VXLAN_HEADER.pack(_VXLAN_HAS_ID, vxlan_id << 8) + _both_macs(secret) + _BPDU


def drop_strangers_rule(secret: bytes) -> str:
    """For the input hook."""
    return f"udp dport {UDP_PORT} @th,128,96 != {hex(int.from_bytes(_both_macs(secret)))} drop"


def _both_macs(secret: bytes) -> bytes:
    """The inner frame's destination and source."""
    return _BRIDGE_GROUP_MAC + _LOCAL_UNICAST_MAC_PREFIX + secret[:_SECRET_BYTES]
