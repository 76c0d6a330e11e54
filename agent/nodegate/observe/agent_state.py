"""What the running parts of the agent say of themselves at one moment, for `status` and `scrape`."""

from dataclasses import dataclass
from typing import NamedTuple

from nodegate_bpf.loader import Carried


class WatchState(NamedTuple):
    resource_version: int
    silent_seconds: float
    relists: int


@dataclass(frozen=True, kw_only=True)
class AgentState:
    why_unready: str
    is_enforcing: bool
    commit_problem: str
    refused_commands: list[str]  # Allowing rules that nftables did not accept.
    is_current: bool
    source_problem: str
    watches: dict[str, WatchState]  # By resource.
    guard: str
    unguarded_because: str
    leader: str | None  # None where this agent takes no part in the election.
    virtual_ips: list[str]
    skipped_peers: list[str]
    unconfirmed_nodes: dict[str, set[str]]  # By address.
    paths: dict[str, str]  # The agent's own, by the name of their flag.
    fast_path_state: str
    fast_path_carried: Carried | None  # None where its programs are not loaded.
