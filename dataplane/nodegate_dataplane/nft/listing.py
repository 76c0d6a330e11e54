"""What the kernel holds, read from `nft list`, and its difference from a wanted ruleset."""

import re
from dataclasses import dataclass, field

from .ruleset import Delta, Name, Ruleset

_BLOCK = re.compile(r"^\t(set|map|chain) (\S+) \{\n(.*?)^\t\}$", re.DOTALL | re.MULTILINE)
_ELEMENT = re.compile(r'(?:"[^"]*"|[^,"]+)+')
_COUNTER = re.compile(r" counter packets \d+ bytes \d+")


@dataclass
class ListedSet:
    is_map: bool
    declaration: tuple[str, ...]
    elements: dict[str, str]


@dataclass
class ListedChain:
    hook: str
    rules: tuple[str, ...]


@dataclass
class Listing:
    sets: dict[Name, ListedSet] = field(default_factory=dict)
    chains: dict[Name, ListedChain] = field(default_factory=dict)

    def read(self, family: str, text: str) -> None:
        for kind, name, body in _BLOCK.findall(text):
            if kind == "chain":
                lines = _lines(body)
                hook = lines[0] if lines and lines[0].startswith("type ") else ""
                self.chains[Name(family, name)] = ListedChain(hook, lines[bool(hook) :])
            else:
                head, _, elements = body.partition("elements = {")
                self.sets[Name(family, name)] = ListedSet(kind == "map", _lines(head), _elements(elements, kind))

    def delta_to(self, wanted: Ruleset) -> Delta | None:
        """Return the changes that make this equal to `wanted`, or None where only a rebuild can."""
        delta = Delta()
        for name, target in wanted.sets.values.items():
            listed = self.sets.get(name)
            if listed is None:
                delta.new_sets.append(target)
            elif listed.declaration != target.declaration:
                return None
            if not target.is_dynamic:
                old, new = listed.elements if listed else {}, wanted.members(name)
                for key, _ in old.items() - new.items():
                    delta.change(target, key, old[key], None)
                for key, value in new.items():
                    if old.get(key) != value:
                        delta.change(target, key, None, value)
        for name, chain in wanted.chains.values.items():
            found = self.chains.get(name)
            if found and found.hook != str(chain.hook or ""):
                return None
            if not found or found.rules != chain.rules:
                delta.chains.append(chain)
        delta.old_chains = [name for name in self.chains if name not in wanted.chains.values]
        delta.old_sets = [(name, each.is_map) for name, each in self.sets.items() if name not in wanted.sets.values]
        return delta


def _lines(text: str) -> tuple[str, ...]:
    return tuple(line.strip() for line in text.splitlines() if line.strip())


def _elements(text: str, kind: str) -> dict[str, str]:
    separator = " : " if kind == "map" else " comment "
    listed = _ELEMENT.findall(_COUNTER.sub("", text).strip().removesuffix("}"))
    pairs = (element.strip().partition(separator) for element in listed)
    return {key: value.strip('"') for key, _, value in pairs}
