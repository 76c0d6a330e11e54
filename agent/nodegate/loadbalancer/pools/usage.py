"""Which addresses a pool can give out, and how many of them are in use. It does no I/O."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.cluster import Cluster
from nodegate.model.pools import BuggyIPs, Pool

from .catalog import Catalog

_BUGGY_LAST_BYTES = (0, 255)
_MOST_COUNTED = 2**53 - 1  # An IPv6 pool can have more, but readers of JSON would round the number.


class Usage(NamedTuple):
    used: int
    free: int


def total(by_version: dict[int, Usage]) -> Usage:
    usages = by_version.values()
    return Usage(sum(usage.used for usage in usages), min(sum(usage.free for usage in usages), _MOST_COUNTED))


def is_buggy(address: str) -> bool:
    return nets.version(address) == 4 and nets.number(address) & 0xFF in _BUGGY_LAST_BYTES


def unasked_addresses(pool: Pool, version: int) -> Iterator[str]:
    """Those that a Service may get without naming them, from the lowest up."""
    for span in pool.ranges:
        if span.version == version:
            avoids_buggy = _avoids_buggy(pool, span)
            for number in range(span.first, span.last + 1):
                if not (avoids_buggy and number & 0xFF in _BUGGY_LAST_BYTES):
                    yield nets.text(number, version)


def measure(catalog: Catalog, cluster: Cluster) -> dict[str, dict[int, Usage]]:
    """By the pool's name, and then by each IP version that it has."""
    if not catalog.by_name:
        return {}
    in_statuses = {address for service in cluster.services.values() for address in service.ingress}
    in_specs = {address for service in cluster.services.values() for address in service.spec_addresses}
    used: Counter[tuple[str, int]] = Counter()
    unavailable: Counter[tuple[str, int]] = Counter()
    for address in in_statuses | in_specs | cluster.node_addresses.keys():
        if pool := catalog.containing(address):
            span = next(span for span in pool.ranges if span.contains(address))
            used[pool.key, span.version] += address in in_statuses and address not in cluster.node_addresses
            unavailable[pool.key, span.version] += not (_avoids_buggy(pool, span) and is_buggy(address))
    usages: dict[str, dict[int, Usage]] = {}
    for name, pool in catalog.by_name.items():
        usages[name] = {}
        for version in sorted({span.version for span in pool.ranges}):
            size = sum(_size(pool, span) for span in pool.ranges if span.version == version)
            usages[name][version] = Usage(used[name, version], min(size - unavailable[name, version], _MOST_COUNTED))
    return usages


def _avoids_buggy(pool: Pool, span: nets.Range) -> bool:
    if pool.buggy_ips is BuggyIPs.ON_REQUEST:
        return span.version == 4 and span.first != span.last
    return span.version == 4 and pool.buggy_ips is BuggyIPs.NEVER


def _size(pool: Pool, span: nets.Range) -> int:
    size = span.last - span.first + 1
    if _avoids_buggy(pool, span):
        for last_byte in _BUGGY_LAST_BYTES:
            first_buggy = span.first + (last_byte - span.first) % 256
            size -= len(range(first_buggy, span.last + 1, 256))
    return size
