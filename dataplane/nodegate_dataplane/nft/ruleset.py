"""A ruleset as values, and the difference between two.

Rules, declarations and elements are text, written exactly as `nft list` prints them, so that what the kernel
holds can be compared with what is wanted.

A *part* is a set, a chain or an element. Planners contribute parts. One that is contributed twice is counted, and
stays until both contributions are withdrawn.
"""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .tracked import Tracked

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
_UNSAFE_IN_LABEL = re.compile(r"[^A-Za-z0-9 _.,/=:()!+-]")
_LONGEST_LABEL = 120  # nft allows a comment 128 bytes.


class Name(NamedTuple):
    """Identifies a set or a chain. There is one table for each family."""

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
        """The lines that `nft list` prints before the elements."""
        types = _typeof(self.fields)
        if self.data:
            types += f" : {_typeof(self.data)}"
        return (f"typeof {types}", *self.options)

    @property
    def is_dynamic(self) -> bool:
        """Whether packets, not the agent, add the elements."""
        return any("dynamic" in option for option in self.options)


def _typeof(fields: tuple[str, ...]) -> str:
    return " . ".join(_TYPEOF[field_type] for field_type in fields)


class Hook(NamedTuple):
    kind: str  # "filter" or "nat".
    point: str  # Such as "prerouting" or "forward".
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
    return _UNSAFE_IN_LABEL.sub("?", text)[:_LONGEST_LABEL]


class OldSet(NamedTuple):
    name: Name
    is_map: bool


@dataclass(slots=True)
class Delta:
    """What one transaction must do. A key whose value changes is both removed and added."""

    new_sets: list[Set] = field(default_factory=list)
    chains: list[Chain] = field(default_factory=list)  # New, or with new rules.
    removed: dict[Set, list[str]] = field(default_factory=dict)  # Keys.
    added: dict[Set, list[tuple[str, str]]] = field(default_factory=dict)  # Keys with their values.
    old_chains: list[Name] = field(default_factory=list)
    old_sets: list[OldSet] = field(default_factory=list)

    @property
    def changes_structure(self) -> bool:
        return bool(self.new_sets or self.chains or self.old_chains or self.old_sets)

    def __bool__(self) -> bool:
        return self.changes_structure or bool(self.added or self.removed)

    def add_element(self, target: Set, key: str, value: str) -> None:
        self.added.setdefault(target, []).append((key, value))

    def remove_element(self, target: Set, key: str) -> None:
        self.removed.setdefault(target, []).append(key)


class Ruleset:
    """What the kernel should hold, and what of that has changed since the last commit."""

    def __init__(self) -> None:
        self.sets: Tracked[Name, Set] = Tracked()
        self.chains: Tracked[Name, Chain] = Tracked()
        self.elements: dict[Name, Tracked[str, str]] = {}
        self._touched: set[Name] = set()  # The sets whose elements may have changed.
        self._contributions: dict[Hashable, tuple[Part, ...]] = {}

    def put(self, contributor: Hashable, parts: Iterable[Part]) -> None:
        """Replace all that was last put under this key."""
        new = tuple(parts)
        self.swap(self._contributions.pop(contributor, ()), new)
        if new:
            self._contributions[contributor] = new

    def swap(self, old: Iterable[Part], new: Iterable[Part]) -> None:
        """Like `put`, for a contributor that can say what it gave before. A part that is listed twice counts once."""
        # Dicts serve as sets that keep their order.
        leaving = dict.fromkeys(old, True)
        for part in dict.fromkeys(new):
            was_present = leaving.pop(part, False)
            if not was_present:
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
        """A set's keys, with their values."""
        return self.elements[name].values if name in self.elements else {}

    @property
    def may_forbid(self) -> bool:
        """Whether the changes since the last commit can forbid a flow that was allowed."""
        for _name, _old_chain, new_chain in self.chains.changes():
            if new_chain:  # Rules are not analysed, so any new one may forbid.
                return True
        for name in self._touched:
            target = self.sets.values.get(name)
            if not target or not (target.adding_forbids or target.removing_forbids):
                continue
            for _key, old, new in self.elements[name].changes():
                if target.adding_forbids and new is not None:
                    return True
                if target.removing_forbids and old is not None:
                    return True
        return False

    def delta(self) -> Delta:
        """The changes since the last commit."""
        delta = Delta()
        for name, old_set, new_set in self.sets.changes():
            if new_set:
                delta.new_sets.append(new_set)
            elif old_set:
                delta.old_sets.append(OldSet(name, is_map=bool(old_set.data)))
        for name, _old_chain, new_chain in self.chains.changes():
            if new_chain:
                delta.chains.append(new_chain)
            else:
                delta.old_chains.append(name)
        for name in self._touched:
            target = self.sets.values.get(name)
            if not target:  # A deleted set takes its elements with it.
                continue
            for key, old, new in self.elements[name].changes():
                if old is not None:
                    delta.remove_element(target, key)
                if new is not None:
                    delta.add_element(target, key, new)
        return delta

    def committed(self) -> None:
        """Make the present state the one with which `delta` compares."""
        for name in self._touched:
            self.elements[name].committed()
            if not self.elements[name].values:
                del self.elements[name]
        self._touched.clear()
        self.sets.committed()
        self.chains.committed()
