"""A ruleset as values, and the difference between two.

Rules, declarations and elements are text, written exactly as `nft list` prints them, so that what the kernel
holds can be compared with what is wanted. Owners contribute fragments; equal parts are shared and counted.
"""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

# Every set is declared by `typeof`, because nft 1.0.6 crashes on a set that 1.1.2 or later declared by `type`.
# A key has at most four parts: beyond that, nft forgets the `typeof`.
_TYPEOF = {
    "ipv4_addr": "ip daddr",
    "ipv6_addr": "ip6 daddr",
    "inet_proto": "meta l4proto",
    "inet_service": "th dport",
    # The same type. nft 1.0.6 lets a later transaction use a map only if its ports are declared this way.
    "udp_port": "udp dport",
    "integer": "numgen random mod 2",
    "ifname": "iifname",
    "ether_addr": "ether saddr",
    "raw128": "@th,64,128",
    "verdict": "verdict",
}


class Name(NamedTuple):
    family: str
    name: str


@dataclass(frozen=True, slots=True)
class Set:
    """A set or a map. `fields` and `data` name the types of the key's and the value's parts."""

    name: str
    fields: tuple[str, ...]
    data: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    family: str = "inet"
    # Whether a new, or a removed, element can forbid a flow that was allowed.
    adding_forbids: bool = False
    removing_forbids: bool = False
    # Whether the elements that packets have added must outlive a rebuild of the tables.
    is_state: bool = False

    @property
    def id(self) -> Name:
        return Name(self.family, self.name)

    @property
    def declaration(self) -> tuple[str, ...]:
        sides = (" . ".join(_TYPEOF[field] for field in side) for side in (self.fields, self.data) if side)
        return (f"typeof {' : '.join(sides)}", *self.options)

    @property
    def is_dynamic(self) -> bool:
        """Whether packets, not the agent, add the elements."""
        return any("dynamic" in option for option in self.options)


class Hook(NamedTuple):
    kind: str  # "filter" or "nat".
    point: str
    priority: int
    only_records: bool = False  # It decides nothing, so it may run while its table is still being filled.

    def __str__(self) -> str:
        return f"type {self.kind} hook {self.point} priority {self.priority}; policy accept;"


@dataclass(frozen=True, slots=True)
class Chain:
    name: str
    rules: tuple[str, ...]
    hook: Hook | None = None
    family: str = "inet"
    only_allows: bool = False  # Leaving its rules out fails closed.
    only_reports: bool = False  # A second copy of the tables leaves its rules out, so that nothing is reported twice.

    @property
    def id(self) -> Name:
        return Name(self.family, self.name)


class Element(NamedTuple):
    set: Name
    key: str
    value: str = ""  # A map's data, or a set element's comment.


Part = Set | Chain | Element


def label(text: str) -> str:
    """Make any text safe between quotes in an nft command."""
    return re.sub(r"[^A-Za-z0-9 _.,/=:()!+-]", "?", text)[:120]


class Tracked[Key, Value]:
    """A reference-counted mapping that remembers what each changed key held at the last commit."""

    __slots__ = ("before", "others", "values")

    def __init__(self) -> None:
        self.values: dict[Key, Value] = {}
        self.others: dict[Key, list[Value]] = {}
        self.before: dict[Key, Value | None] = {}

    def add(self, key: Key, value: Value) -> None:
        if key in self.values:
            self.others.setdefault(key, []).append(value)
        else:
            self.before.setdefault(key, None)
            self.values[key] = value

    def remove(self, key: Key, value: Value) -> None:
        others = self.others.get(key)
        if others and value in others:
            others.remove(value)
        else:
            self.before.setdefault(key, self.values.pop(key))
            if others:
                self.values[key] = others.pop()
        if others == []:
            del self.others[key]

    def changes(self) -> Iterable[tuple[Key, Value | None, Value | None]]:
        return ((key, old, new) for key, old in self.before.items() if (new := self.values.get(key)) != old)


@dataclass(slots=True)
class Delta:
    new_sets: list[Set] = field(default_factory=list)
    chains: list[Chain] = field(default_factory=list)  # New, or with new rules.
    removed: dict[Set, list[str]] = field(default_factory=dict)
    added: dict[Set, list[tuple[str, str]]] = field(default_factory=dict)
    old_chains: list[Name] = field(default_factory=list)
    old_sets: list[tuple[Name, bool]] = field(default_factory=list)  # With whether it is a map.

    @property
    def changes_structure(self) -> bool:
        return bool(self.new_sets or self.chains or self.old_chains or self.old_sets)

    def __bool__(self) -> bool:
        return self.changes_structure or bool(self.added or self.removed)

    def change(self, target: Set, key: str, old: str | None, new: str | None) -> None:
        if old is not None:
            self.removed.setdefault(target, []).append(key)
        if new is not None:
            self.added.setdefault(target, []).append((key, new))


class Ruleset:
    """What the kernel should hold, and what of that has changed since the last commit."""

    def __init__(self) -> None:
        self.sets: Tracked[Name, Set] = Tracked()
        self.chains: Tracked[Name, Chain] = Tracked()
        self.elements: dict[Name, Tracked[str, str]] = {}
        self._touched: set[Name] = set()
        self._fragments: dict[Hashable, tuple[Part, ...]] = {}

    def put(self, owner: Hashable, parts: Iterable[Part]) -> None:
        """Replace all that `owner` contributes."""
        new = tuple(parts)
        self.swap(self._fragments.pop(owner, ()), new)
        if new:
            self._fragments[owner] = new

    def swap(self, old: Iterable[Part], new: Iterable[Part]) -> None:
        """Like `put`, for an owner that can say what it contributed before. A fragment holds a part once."""
        leaving = dict.fromkeys(old)
        for part in dict.fromkeys(new):
            if leaving.pop(part, True):
                self.add(part)
        for part in leaving:
            self.remove(part)

    def add(self, part: Part) -> None:
        if isinstance(part, Element):
            if part.set not in self.elements:
                self.elements[part.set] = Tracked()
            self.elements[part.set].add(part.key, part.value)
            self._touched.add(part.set)
        elif isinstance(part, Set):
            self.sets.add(part.id, part)
        else:
            self.chains.add(part.id, part)

    def remove(self, part: Part) -> None:
        if isinstance(part, Element):
            self.elements[part.set].remove(part.key, part.value)
            self._touched.add(part.set)
        elif isinstance(part, Set):
            self.sets.remove(part.id, part)
        else:
            self.chains.remove(part.id, part)

    def members(self, name: Name) -> dict[str, str]:
        return self.elements[name].values if name in self.elements else {}

    @property
    def may_forbid(self) -> bool:
        """Whether the changes since the last commit can forbid a flow that was allowed."""
        if any(chain for _, _, chain in self.chains.changes()):
            return True
        for name in self._touched:
            target = self.sets.values.get(name)
            if target and (target.adding_forbids or target.removing_forbids):
                for _, old, new in self.elements[name].changes():
                    if (target.adding_forbids and new is not None) or (target.removing_forbids and old is not None):
                        return True
        return False

    def delta(self) -> Delta:
        delta = Delta()
        for name, old_set, new_set in self.sets.changes():
            if new_set:
                delta.new_sets.append(new_set)
            elif old_set:
                delta.old_sets.append((name, bool(old_set.data)))
        for name, _, chain in self.chains.changes():
            if chain:
                delta.chains.append(chain)
            else:
                delta.old_chains.append(name)
        for name in self._touched:
            if target := self.sets.values.get(name):
                for key, old, new in self.elements[name].changes():
                    delta.change(target, key, old, new)
        return delta

    def committed(self) -> None:
        for name in self._touched:
            self.elements[name].before.clear()
            if not self.elements[name].values:
                del self.elements[name]
        self._touched.clear()
        self.sets.before.clear()
        self.chains.before.clear()
