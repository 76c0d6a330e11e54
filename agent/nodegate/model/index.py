"""A mapping from a key to a group of members, which forgets empty groups."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

_EMPTY: Mapping[str, Any] = MappingProxyType({})


class Index[Key, Value]:
    def __init__(self) -> None:
        self.groups: dict[Key, dict[str, Value]] = {}

    def __getitem__(self, key: Key) -> Mapping[str, Value]:
        return self.groups.get(key, _EMPTY)

    def add(self, key: Key, member: str, value: Value) -> None:
        self.groups.setdefault(key, {})[member] = value

    def discard(self, key: Key, member: str) -> None:
        group = self.groups.get(key, {})
        group.pop(member, None)
        if not group:
            self.groups.pop(key, None)
