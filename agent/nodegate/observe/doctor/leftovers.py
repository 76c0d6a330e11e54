"""Finds and removes the rules that kube-router leaves behind. They would refuse every pod that it never saw."""

from nodegate_dataplane import firewalls
from nodegate_dataplane.firewalls import Firewall

from . import filter_tables, pod_accepts
from .facts import Facts
from .finding import LEFTOVERS, Finding, State

_IPSET_PREFIXES = ("KUBE-SRC-", "KUBE-DST-", "kube-router-local-pods")
# In the comment of the rules that accept whatever has kube-router's mark. Any other program may come to use that bit.
_ACCEPT_COMMENT = "explicitly ACCEPT traffic that compl"


def find_or_remove(facts: Facts) -> Finding:
    tables = [table for table in filter_tables.read_all() if filter_tables.kube_router_chains(table)]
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


def _remove_from(table: Firewall, pod_cidrs: tuple[str, ...]) -> None:
    removed = filter_tables.kube_router_chains(table)
    kept = [chain for chain in table.chains if chain.name not in removed]
    rules = [
        (chain.name, rule)
        for chain in kept
        for rule in table.rules(chain.name)
        if rule.target in removed or _ACCEPT_COMMENT in rule.comment
    ]
    table.edit(rules, removed, pod_accepts.for_all_traffic(table, kept, pod_cidrs))
