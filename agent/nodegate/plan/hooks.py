"""The filter hooks. No rule reads or writes a mark, except to keep marked flows off the fast path.

A packet must pass the client's egress policies and the server's ingress policies. Each has a base chain of its own,
so `accept` in the first leads on to the second.
"""

from collections.abc import Iterator
from typing import NamedTuple

from nodegate.model.settings import Settings
from nodegate.policy.compiler import dispatch, helpers, untracked
from nodegate.rules import denial
from nodegate.rules.sets import AUDITED, CAUSES, MARKED_BY_OTHERS, POD_RANGES, PODS, SELF
from nodegate_bpf import FAST_PRIORITY
from nodegate_dataplane.nft.ruleset import Chain, Hook, Part

# Input runs after IPVS, which takes its packets at 99 and sends them on through output.
_PRIORITIES = {"forward": -20, "input": 120, "output": -20}
# A twin's hooks come one step after ours, so ours are two apart and stop one short of the end.
_INGRESS_PRIORITY, _LAST_PRIORITY = -18, 2**31 - 3
_LOOPBACK = {"forward": (), "input": ('iif "lo" accept',), "output": ('oif "lo" accept',)}


class InUse(NamedTuple):
    """What the hooks leave out while nothing needs it, because every packet passes them."""

    source_ranges: bool = False
    forwarders: bool = False


def parts(settings: Settings, in_use: InUse) -> Iterator[Part]:
    yield from (*PODS.values(), *POD_RANGES.values(), *SELF.values())
    forgetting = untracked.forgetting() if settings.policy else []
    yield from denial.parts((*CAUSES, *AUDITED), reject=settings.reject, forgetting=forgetting)

    def shortcuts(direction: str) -> list[str]:
        # A pod's chains also apply to the ranges that it routes for, and the shortcuts do not know those.
        return [] if in_use.forwarders else dispatch.shortcuts(direction)

    for point, priority in _PRIORITIES.items():
        rules = list(_LOOPBACK[point])
        if settings.fast_path and point == "forward":
            rules.append("ct state established jump offer_fast_path")
        if in_use.source_ranges:
            rules.append("ct status dnat jump source_ranges")
        if settings.policy:
            # A reply on input answers the node, which no policy isolates.
            replies = "accept" if point == "input" else "goto egress_replies"
            rules += (f"ct state != established jump screen_{point}", *shortcuts("egress"))
            rules += (f"ct direction reply {replies}", "goto egress_requests")
        yield Chain(point, tuple(rules), Hook("filter", point, priority))
    for point in ("forward", "output") if settings.policy else ():
        rules = [*_LOOPBACK[point], *shortcuts("ingress"), "ct direction reply goto ingress_replies"]
        rules += ("ct state untracked jump untracked_ingress", "goto ingress_requests")
        yield Chain(f"{point}_ingress", tuple(rules), Hook("filter", point, _INGRESS_PRIORITY))
    if settings.fast_path:
        yield from _fast_path()


def _fast_path() -> Iterator[Chain]:
    """The fast path passes every netfilter hook by, so it must not get a flow that a helper or a mark is meant for."""
    offered = f"{FAST_PRIORITY >> 16:x}:0"
    unmarked = f"ct mark 0x00000000 ct label ! {MARKED_BY_OTHERS}"
    offering = (
        f"meta mark != 0x00000000 ct label set {MARKED_BY_OTHERS}",
        f"{unmarked} ct status ! {helpers.HAS_HELPER} meta priority none meta priority set {offered}",
    )
    yield Chain("offer_fast_path", offering)
    # A mark that has served the routing decision may be cleared before the offer.
    yield Chain("note_routing_marks", offering[:1], Hook("filter", "prerouting", _LAST_PRIORITY))
    withdrawing = (
        f"meta priority != {offered} accept",
        f"meta mark != 0x00000000 ct label set {MARKED_BY_OTHERS} meta priority set none",
        "ct mark != 0x00000000 meta priority set none",
    )
    yield Chain("withdraw_fast_path", withdrawing, Hook("filter", "postrouting", _LAST_PRIORITY))
