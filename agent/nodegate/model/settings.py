"""The agent's settings, as the planners need them."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from . import nets


class Pool(NamedTuple):
    name: str
    ranges: tuple[nets.Range, ...]
    routed: bool = False


def parse_pools(options: tuple[str, ...], routed: tuple[str, ...]) -> tuple[Pool, ...]:
    """Read NAME=RANGE options. A name given twice, or ranges joined by commas, make one pool."""
    ranges_by_name: dict[str, list[nets.Range]] = {}
    for option in options:
        name, _, ranges = option.partition("=")
        if not name or not ranges:
            raise ValueError(f"{option!r} is not NAME=CIDR or NAME=FIRST-LAST")
        ranges_by_name.setdefault(name, []).extend(_parse_range(text) for text in ranges.split(","))
    if unknown := set(routed) - ranges_by_name.keys():
        raise ValueError(f"no pool is named {min(unknown)!r}")
    pools = tuple(Pool(name, nets.merge(ranges), name in routed) for name, ranges in ranges_by_name.items())
    _refuse_overlap(pools)
    return pools


def _refuse_overlap(pools: tuple[Pool, ...]) -> None:
    ordered = sorted((address_range, pool.name) for pool in pools for address_range in pool.ranges)
    for (lower, lower_pool), (upper, upper_pool) in itertools.pairwise(ordered):
        if lower.version == upper.version and upper.first <= lower.last:
            raise ValueError(f"the pools {lower_pool} and {upper_pool} overlap")


def _parse_range(text: str) -> nets.Range:
    first, dash, last = (part.strip() for part in text.partition("-"))
    if not dash:
        return nets.Range.parse(text)
    if nets.version(first) != nets.version(last) or nets.number(first) > nets.number(last):
        raise ValueError(f"{text!r} does not run upwards within one family")
    return nets.Range(nets.version(first), nets.number(first), nets.number(last))


@dataclass(frozen=True)
class Settings:
    node: str
    load_balancer: bool = True
    policy: bool = True
    reject: bool = False
    audit: bool = False
    fast_path: bool = False
    own_class_only: bool = False
    proxy_mode: bool = False
    node_addresses: tuple[nets.Range, ...] | None = None
    servicelb_namespace: str = "kube-system"
    pools: tuple[Pool, ...] = ()
    default_pool: str = ""
    peer_wait: float = 1.0  # Seconds that ADD waits for other nodes to confirm a new pod.

    def pool_of(self, address: str) -> Pool | None:
        return next((pool for pool in self.pools if nets.within(address, pool.ranges)), None)
