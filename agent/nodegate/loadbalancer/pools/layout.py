"""Settles which pool has each address. It does no I/O.

Where two pools overlap, the older one has the shared addresses. A flag's pool is older than any object.
"""

import bisect
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from nodegate.loadbalancer.reasons import PoolReason
from nodegate.model import nets
from nodegate.model.pools import Pool


class Fault(NamedTuple):
    reason: PoolReason
    message: str


class _Stretch(NamedTuple):
    addresses: nets.Range
    pool: str | None  # None for a node's pod CIDR.


class Layout:
    def __init__(self, flags: Iterable[Pool], objects: Iterable[Pool], pod_ranges: Iterable[nets.Range]) -> None:
        self.faults: dict[str, Fault] = {}  # By the name of an AddressPool object.
        pools = {pool.key: pool for pool in flags}
        # Sorted, and no two overlap.
        self._stretches = sorted(_Stretch(span, pool.key) for pool in pools.values() for span in pool.ranges)
        for span in nets.merge(pod_ranges):
            self._claim(span, None)
        for pool in sorted(objects, key=lambda pool: (pool.created, pool.key)):
            if pool.key in pools:
                message = "an --address-pool flag has the same name, so this object is not used"
                self.faults[pool.key] = Fault(PoolReason.OVERLAP, message)
                continue
            if fault := self._fault_of(pool):
                self.faults[pool.key] = fault
            own = tuple(part for span in pool.ranges for part in self._claim(span, pool.key))
            pools[pool.key] = msgspec.structs.replace(pool, ranges=own)
        # In the order in which they are tried. Each has only the ranges that are its own.
        self.by_name = {pool.key: pool for pool in sorted(pools.values(), key=_preference)}

    def containing(self, address: str) -> Pool | None:
        if not self.by_name:
            return None
        number = nets.number(address)
        for stretch in self._overlapping(nets.Range(nets.version(address), number, number)):
            return self.by_name[stretch.pool] if stretch.pool else None
        return None

    def _overlapping(self, span: nets.Range) -> list[_Stretch]:
        def last_of(stretch: _Stretch) -> tuple[int, int]:
            return stretch.addresses.version, stretch.addresses.last

        def first_of(stretch: _Stretch) -> tuple[int, int]:
            return stretch.addresses.version, stretch.addresses.first

        start = bisect.bisect_left(self._stretches, (span.version, span.first), key=last_of)
        end = bisect.bisect_right(self._stretches, (span.version, span.last), key=first_of)
        return self._stretches[start:end]

    def _claim(self, span: nets.Range, pool: str | None) -> list[nets.Range]:
        """Return the parts that nothing else had."""
        parts = nets.subtract(span, (stretch.addresses for stretch in self._overlapping(span)))
        for part in parts:
            bisect.insort(self._stretches, _Stretch(part, pool))
        return parts

    def _fault_of(self, pool: Pool) -> Fault | None:
        if pool.problem:
            return Fault(PoolReason.INVALID_SELECTOR, f"no Service may draw from it: {pool.problem}")
        if pool.bad_ranges:
            return Fault(PoolReason.INVALID_RANGE, f"{'; '.join(pool.bad_ranges)}; it is left out")
        for span in pool.ranges:
            for other in self._overlapping(span):
                (shared,) = nets.intersection([span], [other.addresses])
                why = f"the older pool {other.pool} has it" if other.pool else "a node's pods have it"
                return Fault(PoolReason.OVERLAP, f"{shared} is left out, because {why}")
        return None


def _preference(pool: Pool) -> tuple[bool, int, bool, str]:
    is_for_anyone = not pool.namespace_selectors and not pool.service_selectors
    return pool.priority is None, pool.priority or 0, is_for_anyone, pool.key
