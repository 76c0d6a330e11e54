"""Label selectors, from their wire form and back. One that cannot be understood raises ValueError."""

from nodegate.model.label_selector import Operator, Requirement, Selector

from . import wire


def read(source: wire.Selector | None) -> Selector:
    if source is None:
        return Selector()
    requirements = {Requirement(key, Operator.IN, (value,)) for key, value in (source.match_labels or {}).items()}
    requirements.update(map(_requirement, source.match_expressions or ()))
    return Selector(tuple(sorted(requirements)))


def _requirement(source: wire.Expression) -> Requirement:
    operators = (Operator.IN, Operator.NOT_IN) if source.values else (Operator.EXISTS, Operator.DOES_NOT_EXIST)
    if source.operator not in operators:
        raise ValueError(
            f"operator {source.operator!r} on {source.key!r}: use In or NotIn with values, "
            "or Exists or DoesNotExist without"
        )
    return Requirement(source.key, Operator(source.operator), tuple(sorted(set(source.values or ()))))


def read_list(sources: list[wire.Selector] | None) -> tuple[Selector, ...]:
    return tuple(map(read, sources or ()))


def write(selector: Selector) -> wire.Selector:
    expressions = [
        wire.Expression(key, operator.value, list(values) or None) for key, operator, values in selector.requirements
    ]
    return wire.Selector(match_expressions=expressions or None)
