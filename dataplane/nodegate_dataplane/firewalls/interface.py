"""What a filter table looks like, whichever kind it is."""

from typing import Any, NamedTuple, Protocol

OUR_COMMENT = "nodegate: pod traffic"  # On each rule that nodegate inserts into another program's table.


class Rule(NamedTuple):
    target: str  # A verdict in lower case, or a chain's name.
    is_unconditional: bool
    is_ours: bool
    handle: Any  # What its own table needs to delete it.


class FilterChain(NamedTuple):
    name: str
    hook: str  # Empty unless it is a base chain.
    drops_by_default: bool


type RuleInChain = tuple[str, Rule]
type Accept = tuple[str, str, str]  # A rule to insert: its chain, "saddr" or "daddr", and a CIDR.


class Firewall(Protocol):
    name: str
    version: int  # The IP version, or 0 for both.
    chains: list[FilterChain]
    is_dormant: bool

    def rules(self, chain: str) -> list[Rule]: ...

    def edit(self, rules: list[RuleInChain], chains: list[str], accepts: list[Accept]) -> None:
        """In one step: delete these rules and chains, and insert each accept at the top of its chain."""
