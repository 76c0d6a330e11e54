"""The packet that makes another node's kernel stop answering for an address. `responder` has the rules that read it.

It is an IP packet to the address itself, so that nft can name its fields. It is broadcast, so that a network that drops
the heartbeats of a live holder drops its evictions too, and a *tag* says which interface of which cluster must obey.
"""

import hashlib
import socket
import struct

IP_PROTOCOL = 253  # RFC 3692 sets it aside for private use.

# Version, length, hop limit, protocol, checksum, destination; then the tag. The source is unspecified.
_IPV4 = struct.Struct("!BxH4xBBH4x4s8s")
# Version, length, protocol, hop limit, destination; then the tag, and the address again.
_IPV6 = struct.Struct("!B3xHBB16x16s8s16s")
_HOP_LIMIT = 1
_TAG_BYTES = 8
_IPV4_FIRST_BYTE, _IPV6_FIRST_BYTE = 0x45, 0x60
_IPV4_HEADER_BYTES, _IPV6_HEADER_BYTES = 20, 40

# In nft's terms: bits from the start of the IP header, and a length.
TAG_FIELD = {4: "@nh,160,64", 6: "@nh,320,64"}
# The second copy of an IPv6 address lies where a neighbour solicitation has its target.
TARGET_FIELD = "@nh,384,128"


def tag(cluster_tag: bytes, mac: str) -> bytes:
    return hashlib.blake2b(cluster_tag + mac.encode(), digest_size=_TAG_BYTES).digest()


def packet(address: str, target_tag: bytes) -> bytes:
    if ":" in address:
        packed, length = socket.inet_pton(socket.AF_INET6, address), _IPV6.size - _IPV6_HEADER_BYTES
        return _IPV6.pack(_IPV6_FIRST_BYTE, length, IP_PROTOCOL, _HOP_LIMIT, packed, target_tag, packed)

    def with_checksum(checksum: int) -> bytes:
        packed = socket.inet_aton(address)
        return _IPV4.pack(_IPV4_FIRST_BYTE, _IPV4.size, _HOP_LIMIT, IP_PROTOCOL, checksum, packed, target_tag)

    # A Linux bridge on the way checks it. The header's 16-bit words must add up to a multiple of 0xFFFF.
    return with_checksum(-int.from_bytes(with_checksum(0)[:_IPV4_HEADER_BYTES]) % 0xFFFF)
