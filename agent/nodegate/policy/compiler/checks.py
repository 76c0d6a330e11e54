"""The fixed chains around the policies: what is dropped whatever they say, and what is allowed whatever they say."""

from collections.abc import Iterator
from typing import assert_never

from nodegate.model.nets import VERSIONS
from nodegate.model.policy import Direction, Exemption
from nodegate.rules.sets import IP, POD_RANGES, POD_TO_ITSELF, PODS, address_pair_sets
from nodegate_dataplane.nft.ruleset import Chain, Hook, Part, Set

from . import conntrack_helpers, forwarding_sets, untracked
from .dispatch import ISOLATED
from .views import RECEIVER, SENDER

# The bridges that only pods are on, where no pod CIDR says which addresses are pods'.
POD_ONLY_BRIDGES = Set("pod_only_bridges", ("ifname",))
# A local address, and a range with which it may exchange nothing.
QUARANTINE = address_pair_sets("quarantine", "flags interval")

CHECK_KNOWN_PODS = "check_known_pods"
CHECK_QUARANTINE = "check_quarantine"

_FIRST_EPHEMERAL_PORT = 32768
_DISCOVERY = "icmpv6 type { nd-router-solicit, nd-router-advert, nd-neighbor-solicit, nd-neighbor-advert }"
_ICMP_ERRORS_AND_DISCOVERY = ("ct state related ct status ! expected accept", f"{_DISCOVERY} ip6 hoplimit 255 accept")
# A flow that has had no reply, as under VXLAN, stays new. Its first packet has been checked.
_SKIP_IF_CHECKED = "ct state new ct status confirmed return"
_AFTER_DNAT_PRIORITY = -20


def parts(*, reverse_path_in_prerouting: bool) -> Iterator[Part]:
    """All but `check_known_pods`, which changes."""
    yield POD_ONLY_BRIDGES
    yield from QUARANTINE.values()
    yield from _checks_of_new_flows(with_reverse_path=not reverse_path_in_prerouting)
    yield _check_reverse_path()
    if reverse_path_in_prerouting:
        yield _prerouting_chain()
    # Conntrack cannot say whether an invalid packet is a request or a reply.
    yield Chain("check_invalid", (*_deny_if_isolated(sender=Direction.EGRESS, receiver=Direction.INGRESS), "accept"))
    # If the packet is in fact a reply, these are the policies that should have judged its flow.
    yield Chain("check_mid_stream", tuple(_deny_if_isolated(sender=Direction.INGRESS, receiver=Direction.EGRESS)))
    yield _check_quarantine()
    yield always_allowed()


def check_known_pods(*, has_forwarders: bool) -> Chain:
    """Drops what comes from or goes to an address that should be a local pod's, but that no known pod owns."""
    rules = []
    for version in VERSIONS:
        for end in (SENDER, RECEIVER):
            address = end.address(version)
            # The node's own addresses, broadcast and multicast are not of type unicast.
            deny_unowned = f"{address} != @{PODS[version].name} fib {end.address_field} type unicast goto deny_unknown"
            rules.append(f"{address} @{POD_RANGES[version].name} {deny_unowned}")
            on_pod_bridge = [f"{end.interface} @{POD_ONLY_BRIDGES.name}"]
            if version == 6:
                on_pod_bridge.append(f"{address} != fe80::/10")
            if has_forwarders:
                on_pod_bridge.append(f"{end.interface} . {address} != @{forwarding_sets.BY_IP_INTERFACE[version].name}")
            rules.append(" ".join((*on_pod_bridge, deny_unowned)))
    return Chain(CHECK_KNOWN_PODS, tuple(rules))


def always_allowed() -> Chain:
    """It is tried only when no rule allows a packet, so that it costs the others nothing."""
    rules = list(_ICMP_ERRORS_AND_DISCOVERY)
    for exemption in Exemption:
        rules += _accept_exempt(exemption)
    rules += conntrack_helpers.accept_expected()
    return Chain("always_allowed", tuple(rules))


def _accept_exempt(exemption: Exemption) -> list[str]:
    match exemption:
        case Exemption.NOT_A_POD:
            return []  # No map leads its packets to a pod's chain.
        case Exemption.ITSELF:
            return [
                f"{IP[version]} saddr . {IP[version]} daddr @{POD_TO_ITSELF[version].name} accept"
                for version in VERSIONS
            ]
        case Exemption.OWN_NODE:
            # What arrived on no interface and has a local source is the node's own.
            return [
                "iif 0 ct direction original fib saddr type local accept",
                "iif 0 ct state invalid,untracked fib saddr type local accept",
            ]
        case _:
            assert_never(exemption)


def _checks_of_new_flows(*, with_reverse_path: bool) -> Iterator[Chain]:
    """For packets of no established flow. One that ends here with `accept` still has its ingress judged."""
    # Conntrack takes the first packet that it sees for the client's. Mid-stream it may well be the server's.
    looks_like_a_reply = f"tcp sport < {_FIRST_EPHEMERAL_PORT} tcp dport >= {_FIRST_EPHEMERAL_PORT}"
    mid_stream = f"ct state new tcp flags ! syn {looks_like_a_reply}"
    common = (
        _SKIP_IF_CHECKED,
        *_ICMP_ERRORS_AND_DISCOVERY,
        conntrack_helpers.COUNTING_RULE,
        f"jump {CHECK_KNOWN_PODS}",
    )
    arriving = (
        *common,
        *(["jump check_reverse_path"] if with_reverse_path else []),
        "ct state invalid goto check_invalid",
        f"{mid_stream} jump check_mid_stream",
    )
    leaving = (
        *common,
        "ct state invalid fib saddr type != local goto check_invalid",
        f"{mid_stream} fib saddr type != local jump check_mid_stream",
    )
    for point, rules in (("forward", arriving), ("input", arriving), ("output", leaving)):
        for_untracked = (*untracked.match_replies(verdict_on_replies(point)), "goto record_untracked")
        yield Chain(f"check_new_{point}", (*rules, "ct state related,new return", *for_untracked))


def verdict_on_replies(hook_point: str) -> str:
    """Where a reply has its egress judged. On input it answers the node, which no policy isolates."""
    return "accept" if hook_point == "input" else "goto egress_replies"


def _check_reverse_path() -> Chain:
    rules = [
        f"{IP[version]} saddr @{PODS[version].name} fib saddr . iif oif missing goto deny_forged"
        for version in VERSIONS
    ]
    return Chain("check_reverse_path", tuple(rules))


def _prerouting_chain() -> Chain:
    """Checks the reverse path of the same packets as `check_new_forward` and `check_new_input` otherwise do.

    Every arriving packet passes this hook, so a kernel that can make the check later does not get it.
    """
    rules = (
        "ct state established accept",
        'iif "lo" accept',
        _SKIP_IF_CHECKED,
        *_ICMP_ERRORS_AND_DISCOVERY,
        "goto check_reverse_path",
    )
    return Chain("prerouting", rules, Hook("filter", "prerouting", _AFTER_DNAT_PRIORITY))


def _deny_if_isolated(*, sender: Direction, receiver: Direction) -> Iterator[str]:
    for version in VERSIONS:
        yield f"{IP[version]} saddr @{ISOLATED[sender][version].name} goto deny_untracked"
        yield f"{IP[version]} daddr @{ISOLATED[receiver][version].name} goto deny_untracked"


def _check_quarantine() -> Chain:
    rules = []
    for version, quarantine in QUARANTINE.items():
        source, destination = SENDER.address(version), RECEIVER.address(version)
        rules.append(f"{source} . {destination} @{quarantine.name} goto deny_held")
        rules.append(f"{destination} . {source} @{quarantine.name} goto deny_held")
    return Chain(CHECK_QUARANTINE, tuple(rules))
