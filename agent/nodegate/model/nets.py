"""Addresses and ranges. An address is its canonical text, which shows its family."""

import ipaddress
import socket
from collections.abc import Iterable
from typing import NamedTuple

VERSIONS = (4, 6)


def version(address: str) -> int:
    return 6 if ":" in address else 4


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def number(address: str) -> int:
    try:
        return int.from_bytes(socket.inet_pton(_family(address), address))
    except (OSError, ValueError):
        raise ValueError(f"{address!r} is not an IP address") from None


def text(value: int, ip_version: int) -> str:
    if ip_version == 4:
        return socket.inet_ntop(socket.AF_INET, value.to_bytes(4))
    return socket.inet_ntop(socket.AF_INET6, value.to_bytes(16))


def canonical(address: str) -> str:
    return text(number(address), version(address))


def order(address: str) -> tuple[int, int]:
    return version(address), number(address)


class Range(NamedTuple):
    version: int
    first: int
    last: int

    @classmethod
    def parse(cls, cidr: str) -> "Range":
        """Read a CIDR, whose host bits may be set."""
        try:
            network = ipaddress.ip_network(cidr.strip(), strict=False)
        except ValueError:
            raise ValueError(f"{cidr!r} is not a CIDR") from None
        return cls(network.version, int(network[0]), int(network[-1]))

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
