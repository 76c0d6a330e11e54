"""The chains in which a denial ends: each counts, reports at a bounded rate, and drops."""

import enum
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodegate_dataplane.nft.ruleset import Chain, Element, Part, Set

from . import lapse
from .sets import constant

LOG_GROUP = 9780
_LIMIT = "limit rate 50/second burst 100 packets"
_REJECT = ("meta l4proto tcp reject with tcp reset", "reject")
_AUDIT_PREFIX = "audit_"


class Cause(enum.StrEnum):
    """Users see these values. A cause's position is its key in the kernel's counters, so a new one goes last."""

    INGRESS = "ingress"
    EGRESS = "egress"
    SOURCE_RANGE = "source_range"
    UNKNOWN = "unknown"
    FORGED = "forged"
    QUARANTINE = "held"
    UNTRACKED = "untracked"
    NOT_ADDRESSED = "not_addressed"
    AUDIT_INGRESS = "audit_ingress"
    AUDIT_EGRESS = "audit_egress"


POLICY_CAUSES = (Cause.INGRESS, Cause.EGRESS)
_AUDIT_CAUSES = (Cause.AUDIT_INGRESS, Cause.AUDIT_EGRESS)
# These judge a flow and not a packet, so a report must say which way the packet went.
_FLOW_CAUSES = (*POLICY_CAUSES, *_AUDIT_CAUSES, Cause.SOURCE_RANGE)


class Report(NamedTuple):
    """What a logged packet's prefix says."""

    cause: str  # A `Cause`, unless another release's rules logged it. For audit mode, the cause that would drop it.
    is_audit: bool
    is_reply: bool

    @classmethod
    def parse(cls, prefix: str) -> Report:
        cause, _, ct_direction = prefix.partition(" ")
        return cls(cause.removeprefix(_AUDIT_PREFIX), cause.startswith(_AUDIT_PREFIX), ct_direction == "reply")


def counters(family: str) -> Set:
    return Set("drops", ("integer",), options=("counter",), family=family)


def parts(
    causes: Iterable[Cause], *, family: str = "inet", reject: bool = False, before_policy_drop: Iterable[str] = ()
) -> Iterator[Part]:
    """`before_policy_drop` are further rules for a packet that a policy drops."""
    counter_set = counters(family)
    yield counter_set
    for cause in causes:
        key = list(Cause).index(cause)
        yield Element(counter_set.id, str(key), cause.value)
        rules = [f"{constant(key)} @{counter_set.name}", *_reporting(cause)]
        if family == "inet":
            rules.insert(0, f"jump {lapse.ACCEPT_IF_REPLACED}")
        if cause in POLICY_CAUSES:
            rules += before_policy_drop
            if reject:
                rules += _REJECT
        if cause in _AUDIT_CAUSES:
            yield Chain(cause.value, tuple(rules), family=family, only_reports=True)
        else:
            yield Chain(f"deny_{cause}", (*rules, "drop"), family=family)


def _reporting(cause: Cause) -> list[str]:
    if cause not in _FLOW_CAUSES:
        return [_log(cause)]
    return [
        f"ct direction original {_log(f'{cause} original')}",
        f"ct direction reply {_log(f'{cause} reply')}",
        f"ct state untracked {_log(cause)}",
    ]


def _log(prefix: str) -> str:
    return f'{_LIMIT} log prefix "{prefix}" group {LOG_GROUP}'
