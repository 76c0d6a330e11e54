"""Addresses and ranges. An address is its canonical text, which shows its family.

`canonical` and `Range.parse` read text as Kubernetes does (ParseIPSloppy and ParseCIDRSloppy of k8s.io/utils/net):
leading zeros are ignored and never mean octal, an IPv4-mapped IPv6 address is the IPv4 address, and a CIDR's host
bits are cleared.
"""

import contextlib
import re
import socket
from collections.abc import Collection, Iterable
from typing import NamedTuple

VERSIONS = (4, 6)

type Span = tuple[int, int]  # The first and the last of some consecutive numbers.

BITS = {4: 32, 6: 128}
_LEADING_ZEROS = re.compile(r"(?<![^.:])0+(?=[0-9a-fA-F])")
_PREFIX_LENGTH = re.compile(r"0*([0-9]{1,3})")
_IPV4_MASK = 0xFFFFFFFF
_IPV4_MAPPED_PREFIX = 0xFFFF  # The upper 96 bits of ::ffff:0:0/96.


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
    return value >> BITS[4] == _IPV4_MAPPED_PREFIX


def canonical(address: str) -> str:
    value = _lenient_number(address)
    if _is_ipv4_mapped(value):
        return text(value & _IPV4_MASK, 4)
    return text(value, version(address))


def order(address: str) -> tuple[int, int]:
    """A key for sorting."""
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
        bits = BITS[version(address)]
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

    def contains(self, address: str) -> bool:
        return version(address) == self.version and self.first <= number(address) <= self.last

    def __str__(self) -> str:
        """As nft lists it: an address, a CIDR where one fits, or else FIRST-LAST."""
        first = text(self.first, self.version)
        size = self.last - self.first + 1
        if size == 1:
            return first
        is_power_of_two = size.bit_count() == 1
        if is_power_of_two and self.first % size == 0:
            host_bits = size.bit_length() - 1
            return f"{first}/{BITS[self.version] - host_bits}"
        return f"{first}-{text(self.last, self.version)}"


def within(address: str, ranges: Iterable[Range]) -> bool:
    return any(address_range.contains(address) for address_range in ranges)


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """The same numbers, sorted, with the spans that overlap or touch joined."""
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged:
            previous_first, previous_last = merged[-1]
            if first <= previous_last + 1:
                merged[-1] = (previous_first, max(last, previous_last))
                continue
        merged.append((first, last))
    return merged


def subtract_spans(whole: Span, holes: Iterable[Span]) -> list[Span]:
    first, last = whole
    remaining = []
    for hole_first, hole_last in sorted(holes):
        if hole_last >= first and hole_first <= last:
            if hole_first > first:
                remaining.append((first, hole_first - 1))
            first = hole_last + 1
    if first <= last:
        remaining.append((first, last))
    return remaining


def _spans(ranges: Iterable[Range], ip_version: int) -> list[Span]:
    return [(first, last) for range_version, first, last in ranges if range_version == ip_version]


def merge(ranges: Iterable[Range]) -> tuple[Range, ...]:
    listed = list(ranges)
    merged = []
    for ip_version in VERSIONS:
        for first, last in merge_spans(_spans(listed, ip_version)):
            merged.append(Range(ip_version, first, last))
    return tuple(merged)


def subtract(whole: Range, holes: Iterable[Range]) -> list[Range]:
    remaining = subtract_spans((whole.first, whole.last), _spans(holes, whole.version))
    return [Range(whole.version, first, last) for first, last in remaining]


def parse_list(cidrs: Iterable[str]) -> tuple[Range, ...]:
    return merge(Range.parse(cidr) for cidr in cidrs)


def intersection(ranges: Iterable[Range], others: Collection[Range]) -> tuple[Range, ...]:
    shared = []
    for one in ranges:
        for other in others:
            first, last = max(one.first, other.first), min(one.last, other.last)
            if one.version == other.version and first <= last:
                shared.append(Range(one.version, first, last))
    return merge(shared)
