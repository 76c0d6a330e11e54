"""Lists of label selectors, of which any may match. Here an empty list matches nothing, unlike in a manifest."""

from collections.abc import Iterable

from nodegate.model.label_selector import Operator, Requirement, Selector
from nodegate.model.objects import Labels

type Selectors = tuple[Selector, ...]

EVERYTHING: Selectors = (Selector(),)


def or_all(listed: Selectors) -> Selectors:
    """The meaning of a manifest's list, which restricts nothing if it is empty."""
    return union(listed) or EVERYTHING


def matches(alternatives: Selectors, labels: Labels) -> bool:
    return any(selector.matches(labels) for selector in alternatives)


def covers(alternatives: Iterable[Selector], selector: Selector) -> bool:
    """True only if `alternatives` match all that `selector` does. It may miss a cover, which errs to the narrow."""
    return any(set(wider.requirements) <= set(selector.requirements) for wider in alternatives)


def union(alternatives: Iterable[Selector]) -> Selectors:
    """Sorted, and without the selectors that add nothing."""
    distinct = set(alternatives)
    return tuple(selector for selector in sorted(distinct) if not covers(distinct - {selector}, selector))


def intersection(first: Selectors, second: Selectors) -> Selectors:
    joined = [Selector(tuple(sorted({*left.requirements, *right.requirements}))) for left in first for right in second]
    return union(filter(_can_match, joined))


def _can_match(selector: Selector) -> bool:
    """Requirements on different keys are independent, so each key is tried alone."""
    by_key: dict[str, list[Requirement]] = {}
    for requirement in selector.requirements:
        by_key.setdefault(requirement.key, []).append(requirement)
    for key, requirements in by_key.items():
        values = {value for requirement in requirements for value in requirement.values}
        trials = [{}, {key: "any other value"}, *({key: value} for value in values)]
        if not any(map(Selector(tuple(requirements)).matches, trials)):
            return False
    return True


def having(key: str, *values: str) -> Selector:
    return Selector((Requirement(key, Operator.IN, tuple(sorted(set(values)))),))


def lacking(key: str) -> Selector:
    return Selector((Requirement(key, Operator.DOES_NOT_EXIST),))


def describe_nodes(alternatives: Selectors) -> str:
    if alternatives == EVERYTHING:
        return "all nodes"
    return "the nodes " + " or ".join(f"[{selector}]" for selector in alternatives)
