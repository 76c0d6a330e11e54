"""Sets of ports, over all protocols."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from . import nets
from .objects import MAX_PORT, PROTOCOLS, Port

# Stands for ICMP and every other protocol in which a rule cannot name a port.
_OTHER_PROTOCOLS = "other"
_EVERY_PROTOCOL = (*PROTOCOLS, _OTHER_PROTOCOLS)


class PortSpan(NamedTuple):
    protocol: str
    first: int
    last: int


class PortSet(Struct, frozen=True, cache_hash=True):
    """Build one with `of`, which puts the spans in order and joins them, so that equal sets compare equal."""

    spans: tuple[PortSpan, ...]

    @classmethod
    def of(cls, spans: Iterable[PortSpan]) -> PortSet:
        unordered = cls(tuple(spans))
        merged = []
        for protocol in _EVERY_PROTOCOL:
            for first, last in nets.merge_spans(unordered.numbers(protocol)):
                merged.append(PortSpan(protocol, first, last))
        return cls(tuple(merged))

    def numbers(self, protocol: str) -> list[nets.Span]:
        return [(span.first, span.last) for span in self.spans if span.protocol == protocol]

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __contains__(self, port: Port) -> bool:
        protocol = port.protocol if port.protocol in PROTOCOLS else _OTHER_PROTOCOLS
        return any(first <= port.number <= last for first, last in self.numbers(protocol))

    def __or__(self, other: PortSet) -> PortSet:
        if not self or not other:
            return self or other
        return PortSet.of(self.spans + other.spans)

    def __sub__(self, other: PortSet) -> PortSet:
        remaining = []
        for span in self.spans:
            for first, last in nets.subtract_spans((span.first, span.last), other.numbers(span.protocol)):
                remaining.append(PortSpan(span.protocol, first, last))
        return PortSet(tuple(remaining))

    def __and__(self, other: PortSet) -> PortSet:
        return self - (self - other)


NO_PORTS = PortSet.of(())
ALL_PORTS = PortSet.of(PortSpan(protocol, 0, MAX_PORT) for protocol in _EVERY_PROTOCOL)
