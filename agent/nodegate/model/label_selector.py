"""Label selectors."""

import enum
from collections.abc import Mapping
from typing import NamedTuple, assert_never


class Operator(enum.StrEnum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"


_AFFIRMING = (Operator.IN, Operator.EXISTS)


class Requirement(NamedTuple):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()  # In and NotIn have at least one. The other operators have none.

    def __str__(self) -> str:
        match self.operator:
            case Operator.IN:
                return f"{self.key}={'/'.join(self.values)}"
            case Operator.NOT_IN:
                return f"{self.key}!={'/'.join(self.values)}"
            case Operator.EXISTS:
                return self.key
            case Operator.DOES_NOT_EXIST:
                return f"!{self.key}"
            case _:
                assert_never(self.operator)


class Selector(NamedTuple):
    """With no requirements it matches everything."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        for key, operator, values in self.requirements:
            is_present = labels.get(key) in values if values else key in labels
            must_be_present = operator in _AFFIRMING
            if is_present != must_be_present:
                return False
        return True

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))


def matches_any(selectors: tuple[Selector, ...], labels: Mapping[str, str]) -> bool:
    """An empty list restricts nothing."""
    return not selectors or any(selector.matches(labels) for selector in selectors)
