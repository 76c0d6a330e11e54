"""Addresses and ranges. An address is its canonical text, which shows its family.

`canonical` and `Range.parse` read text as Kubernetes does (ParseIPSloppy and ParseCIDRSloppy of k8s.io/utils/net):
leading zeros are ignored and never mean octal, an IPv4-mapped IPv6 address is the IPv4 address, and a CIDR's host
bits are cleared.
"""

import contextlib
import re
import socket
from collections.abc import Iterable
from typing import NamedTuple

VERSIONS = (4, 6)

_BITS = {4: 32, 6: 128}
_LEADING_ZEROS = re.compile(r"(?<![^.:])0+(?=[0-9a-fA-F])")
_PREFIX_LENGTH = re.compile(r"0*([0-9]{1,3})")
_IPV4_MASK = 0xFFFFFFFF


def version(address: str) -> int:
    return 6 if ":" in address else 4


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def number(address: str) -> int:
    try:
        return int.from_bytes(socket.inet_pton(_family(address), address))
    except OSError, ValueError:
        raise ValueError(f"{address!r} is not an IP address") from None


def text(value: int, ip_version: int) -> str:
    if ip_version == 4:
        return socket.inet_ntop(socket.AF_INET, value.to_bytes(4))
    return socket.inet_ntop(socket.AF_INET6, value.to_bytes(16))


def _lenient_number(address: str) -> int:
    with contextlib.suppress(ValueError):  # Nearly every address is well formed, and this is much faster.
        return number(address)
    try:
        return number(_LEADING_ZEROS.sub("", address))
    except ValueError:
        raise ValueError(f"{address!r} is not an IP address") from None


def _is_ipv4_mapped(value: int) -> bool:
    """Whether the number lies in ::ffff:0:0/96."""
    return value >> 32 == 0xFFFF


def canonical(address: str) -> str:
    value = _lenient_number(address)
    if _is_ipv4_mapped(value):
        return text(value & _IPV4_MASK, 4)
    return text(value, version(address))


def order(address: str) -> tuple[int, int]:
    return version(address), number(address)


def _prefix_length(digits: str, longest: int) -> int:
    match = _PREFIX_LENGTH.fullmatch(digits)
    if not match or int(match[1]) > longest:
        raise ValueError(f"{digits!r} is not a prefix length")
    return int(match[1])


class Range(NamedTuple):
    version: int
    first: int
    last: int

    @classmethod
    def parse(cls, cidr: str) -> Range:
        """Read a CIDR, or a single address."""
        address, slash, length = cidr.strip().partition("/")
        bits = _BITS[version(address)]
        try:
            value = _lenient_number(address)
            host_bits = bits - _prefix_length(length, bits) if slash else 0
        except ValueError:
            raise ValueError(f"{cidr!r} is not a CIDR") from None
        host_mask = (1 << host_bits) - 1
        first, last = value & ~host_mask, value | host_mask
        # The family is that of the masked address, so ::ffff:192.0.2.1/64 is the IPv6 range ::/64.
        if _is_ipv4_mapped(first):
            return cls(4, first & _IPV4_MASK, last & _IPV4_MASK)
        return cls(version(address), first, last)

    def holds(self, address: str) -> bool:
        return version(address) == self.version and self.first <= number(address) <= self.last

    def __str__(self) -> str:
        size, first = self.last - self.first + 1, text(self.first, self.version)
        if size == 1:
            return first
        if size.bit_count() == 1 and self.first % size == 0:
            return f"{first}/{(33 if self.version == 4 else 129) - size.bit_length()}"
        return f"{first}-{text(self.last, self.version)}"


def within(address: str, ranges: Iterable[Range]) -> bool:
    return any(each.holds(address) for each in ranges)


def merge_spans(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged


def merge(ranges: Iterable[Range]) -> tuple[Range, ...]:
    listed = list(ranges)
    return tuple(
        Range(each, *span) for each in VERSIONS for span in merge_spans(r[1:] for r in listed if r.version == each)
    )


def subtract(whole: Range, holes: Iterable[Range]) -> list[Range]:
    left, first = [], whole.first
    for hole in merge(holes):
        if hole.version == whole.version and hole.last >= first and hole.first <= whole.last:
            if hole.first > first:
                left.append(Range(whole.version, first, hole.first - 1))
            first = hole.last + 1
    return [*left, Range(whole.version, first, whole.last)] if first <= whole.last else left


def parse_list(cidrs: Iterable[str]) -> tuple[Range, ...]:
    return merge(Range.parse(each) for each in cidrs)
