"""What the kernel holds, read from `nft list`, and its difference from a wanted ruleset."""

import re
from dataclasses import dataclass, field

from .ruleset import Delta, Name, OldSet, Ruleset, Set

# A block opens and closes at one tab of indentation.
_BLOCK = re.compile(r"^\t(set|map|chain) (\S+) \{\n(.*?)^\t\}$", re.DOTALL | re.MULTILINE)
_ELEMENT = re.compile(r'(?:"[^"]*"|[^,"]+)+')  # All up to the next comma that is outside quotes.
_COUNTER = re.compile(r" counter packets \d+ bytes \d+")


@dataclass
class ListedSet:
    is_map: bool
    declaration: tuple[str, ...]
    elements: dict[str, str]  # Each key, with a map's data or a set element's comment.


@dataclass
class ListedChain:
    hook: str  # Empty unless it is a base chain.
    rules: tuple[str, ...]


@dataclass
class Listing:
    sets: dict[Name, ListedSet] = field(default_factory=dict)
    chains: dict[Name, ListedChain] = field(default_factory=dict)

    def read(self, family: str, text: str) -> None:
        """Add what `nft list table` has printed."""
        for keyword, name, body in _BLOCK.findall(text):
            if keyword == "chain":
                self.chains[Name(family, name)] = _parse_chain(body)
            else:
                self.sets[Name(family, name)] = _parse_set(body, is_map=keyword == "map")

    def delta_to(self, wanted: Ruleset) -> Delta | None:
        """Return the changes that make this equal to `wanted`, or None where only a rebuild can.

        nftables can change neither a set's declaration nor a chain's hook in place.
        """
        delta = Delta()
        for name, target in wanted.sets.values.items():
            listed_set = self.sets.get(name)
            if listed_set is None:
                delta.new_sets.append(target)
            elif listed_set.declaration != target.declaration:
                return None
            if not target.is_dynamic:
                _compare_elements(delta, target, listed_set.elements if listed_set else {}, wanted.members(name))
        for name, chain in wanted.chains.values.items():
            listed_chain = self.chains.get(name)
            if listed_chain and listed_chain.hook != str(chain.hook or ""):
                return None
            if not listed_chain or listed_chain.rules != chain.rules:
                delta.chains.append(chain)
        delta.old_chains = [name for name in self.chains if name not in wanted.chains.values]
        for name, listed_set in self.sets.items():
            if name not in wanted.sets.values:
                delta.old_sets.append(OldSet(name, listed_set.is_map))
        return delta


def _compare_elements(delta: Delta, target: Set, listed: dict[str, str], wanted: dict[str, str]) -> None:
    for key, value in listed.items():
        if wanted.get(key) != value:
            delta.remove_element(target, key)
    for key, value in wanted.items():
        if listed.get(key) != value:
            delta.add_element(target, key, value)


def _parse_chain(body: str) -> ListedChain:
    lines = _lines(body)
    if lines and lines[0].startswith("type "):
        return ListedChain(hook=lines[0], rules=lines[1:])
    return ListedChain(hook="", rules=lines)


def _parse_set(body: str, *, is_map: bool) -> ListedSet:
    declaration, _, elements_text = body.partition("elements = {")
    elements_text = _COUNTER.sub("", elements_text).strip().removesuffix("}")
    separator = " : " if is_map else " comment "
    elements = {}
    for element in _ELEMENT.findall(elements_text):
        key, _, value = element.strip().partition(separator)
        elements[key] = value.strip('"')
    return ListedSet(is_map, _lines(declaration), elements)


def _lines(text: str) -> tuple[str, ...]:
    return tuple(line.strip() for line in text.splitlines() if line.strip())
