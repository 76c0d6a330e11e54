"""Runs every check. As a program it serves the agent, which sends its facts and keeps none of the libraries."""

import asyncio
import sys

import msgspec

from nodegate.model.errors import Problem
from nodegate.sources.api.client import Api
from nodegate_dataplane.errors import KernelError

from . import cluster_checks, firewall_checks, guard_checks, node_checks
from .facts import Facts
from .finding import Finding


def on_node(facts: Facts, *, fix: bool) -> list[Finding]:
    findings = [node_checks.kernel(), node_checks.bridge_netfilter(), node_checks.forwarding(facts)]
    findings += [node_checks.plugin(facts), *node_checks.rivals(facts), guard_checks.saved_rulesets(facts)]
    try:
        findings.append(firewall_checks.leftovers(facts, remove=fix and facts.is_enforcing))
        findings += firewall_checks.host_firewall()
    except (KernelError, OSError) as error:
        fix_text = "run as root; iptables-legacy needs the extra nodegate[legacy]"
        findings.append(Finding("host firewall", "warning", f"cannot examine other programs' rules: {error}", fix_text))
    return findings


async def in_cluster(facts: Facts, kubeconfig: str) -> list[Finding]:
    try:
        async with Api(kubeconfig) as api:
            return list(await asyncio.gather(cluster_checks.permissions(api, facts), cluster_checks.peers(facts)))
    except Problem as error:
        return [unreachable(error)]


def unreachable(error: Problem) -> Finding:
    return Finding("API server", "fault", str(error), "check --kubeconfig, and apply deploy/rbac with kubectl apply -k")


if __name__ == "__main__":
    given = msgspec.json.decode(sys.stdin.buffer.read(), type=Facts)
    found = on_node(given, fix=given.kube_router_is_off) + asyncio.run(in_cluster(given, sys.argv[1]))
    sys.stdout.buffer.write(msgspec.json.encode(found))
