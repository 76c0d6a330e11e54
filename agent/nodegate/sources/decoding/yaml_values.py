"""YAML as plain values, within limits. Built on libyaml's events, so a limit stops the work as it is passed."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import yaml

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 100_000

_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18})")
# YAML 1.1, as kubectl reads it.
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"), True),
    **dict.fromkeys(("false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}


class YamlError(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        self.line, self.problem = line, problem
        super().__init__(f"line {line}: {problem}")


@functools.lru_cache(maxsize=4096)
def _unquoted_scalar(text: str) -> Any:
    return int(text) if _NUMBER.fullmatch(text) else _WORDS.get(text, text)


class _Builder:
    def __init__(self, data: bytes) -> None:
        self.next_event = yaml.CSafeLoader(data).get_event
        self._anchors: dict[str, tuple[Any, int]] = {}  # Each anchor's value, and how many values that consists of.
        self._value_count = 0
        self._aliased_count = 0

    def value(self, event: Any, depth: int) -> Any:
        """Read the value that starts with this event."""
        kind, count_before = type(event), self._value_count
        self._value_count += 1
        if kind is yaml.ScalarEvent:
            is_unquoted, _ = event.implicit
            value = _unquoted_scalar(event.value) if is_unquoted else event.value
        elif kind is yaml.AliasEvent:
            return self._alias(event)
        elif depth >= MAX_DEPTH:
            raise _error(event, f"nested more than {MAX_DEPTH} deep")
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := self.next_event()) is not yaml.SequenceEndEvent:
                value.append(self.value(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value, self._value_count - count_before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _error(event, f"the alias {event.anchor!r} has no finished anchor")
        value, size = self._anchors[event.anchor]
        self._value_count += size
        self._aliased_count += size
        if self._aliased_count > MAX_ALIASED_VALUES:
            raise _error(event, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while type(key := self.next_event()) is not yaml.MappingEndEvent:
            if not isinstance(key, yaml.ScalarEvent):
                raise _error(key, "a key must be plain text")
            if key.value in mapping:
                raise _error(key, f"the key {key.value!r} appears twice; is a --- missing?")
            mapping[key.value] = self.value(self.next_event(), depth)
        if "<<" in mapping:
            merged = mapping.pop("<<")
            for defaults in merged if isinstance(merged, list) else [merged]:
                if not isinstance(defaults, dict):
                    raise _error(key, "<< needs a mapping")
                mapping = defaults | mapping
        return mapping


def _error(event: Any, problem: str) -> YamlError:
    return YamlError(event.start_mark.line + 1, problem)


def parse_documents(data: bytes) -> Iterator[tuple[int, Any]]:
    """Yield each document that is not empty, with its first line."""
    builder = _Builder(data)
    try:
        while event := builder.next_event():
            if type(event) is yaml.DocumentStartEvent:
                first: Any = builder.next_event()
                if (value := builder.value(first, 0)) is not None:
                    yield first.start_mark.line + 1, value
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise YamlError(line, " ".join(filter(None, (error.problem, error.context)))) from None
    except yaml.reader.ReaderError as error:
        problem = f"{error.reason}; save the file as UTF-8"
        raise YamlError(data.count(b"\n", 0, error.position) + 1, problem) from None
