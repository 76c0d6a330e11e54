"""Finds and removes the rules that kube-router leaves behind. They would refuse every pod that it never saw."""

from nodegate.model import nets
from nodegate_dataplane import firewalls
from nodegate_dataplane.errors import KernelError
from nodegate_dataplane.firewalls import FilterChain, Firewall

from . import filter_tables
from .facts import Facts
from .finding import LEFTOVERS, Finding, State

_IPSET_PREFIXES = ("KUBE-SRC-", "KUBE-DST-", "kube-router-local-pods")
_POD_ADDRESS_FIELDS = {"forward": ("saddr", "daddr"), "input": ("saddr",)}  # By hook: where a pod's address can be.
_BOTH_FAMILIES = 0


def find_or_remove(facts: Facts) -> Finding:
    tables = [table for table in filter_tables.read_all() if _kube_router_chains(table)]
    ipsets = [name for name in firewalls.ipset_names() if name.removeprefix("inet6:").startswith(_IPSET_PREFIXES)]
    places = [table.name for table in tables]
    if ipsets:
        places.append("ipsets")

    if not places:
        return Finding(LEFTOVERS, State.OK, "none")
    if facts.sign_of_kube_router:
        return Finding(LEFTOVERS, State.OK, "kube-router is still running, so its rules stay")
    if not (facts.may_fix and facts.is_enforcing):
        fix = "once the agent is ready and kube-router is off, run nodegate doctor --fix"
        return Finding(LEFTOVERS, State.FAULT, f"its rules in {', '.join(places)} would refuse new pods", fix)
    for table in tables:
        _remove_from(table, facts.pod_cidrs)
    firewalls.destroy_ipsets(ipsets)
    return Finding(LEFTOVERS, State.FIXED, f"removed from {', '.join(places)}")


def _kube_router_chains(table: Firewall) -> list[str]:
    return [chain.name for chain in table.chains if chain.name.startswith(filter_tables.KUBE_ROUTER_CHAIN_PREFIXES)]


def _remove_from(table: Firewall, pod_cidrs: tuple[str, ...]) -> None:
    removed = _kube_router_chains(table)
    kept = [chain for chain in table.chains if chain.name not in removed]
    jumps = [(chain.name, rule) for chain in kept for rule in table.rules(chain.name) if rule.target in removed]
    table.edit(jumps, removed, _accepts_needed(table, kept, pod_cidrs))


def _accepts_needed(
    table: Firewall, chains: list[FilterChain], pod_cidrs: tuple[str, ...]
) -> list[tuple[str, str, str]]:
    """kube-router accepted what its policies allowed, and a closed chain may have relied on that."""
    cidrs = [cidr for cidr in pod_cidrs if table.version in (_BOTH_FAMILIES, nets.version(cidr))]
    accepts = []
    for chain in chains:
        if chain.hook not in _POD_ADDRESS_FIELDS or not filter_tables.default_refusal(table, chain):
            continue
        if any(rule.is_ours for rule in table.rules(chain.name)):
            continue
        if not pod_cidrs:
            raise KernelError("the host firewall may rely on them, and this node's pod CIDR is not known")
        accepts += [(chain.name, field, cidr) for field in _POD_ADDRESS_FIELDS[chain.hook] for cidr in cidrs]
    return accepts
