"""Address pools. An AddressPool object and an --address-pool flag make the same kind of value."""

import enum
import itertools
from typing import NamedTuple

from . import nets
from .assignment import Announcement, Mode
from .label_selector import Selector
from .objects import Condition, Object

# No host can be reached at these: "this network", loopback, multicast and broadcast, and IPv6's own link-local ones.
_NOT_UNICAST = nets.parse_list(
    ("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32", "::/127", "fe80::/10", "ff00::/8")
)


class BuggyIPs(enum.Enum):
    """When a pool gives out an IPv4 address that ends in .0 or .255, which some equipment takes for a network's own."""

    GIVEN = enum.auto()
    ON_REQUEST = enum.auto()  # To a Service that names it, or where the pool lists it singly.
    NEVER = enum.auto()


class PoolStatus(NamedTuple):
    used: int
    free: int
    free_ipv4: int
    ready: Condition
    generation: int  # Of the spec that it describes.


class Pool(Object, frozen=True, gc=False, kw_only=True):
    ranges: tuple[nets.Range, ...]
    announcement: Announcement = Announcement()
    auto_assign: bool = True
    buggy_ips: BuggyIPs = BuggyIPs.GIVEN
    priority: int | None = None
    namespace_selectors: tuple[Selector, ...] = ()
    service_selectors: tuple[Selector, ...] = ()
    bad_ranges: tuple[str, ...] = ()  # What is wrong with each entry that is left out of `ranges`.
    problem: str = ""  # Why no Service may draw from it at all.
    # A pool from a flag has none of these.
    created: str = ""
    generation: int = 0
    status: PoolStatus | None = None


# It stands in for the cluster's AddressPools while the agent may not read them. No object can have its name.
UNREADABLE = Pool(key="*", ranges=(), auto_assign=False, problem="the agent may not read the cluster's AddressPools")


def parse_flags(options: tuple[str, ...], routed: tuple[str, ...], default: str | None) -> tuple[Pool, ...]:
    """Read NAME=RANGE options. A name given twice, or ranges joined by commas, make one pool."""
    ranges_by_name: dict[str, list[nets.Range]] = {}
    for option in options:
        name, _, ranges = option.partition("=")
        if not name or not ranges:
            raise ValueError(f"{option!r} is not NAME=CIDR or NAME=FIRST-LAST")
        ranges_by_name.setdefault(name, []).extend(parse_range(text) for text in ranges.split(","))
    if unknown := set(routed) - ranges_by_name.keys():
        raise ValueError(f"no pool is named {min(unknown)!r}")
    if default is not None and default not in ranges_by_name:
        raise ValueError("--default-pool names no --address-pool")
    pools = tuple(
        Pool(
            key=name,
            ranges=nets.merge(ranges),
            announcement=Announcement(modes=(Mode.ROUTED if name in routed else Mode.LAYER2,)),
            auto_assign=name == default,
            buggy_ips=BuggyIPs.ON_REQUEST,
        )
        for name, ranges in ranges_by_name.items()
    )
    for one, other in itertools.combinations(pools, 2):
        if nets.intersection(one.ranges, other.ranges):
            raise ValueError(f"the pools {one.key} and {other.key} overlap")
    return pools


def parse_range(text: str) -> nets.Range:
    """Read a CIDR, FIRST-LAST or one address."""
    first, dash, last = (part.strip() for part in text.partition("-"))
    if dash:
        first, last = nets.canonical(first), nets.canonical(last)
        if nets.version(first) != nets.version(last) or nets.number(first) > nets.number(last):
            raise ValueError(f"{text!r} does not run upwards within one family")
        parsed = nets.Range(nets.version(first), nets.number(first), nets.number(last))
    else:
        parsed = nets.Range.parse(text)
    if unusable := nets.intersection([parsed], _NOT_UNICAST):
        raise ValueError(f"{text!r} covers {unusable[0]}, at which no Service can be reached")
    return parsed
