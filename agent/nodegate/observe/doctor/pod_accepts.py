"""Lets pods through a host firewall that drops by default, in place of kube-router.

kube-router accepts, in iptables' filter table, whatever its policies allow. A host may rely on that without its owner
knowing. So where kube-router has been seen, pods' traffic stays accepted. Where it has not, nobody can tell whether the
firewall is meant to keep pods out, and they get only the API server, without which no cluster works.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from nodegate.cni.removal import KUBE_ROUTER_SEEN
from nodegate.model import nets
from nodegate_dataplane.errors import KernelError
from nodegate_dataplane.firewalls import Accept, FilterChain, Firewall

from . import filter_tables
from .facts import Facts
from .finding import POD_ACCEPTS, Finding, State

_BOTH_FAMILIES = 0


def keep(facts: Facts) -> list[Finding]:
    """A reboot or a reload of the firewall removes our rules, so this puts them back."""
    tables = [table for table in filter_tables.read_all() if table.is_iptables]
    was_seen = _has_seen_kube_router(facts, tables)
    if not (facts.may_fix and facts.is_enforcing and facts.pod_cidrs) or facts.sign_of_kube_router:
        return []
    findings = []
    for table in tables:
        if was_seen:
            accepts, traffic = for_all_traffic(table, table.chains, facts.pod_cidrs), "pods' traffic"
        else:
            accepts, traffic = list(_for_api_servers(table, facts)), "pods' traffic to the API server"
        ours = [
            (chain.name, rule)
            for chain in _chains_for_pods(table.chains)
            for rule in table.rules(chain.name)
            if rule.is_ours
        ]
        widened = [(chain, rule) for chain, rule in ours if rule.has_lost_its_port]
        if accepts or widened:
            table.edit(widened, [], accepts)
            message = f"{table.name} drops by default, so it now accepts {traffic}, as under kube-router"
            findings.append(Finding(POD_ACCEPTS, State.FIXED, message))
        elif ours:
            findings.append(Finding(POD_ACCEPTS, State.OK, f"{table.name} accepts {traffic}"))
    return findings


def for_all_traffic(table: Firewall, chains: list[FilterChain], pod_cidrs: tuple[str, ...]) -> list[Accept]:
    accepts = []
    for chain in _chains_for_pods(chains):
        if not filter_tables.refusal_of_pods(table, chain):
            continue
        if not pod_cidrs:
            raise KernelError("the host firewall may rely on them, and this node's pod CIDR is not known")
        for cidr in _of_its_family(table, pod_cidrs):
            accepts.append(Accept(chain.name, source=cidr))
            if chain.hook == "forward":
                accepts.append(Accept(chain.name, destination=cidr))
    return accepts


def _for_api_servers(table: Firewall, facts: Facts) -> Iterator[Accept]:
    for chain in _chains_for_pods(table.chains):
        if not filter_tables.refusal_of_pods(table, chain):
            continue
        comments = {rule.comment for rule in table.rules(chain.name) if rule.has_port}
        for address, port in facts.api_servers:
            for cidr in _of_its_family(table, facts.pod_cidrs):
                is_on_the_way = chain.hook == "forward" or address in facts.node_addresses
                accept = Accept(chain.name, cidr, address, port)
                if is_on_the_way and nets.version(cidr) == nets.version(address) and accept.comment not in comments:
                    yield accept


def _has_seen_kube_router(facts: Facts, tables: list[Firewall]) -> bool:
    """Its chains go at a reboot, and so do the rules that we put in their place. So a file remembers both."""
    is_seen = any(
        filter_tables.kube_router_chains(table)
        or any(rule.accepts_all_pods for chain in _chains_for_pods(table.chains) for rule in table.rules(chain.name))
        for table in tables
    )
    if not facts.lib_dir:
        return is_seen
    record = Path(facts.lib_dir, KUBE_ROUTER_SEEN)
    if is_seen and facts.agent is None:
        with contextlib.suppress(OSError):  # The agent reports a lib directory that it cannot write to.
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()
    return is_seen or record.exists()


def _chains_for_pods(chains: list[FilterChain]) -> list[FilterChain]:
    return [chain for chain in chains if chain.hook in ("input", "forward")]


def _of_its_family(table: Firewall, cidrs: tuple[str, ...]) -> list[str]:
    return [cidr for cidr in cidrs if table.version in (_BOTH_FAMILIES, nets.version(cidr))]
