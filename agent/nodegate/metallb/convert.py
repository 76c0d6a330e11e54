"""The conversion, from the objects found to AddressPools."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable

from nodegate.model import nets

from . import consequences, inventory, reading, selectors
from .announcing import PoolAnnouncer, Surroundings
from .findings import Findings, Level
from .objects import (
    BGP_ADVERTISEMENT,
    L2_ADVERTISEMENT,
    POOL,
    AddressPool,
    Advertisement,
    ClusterFacts,
    Document,
    Pool,
)

# The limits of AddressPool's schema.
_MAX_RANGES = 1024
_MAX_LIST_LENGTH = 64


def convert(
    documents: list[Document], facts: ClusterFacts, findings: Findings, namespace: str | None = None
) -> list[AddressPool]:
    """The pools come sorted by name. `namespace` is MetalLB's own, if the operator has named it."""
    in_force = inventory.in_force(documents, namespace, findings)
    pools = _read_all(in_force, (POOL,), reading.read_pool, findings)
    advertisements = _read_all(in_force, (L2_ADVERTISEMENT, BGP_ADVERTISEMENT), reading.read_advertisement, findings)
    _report_missing_pools(advertisements, pools, findings)

    peers = frozenset(document.name for document in in_force if document.kind == inventory.PEER)
    aliases = dict(inventory.community_aliases(in_force))
    surroundings = Surroundings(facts.nodes, peers if facts.has_every_peer else None, aliases)
    converted = []
    for pool in _without_overlaps(pools, findings):
        result = AddressPool(pool, PoolAnnouncer(pool, surroundings, findings).announce(advertisements))
        if excess := _beyond_the_schema(result):
            findings.add(Level.ERROR, pool.document, f"left out, since an AddressPool holds at most {excess}")
        else:
            converted.append(result)

    if not converted:
        findings.add(Level.ERROR, "", "no usable IPAddressPool was found")
    if converted or facts.load_balancers:
        consequences.report(converted, facts, findings)
    return converted


def _read_all[Result](
    documents: list[Document], kinds: Iterable[str], read: Callable[[Document, Findings], Result], findings: Findings
) -> list[Result]:
    results = []
    for document in documents:
        if document.kind in kinds:
            try:
                results.append(read(document, findings))
            except ValueError as error:
                findings.add(Level.ERROR, document, f"left out: {error}")
    return results


def _report_missing_pools(advertisements: list[Advertisement], pools: list[Pool], findings: Findings) -> None:
    pool_names = {pool.name for pool in pools}
    for advertisement in advertisements:
        for name in set(advertisement.pool_names) - pool_names:
            findings.add(Level.DIFFERS, advertisement.document, f"it names the pool {name}, which is missing or faulty")
        pool_selectors = advertisement.pool_selectors
        if pool_selectors and not any(selectors.matches(pool_selectors, pool.labels) for pool in pools):
            findings.add(Level.DIFFERS, advertisement.document, "its ipAddressPoolSelectors match no pool")


def _without_overlaps(pools: list[Pool], findings: Findings) -> list[Pool]:
    """Neither pool keeps a shared address: the one that got it might be announced more widely than the other."""
    contested: dict[str, list[nets.Range]] = {pool.name: [] for pool in pools}
    for pool, other in itertools.permutations(pools, 2):
        if any(nets.subtract(own, other.ranges) != [own] for own in pool.ranges):
            contested[pool.name] += other.ranges
            text = (
                f"it overlaps the pool {other.name}, which MetalLB refuses. The shared addresses are left out of both"
            )
            findings.add(Level.ERROR, pool.document, text)
    remaining = []
    for pool in pools:
        if ranges := tuple(part for own in pool.ranges for part in nets.subtract(own, contested[pool.name])):
            remaining.append(dataclasses.replace(pool, ranges=ranges))
    return remaining


def _beyond_the_schema(result: AddressPool) -> str | None:
    pool, announcement = result
    if len(pool.ranges) > _MAX_RANGES:
        return f"{_MAX_RANGES} ranges"
    if len(announcement.interfaces) > _MAX_LIST_LENGTH:
        return f"{_MAX_LIST_LENGTH} interfaces"
    for listed in (announcement.nodes, pool.namespace_selectors, pool.service_selectors):
        if len(listed) > _MAX_LIST_LENGTH or any(len(selector.requirements) > _MAX_LIST_LENGTH for selector in listed):
            return f"{_MAX_LIST_LENGTH} selectors in a list, with as many requirements each"
    return None
