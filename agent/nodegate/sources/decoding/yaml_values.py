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
    form: value
    for words, value in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for form in (word, word.title(), word.upper())
} | {"": None}


class YamlError(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        self.line, self.problem = line, problem
        super().__init__(f"line {line}: {problem}")


@functools.lru_cache(maxsize=4096)
def _plain(text: str) -> Any:
    return int(text) if _NUMBER.fullmatch(text) else _WORDS.get(text, text)


class _Builder:
    def __init__(self, data: bytes) -> None:
        self.next = yaml.CSafeLoader(data).get_event
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.count = self.aliased = 0

    def value(self, event: Any, depth: int) -> Any:
        kind, before = type(event), self.count
        self.count += 1
        if kind is yaml.ScalarEvent:
            value = _plain(event.value) if event.implicit[0] else event.value
        elif kind is yaml.AliasEvent:
            return self._alias(event)
        elif depth >= MAX_DEPTH:
            raise _error(event, f"nested more than {MAX_DEPTH} deep")
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := self.next()) is not yaml.SequenceEndEvent:
                value.append(self.value(item, depth + 1))
        if event.anchor:
            self.anchors[event.anchor] = value, self.count - before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self.anchors:
            raise _error(event, f"the alias {event.anchor!r} has no finished anchor")
        value, size = self.anchors[event.anchor]
        self.count += size
        self.aliased += size
        if self.aliased > MAX_ALIASED_VALUES:
            raise _error(event, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while type(key := self.next()) is not yaml.MappingEndEvent:
            if not isinstance(key, yaml.ScalarEvent):
                raise _error(key, "a key must be plain text")
            if key.value in mapping:
                raise _error(key, f"the key {key.value!r} appears twice; is a --- missing?")
            mapping[key.value] = self.value(self.next(), depth)
        if "<<" in mapping:
            merged = mapping.pop("<<")
            for each in merged if isinstance(merged, list) else [merged]:
                if not isinstance(each, dict):
                    raise _error(key, "<< needs a mapping")
                mapping = each | mapping
        return mapping


def _error(event: Any, problem: str) -> YamlError:
    return YamlError(event.start_mark.line + 1, problem)


def parse_documents(data: bytes) -> Iterator[tuple[int, Any]]:
    """Yield each document that is not empty, with its first line."""
    builder = _Builder(data)
    try:
        while event := builder.next():
            if type(event) is yaml.DocumentStartEvent:
                first: Any = builder.next()
                if (value := builder.value(first, 0)) is not None:
                    yield first.start_mark.line + 1, value
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise YamlError(line, " ".join(filter(None, (error.problem, error.context)))) from None
    except yaml.reader.ReaderError as error:
        problem = f"{error.reason}; save the file as UTF-8"
        raise YamlError(data.count(b"\n", 0, error.position) + 1, problem) from None
