"""What a filter table looks like, whichever kind it is."""

from typing import Any, NamedTuple, Protocol

# Each rule that nodegate inserts into another program's table has a comment, by which a later agent knows it.
_OUR_PREFIX = "nodegate: "
_ALL_PODS = f"{_OUR_PREFIX}pod traffic"


class Rule(NamedTuple):
    target: str  # A verdict in lower case, or a chain's name.
    is_unconditional: bool
    comment: str
    has_port: bool  # Whether it matches on a TCP port.
    handle: Any  # What its own table needs to delete it.

    @property
    def is_ours(self) -> bool:
        return self.comment.startswith(_OUR_PREFIX)

    @property
    def accepts_all_pods(self) -> bool:
        return self.comment == _ALL_PODS

    @property
    def has_lost_its_port(self) -> bool:
        """iptables-save before 1.8.8 leaves out a port that nft has written, so a restore makes the rule wider."""
        return self.is_ours and not self.accepts_all_pods and not self.has_port


class FilterChain(NamedTuple):
    name: str
    hook: str  # Empty unless it is a base chain.
    drops_by_default: bool


class Accept(NamedTuple):
    """A rule to insert. `source` and `destination` are each a CIDR, an address, or empty."""

    chain: str
    source: str = ""
    destination: str = ""
    tcp_port: int | None = None

    @property
    def comment(self) -> str:
        return f"{_OUR_PREFIX}pods to {self.destination} port {self.tcp_port}" if self.tcp_port else _ALL_PODS


type RuleInChain = tuple[str, Rule]


class Firewall(Protocol):
    name: str
    version: int  # The IP version, or 0 for both.
    chains: list[FilterChain]
    is_dormant: bool
    is_iptables: bool  # Whether it is the filter table of iptables, in either of its forms.

    def rules(self, chain: str) -> list[Rule]: ...

    def edit(self, rules: list[RuleInChain], chains: list[str], accepts: list[Accept]) -> None:
        """In one step: delete these rules and chains, and insert each accept at the top of its chain."""
