"""The chains in which a denial ends: each counts, reports at a bounded rate, and drops."""

from collections.abc import Iterable, Iterator

from nodegate_dataplane.nft.ruleset import Chain, Element, Part, Set

from .sets import AUDITED, CAUSES, constant

LOG_GROUP = 9780
_LIMIT = "limit rate 50/second burst 100 packets"
_REJECT = ("meta l4proto tcp reject with tcp reset", "reject")


def counters(family: str) -> Set:
    return Set("drops", ("integer",), options=("counter",), family=family)


def parts(
    causes: Iterable[str], *, family: str = "inet", reject: bool = False, forgetting: Iterable[str] = ()
) -> Iterator[Part]:
    """`forgetting` are rules for a packet that a policy drops."""
    yield (counts := counters(family))
    for cause in causes:
        number = (*CAUSES, *AUDITED).index(cause)
        yield Element(counts.id, str(number), cause)
        rules = [f"{constant(number)} @{counts.name}"]
        if cause.endswith(("ingress", "egress", "source_range")):
            rules += (f"ct direction {way} {_LIMIT} {_log(f'{cause} {way}')}" for way in ("original", "reply"))
            rules.append(f"ct state untracked {_LIMIT} {_log(cause)}")
        else:
            rules.append(f"{_LIMIT} {_log(cause)}")
        if cause in ("ingress", "egress"):
            rules += (*forgetting, *(_REJECT if reject else ()))
        if cause in AUDITED:
            yield Chain(cause, tuple(rules), family=family, only_reports=True)
        else:
            yield Chain(f"deny_{cause}", (*rules, "drop"), family=family)


def _log(prefix: str) -> str:
    return f'log prefix "{prefix}" group {LOG_GROUP}'
