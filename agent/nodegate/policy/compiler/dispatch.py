"""The fixed part of the policy rules: the maps that lead a packet to its pods' chains, and the checks around them."""

from collections.abc import Callable, Iterator

from nodegate.model import nets
from nodegate.model.nets import VERSIONS
from nodegate.rules.sets import ADDRESS, CLIENT, IP, POD_RANGES, PODS, SELF, SERVER, address_sets
from nodegate_dataplane.nft.ruleset import Chain, Element, Part, Set

from . import forwarding, helpers, untracked
from .views import DIRECTIONS, REPLIES, UNICAST, View

POD_CHAINS = {
    (direction, view, version): Set(
        f"{direction}_{view.name}{version}", (ADDRESS[version],), ("verdict",), adding_forbids=True
    )
    for direction in DIRECTIONS
    for view in UNICAST
    for version in VERSIONS
}
# The same addresses less those in audit mode. Older kernels cannot test a map for a key.
ISOLATED = {way: address_sets(f"isolated_{way}") for way in DIRECTIONS}
# The keys of POD_CHAINS. With a size the kernel uses a faster table, and every packet is looked up here.
JUDGED = {way: address_sets(f"judged_{way}", "size 16384") for way in DIRECTIONS}
GATED_LINKS = Set("gated_links", ("ifname",))
HELD = {v: Set(f"held{v}", (ADDRESS[v],) * 2, options=("flags interval",)) for v in VERSIONS}

_FIRST_EPHEMERAL_PORT = 32768
_DISCOVERY = "icmpv6 type { nd-router-solicit, nd-router-advert, nd-neighbor-solicit, nd-neighbor-advert }"
_ICMP_ERRORS_AND_DISCOVERY = ("ct state related ct status ! expected accept", f"{_DISCOVERY} ip6 hoplimit 255 accept")


def parts() -> Iterator[Part]:
    yield from (GATED_LINKS, *POD_CHAINS.values(), *HELD.values())
    for sets in (*ISOLATED.values(), *JUDGED.values()):
        yield from sets.values()
    yield from helpers.parts()
    yield from untracked.parts(ISOLATED)
    yield Chain("wrong_link", tuple(_each_family(_wrong_link)))
    yield Chain("invalid", (*_each_family(_invalid), "accept"))
    yield Chain("mid_stream", tuple(_each_family(_mid_stream)))
    yield Chain("hold", tuple(_each_family(_hold)))
    yield from _screens()
    yield Chain("untracked_ingress", tuple(untracked.replies("goto ingress_replies")))
    # These are tested only when no rule allows a packet, so that they cost the others nothing.
    always_allowed = (
        *_ICMP_ERRORS_AND_DISCOVERY,
        *(f"{IP[v]} saddr . {IP[v]} daddr @{SELF[v].name} accept" for v in VERSIONS),
        # What arrived on no interface and has a local source is the node's own.
        "iif 0 ct direction original fib saddr type local accept",
        "iif 0 ct state invalid,untracked fib saddr type local accept",
        *helpers.admitting(),
    )
    yield Chain("always_allowed", always_allowed)


def leading(address: str, direction: str, view: View, verdict: str) -> Iterator[Element]:
    """The elements that give a local address's packets this verdict."""
    version = nets.version(address)
    yield Element(POD_CHAINS[direction, view, version].id, address, verdict)
    yield Element(JUDGED[direction][version].id, address)


def shortcuts(direction: str) -> list[str]:
    """Rules that accept a tracked packet, whichever way it goes, if no chain is there for its flow's own end."""
    end = CLIENT if direction == "egress" else SERVER
    return [f"{end[version]} != @{JUDGED[direction][version].name} accept" for version in VERSIONS]


def dispatch(*, has_forwarders: bool) -> Iterator[Part]:
    """The chains that look up a packet's pods, and the gate. Both have more to do once a pod routes for others."""
    for direction in DIRECTIONS:
        for view in UNICAST:
            own = view.own(direction)
            rules = [f"{own.address(v)} vmap @{POD_CHAINS[direction, view, v].name}" for v in VERSIONS]
            if has_forwarders:
                rules += forwarding.dispatch(direction, view)
            if view == REPLIES:  # It may have been reached by a jump, and must not go on as a request.
                rules.append("accept")
            yield Chain(f"{direction}_{view.name}", tuple(rules))
    yield Chain("gate", tuple(rule for version in VERSIONS for rule in _gate(version, has_forwarders)))


def _screens() -> Iterator[Chain]:
    """For packets of no established flow. One that ends here with `accept` still has its ingress judged."""
    # Conntrack takes the first packet that it sees for the client's. Mid-stream it may well be the server's.
    backwards = f"tcp sport < {_FIRST_EPHEMERAL_PORT} tcp dport >= {_FIRST_EPHEMERAL_PORT}"
    mid_stream = f"ct state new tcp flags ! syn {backwards}"
    # A flow that has had no reply, as under VXLAN, stays new. Its first packet was screened.
    common = ("ct state new ct status confirmed return", *_ICMP_ERRORS_AND_DISCOVERY, helpers.COUNTING, "jump gate")
    arriving = (*common, "jump wrong_link", "ct state invalid goto invalid", f"{mid_stream} jump mid_stream")
    leaving = (
        *common,
        "ct state invalid fib saddr type != local goto invalid",
        f"{mid_stream} fib saddr type != local jump mid_stream",
    )
    # On input, a reply answers the node, which no policy isolates.
    for point, rules, reply_verdict in (
        ("forward", arriving, "goto egress_replies"),
        ("input", arriving, "accept"),
        ("output", leaving, "goto egress_replies"),
    ):
        untracked_rules = (*untracked.replies(reply_verdict), "goto record_untracked")
        yield Chain(f"screen_{point}", (*rules, "ct state related,new return", *untracked_rules))


def _each_family(rules: Callable[[int, str], Iterator[str]]) -> Iterator[str]:
    return (rule for version in VERSIONS for rule in rules(version, IP[version]))


def _gate(version: int, has_forwarders: bool) -> Iterator[str]:
    ip = IP[version]
    for end, link in (("saddr", "iifname"), ("daddr", "oifname")):
        # The node's own addresses, broadcast and multicast are not of type unicast.
        unknown = f"{ip} {end} != @{PODS[version].name} fib {end} type unicast goto deny_unknown"
        yield f"{ip} {end} @{POD_RANGES[version].name} {unknown}"
        exceptions = f"ip6 {end} != fe80::/10 " if version == 6 else ""
        if has_forwarders:
            exceptions += f"{link} . {ip} {end} != @{forwarding.BEHIND_LINK[version].name} "
        yield f"{link} @{GATED_LINKS.name} {exceptions}{unknown}"


def _wrong_link(version: int, ip: str) -> Iterator[str]:
    yield f"{ip} saddr @{PODS[version].name} fib saddr . iif oif missing goto deny_forged"


def _invalid(version: int, ip: str) -> Iterator[str]:
    yield f"{ip} saddr @{ISOLATED['egress'][version].name} goto deny_untracked"
    yield f"{ip} daddr @{ISOLATED['ingress'][version].name} goto deny_untracked"


def _mid_stream(version: int, ip: str) -> Iterator[str]:
    yield f"{ip} saddr @{ISOLATED['ingress'][version].name} goto deny_untracked"
    yield f"{ip} daddr @{ISOLATED['egress'][version].name} goto deny_untracked"


def _hold(version: int, ip: str) -> Iterator[str]:
    for one, other in (("saddr", "daddr"), ("daddr", "saddr")):
        yield f"{ip} {one} . {ip} {other} @{HELD[version].name} goto deny_held"
