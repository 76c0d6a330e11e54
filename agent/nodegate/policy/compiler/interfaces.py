"""Rules at a pod's own interface: it sends only from its own addresses, and from the ranges that it routes for.

A routed pod is checked here, in the inet table. The inet hooks cannot see an interface on a bridge, so `bridge` checks
bridged pods in a table of that family, with the same sets and rules and some more.
Each hook exists only while a pod needs it.
"""

from collections.abc import Iterable, Iterator
from functools import cache

from nodegate.model import nets
from nodegate.model.nets import VERSIONS
from nodegate.model.objects import Attachment
from nodegate.model.policy import Direction
from nodegate.rules.sets import ADDRESS
from nodegate_dataplane.nft.ruleset import Chain, Element, Hook, Part, Set

from . import forwarding_sets
from .forwarding_sets import FAMILIES
from .views import SENDER, Fields

DISCOVERY = (
    "icmpv6 type { mld-listener-query, mld-listener-report, mld-listener-done, nd-router-solicit, "
    "nd-neighbor-solicit, nd-neighbor-advert, mld2-listener-report }"
)
# Sources that name no pod, so the IP hooks could not tell whose packet it is.
_ANONYMOUS_IPV6_SOURCES = ("ip6 saddr ::", "ip6 saddr fe80::/10")
_ANONYMOUS_SOURCES = ("ip saddr 0.0.0.0", *_ANONYMOUS_IPV6_SOURCES)
# Before defragmentation, at -400, so that a forged fragment joins no other pod's datagram.
_PRIORITY = -450

POD_INTERFACES = {family: Set("pod_interfaces", ("ifname",), family=family) for family in FAMILIES}
ISOLATED_INTERFACES = {
    (family, direction): Set(f"isolated_{direction}_interfaces", ("ifname",), family=family)
    for family in FAMILIES
    for direction in Direction
}
ADDRESSES = {
    (family, version): Set(f"interface_addresses{version}", ("ifname", ADDRESS[version]), family=family)
    for family in FAMILIES
    for version in VERSIONS
}


def routed_pod_parts(attachment: Attachment, address: str, isolated: Iterable[Direction]) -> Iterator[Part]:
    yield from _fixed_parts()
    yield from elements(attachment, address, isolated)


def sets(family: str) -> Iterator[Set]:
    yield POD_INTERFACES[family]
    for direction in Direction:
        yield ISOLATED_INTERFACES[family, direction]
    for version in VERSIONS:
        yield ADDRESSES[family, version]
        yield forwarding_sets.BY_POD_INTERFACE[family, version]
        yield forwarding_sets.NEVER_FORWARDED[family, version]


def elements(attachment: Attachment, address: str, isolated: Iterable[Direction]) -> Iterator[Element]:
    family, interface = forwarding_sets.family_of(attachment), f'"{attachment.host_interface}"'
    yield Element(POD_INTERFACES[family].id, interface)
    yield Element(ADDRESSES[family, nets.version(address)].id, f"{interface} . {address}")
    for direction in isolated:
        yield Element(ISOLATED_INTERFACES[family, direction].id, interface)


def accept_own_addresses(family: str, pod: Fields) -> Iterator[str]:
    for version in VERSIONS:
        yield f"{pod.interface} . {pod.address(version)} @{ADDRESSES[family, version].name} accept"


def accept_forwarded_ranges(family: str, pod: Fields) -> Iterator[str]:
    for version in VERSIONS:
        yield accept_forwarded(family, version, pod.interface, pod.address(version))


def accept_forwarded(family: str, version: int, interface_field: str, address_field: str) -> str:
    ranges = forwarding_sets.BY_POD_INTERFACE[family, version]
    excluded = forwarding_sets.NEVER_FORWARDED[family, version]
    return f"{interface_field} . {address_field} @{ranges.name} {address_field} != @{excluded.name} accept"


def judge_anonymous_sources(family: str, jump_to_policies: str | None = None) -> Iterator[str]:
    """A pod that is isolated for egress may use them only for neighbour discovery, or where its policies accept."""
    for source in _ANONYMOUS_IPV6_SOURCES:
        yield f"{source} {DISCOVERY} accept"
    if jump_to_policies:
        for source in _ANONYMOUS_SOURCES:
            yield f"{source} {jump_to_policies}"
    yield f"iifname @{ISOLATED_INTERFACES[family, Direction.EGRESS].name} goto deny_forged"
    for source in _ANONYMOUS_SOURCES:
        yield f"{source} accept"


@cache
def _fixed_parts() -> tuple[Part, ...]:
    rules = (
        *accept_own_addresses("inet", SENDER),
        f"iifname != @{POD_INTERFACES['inet'].name} accept",
        *accept_forwarded_ranges("inet", SENDER),
        *judge_anonymous_sources("inet"),
        "goto deny_forged",
    )
    return (*sets("inet"), Chain("from_pods", rules, Hook("filter", "prerouting", _PRIORITY)))
