"""The filter hooks. No rule reads or writes a mark, except to keep marked flows off the fast path.

A packet must pass the client's egress policies and the server's ingress policies. Each has a base chain of its own,
so `accept` in the first leads on to the second.
"""

from collections.abc import Iterator
from typing import NamedTuple

from nodegate.model.policy import Direction
from nodegate.model.settings import Settings
from nodegate.policy.compiler import checks, conntrack_helpers, dispatch, untracked
from nodegate.rules import denial, lapse
from nodegate.rules.sets import MARKED_BY_OTHERS, POD_RANGES, POD_TO_ITSELF, PODS
from nodegate_bpf import FAST_PRIORITY
from nodegate_dataplane.nft.ruleset import Chain, Hook, Part

# Input runs after IPVS, which takes its packets at 99 and sends them on through output.
_EGRESS_PRIORITIES = {"forward": -20, "input": 120, "output": -20}
# A twin table's hooks come one step after ours, so ours are two apart and stop one short of the end.
_INGRESS_PRIORITY = -18
_LAST_PRIORITY = 2**31 - 3
_ACCEPT_LOOPBACK = {"forward": (), "input": ('iif "lo" accept',), "output": ('oif "lo" accept',)}


class InUse(NamedTuple):
    """What the hooks leave out while nothing needs it, because every packet passes them."""

    source_ranges: bool = False
    forwarders: bool = False
    pod_bridge: lapse.PodBridge | None = None


def parts(settings: Settings, in_use: InUse) -> Iterator[Part]:
    yield from (*PODS.values(), *POD_RANGES.values(), *POD_TO_ITSELF.values())
    before_policy_drop = untracked.forget_request() if settings.policy else []
    yield from denial.parts(denial.Cause, reject=settings.reject, before_policy_drop=before_policy_drop)
    yield from lapse.parts(in_use.pod_bridge)
    for point in _EGRESS_PRIORITIES:
        yield _first_chain(point, settings, in_use)
    if settings.policy:
        yield _ingress_chain("forward", in_use)
        yield _ingress_chain("output", in_use)
    if settings.fast_path:
        yield from _fast_path()


def _first_chain(point: str, settings: Settings, in_use: InUse) -> Chain:
    """All that comes before ingress: source ranges, the checks of new flows, and egress."""
    rules = list(_ACCEPT_LOOPBACK[point])
    if settings.fast_path and point == "forward":
        rules.append("ct state established jump offer_fast_path")
    if in_use.source_ranges:
        rules.append("ct status dnat jump source_ranges")
    if settings.policy:
        rules += (
            f"ct state != established jump check_new_{point}",
            *_shortcuts(Direction.EGRESS, in_use),
            f"ct direction reply {checks.verdict_on_replies(point)}",
            "goto egress_requests",
        )
    return Chain(point, tuple(rules), Hook("filter", point, _EGRESS_PRIORITIES[point]))


def _ingress_chain(point: str, in_use: InUse) -> Chain:
    rules = (
        *_ACCEPT_LOOPBACK[point],
        *_shortcuts(Direction.INGRESS, in_use),
        "ct direction reply goto ingress_replies",
        "ct state untracked jump untracked_ingress",
        "goto ingress_requests",
    )
    return Chain(f"{point}_ingress", rules, Hook("filter", point, _INGRESS_PRIORITY))


def _shortcuts(direction: Direction, in_use: InUse) -> list[str]:
    # A pod's chains also apply to the ranges that it routes for, and the shortcuts do not know those.
    return [] if in_use.forwarders else dispatch.shortcuts(direction)


def _fast_path() -> Iterator[Chain]:
    """The fast path passes every netfilter hook by, so it must not get a flow that a helper or a mark is meant for.

    A packet's priority offers its flow to the eBPF program.
    """
    offered = f"{FAST_PRIORITY >> 16:x}:0"  # As a tc class, MAJOR:MINOR.
    note_mark = f"meta mark != 0x00000000 ct label set {MARKED_BY_OTHERS}"
    is_eligible = f"ct mark 0x00000000 ct label ! {MARKED_BY_OTHERS} ct status ! {conntrack_helpers.HAS_HELPER}"
    yield Chain("offer_fast_path", (note_mark, f"{is_eligible} meta priority none meta priority set {offered}"))
    # A mark that has served the routing decision may be cleared before the offer.
    yield Chain("note_routing_marks", (note_mark,), Hook("filter", "prerouting", _LAST_PRIORITY))
    withdrawing = (
        f"meta priority != {offered} accept",
        f"{note_mark} meta priority set none",
        "ct mark != 0x00000000 meta priority set none",
    )
    yield Chain("withdraw_fast_path", withdrawing, Hook("filter", "postrouting", _LAST_PRIORITY))
