"""The fixed part of the policy rules: what is asked of a flow that has no current stamp."""

from collections.abc import Callable, Iterator

from nodegate.model.kernel_names import (
    ADDRESS,
    CLIENT,
    EGRESS_ALLOWED,
    IP,
    POD_RANGES,
    PODS,
    SELF,
    SERVER,
    address_sets,
    bits,
)
from nodegate.model.nets import VERSIONS
from nodegate_dataplane.ruleset import Chain, Part, Set

DIRECTIONS = ("egress", "ingress")
POD_CHAINS = {
    way: {v: Set(f"{way}{v}", (ADDRESS[v],), ("verdict",), adding_forbids=True) for v in VERSIONS} for way in DIRECTIONS
}
# The same addresses less those in audit mode. Older kernels cannot test a map for a key.
ISOLATED = {way: address_sets(f"isolated_{way}", adding=True) for way in DIRECTIONS}
GATED_LINKS = Set("gated_links", ("ifname",), adding_forbids=True)
HELD = {v: Set(f"held{v}", (ADDRESS[v],) * 2, options=("flags interval",), adding_forbids=True) for v in VERSIONS}

_FIRST_EPHEMERAL_PORT = 32768


def parts() -> Iterator[Part]:
    yield GATED_LINKS
    for sets in (*POD_CHAINS.values(), *ISOLATED.values(), HELD):
        yield from sets.values()
    yield Chain("egress_allowed", (f"meta mark set meta mark | {bits(EGRESS_ALLOWED)}",))
    yield Chain("gate", tuple(_each_family(_gate)))
    yield Chain("wrong_link", tuple(_each_family(_wrong_link)))
    yield Chain("untracked", (*_each_family(_untracked), "accept"))
    yield Chain("mid_stream", tuple(_each_family(_mid_stream)))
    # Conntrack takes the first packet that it sees for the client's. Mid-stream it may well be the server's.
    backwards = f"tcp sport < {_FIRST_EPHEMERAL_PORT} tcp dport >= {_FIRST_EPHEMERAL_PORT}"
    rules = (
        "ct state invalid,untracked goto untracked",
        f"ct state new tcp flags ! syn {backwards} jump mid_stream",
        *(f"{CLIENT[v]} . {SERVER[v]} @{SELF[v].name} goto allow" for v in VERSIONS),
        f"meta mark set meta mark & {bits(~EGRESS_ALLOWED)}",
        *(f"{CLIENT[v]} vmap @{POD_CHAINS['egress'][v].name}" for v in VERSIONS),
        *(f"{SERVER[v]} vmap @{POD_CHAINS['ingress'][v].name}" for v in VERSIONS),
    )
    yield Chain("policies", rules)
    yield Chain("hold", tuple(_each_family(_hold)))


def _each_family(rules: Callable[[int, str], Iterator[str]]) -> Iterator[str]:
    return (rule for version in VERSIONS for rule in rules(version, IP[version]))


def _gate(version: int, ip: str) -> Iterator[str]:
    for end, link in (("saddr", "iifname"), ("daddr", "oifname")):
        # The node's own addresses, broadcast and multicast are not of type unicast.
        unknown = f"{ip} {end} != @{PODS[version].name} fib {end} type unicast goto deny_unknown"
        yield f"{ip} {end} @{POD_RANGES[version].name} {unknown}"
        yield f"{link} @{GATED_LINKS.name} {f'ip6 {end} != fe80::/10 ' if version == 6 else ''}{unknown}"


def _wrong_link(version: int, ip: str) -> Iterator[str]:
    yield f"{ip} saddr @{PODS[version].name} fib saddr . iif oif missing goto deny_forged"


def _untracked(version: int, ip: str) -> Iterator[str]:
    yield f"{ip} saddr @{ISOLATED['egress'][version].name} goto deny_untracked"
    yield f"{ip} daddr @{ISOLATED['ingress'][version].name} goto deny_untracked"


def _mid_stream(version: int, ip: str) -> Iterator[str]:
    yield f"{ip} saddr @{ISOLATED['ingress'][version].name} goto deny_untracked"
    yield f"{ip} daddr @{ISOLATED['egress'][version].name} goto deny_untracked"


def _hold(version: int, ip: str) -> Iterator[str]:
    for one, other in (("saddr", "daddr"), ("daddr", "saddr")):
        yield f"{ip} {one} . {ip} {other} @{HELD[version].name} goto deny_held"
