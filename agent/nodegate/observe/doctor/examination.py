"""Runs the checks.

The agent runs this module as a child process, so that it keeps none of the checks' libraries in memory. The child
takes a kubeconfig as its argument, reads `Facts` from standard input, and prints the findings, both as JSON.
"""

import asyncio
import sys

import msgspec

from nodegate.model.errors import Problem
from nodegate.sources.api.client import Api

from . import checks
from .facts import Facts
from .finding import Finding, State


def examine(facts: Facts, kubeconfig: str | None) -> list[Finding]:
    """`kubeconfig` is empty for the pod's service account, and None where there is no cluster."""
    findings: list[Finding] = []
    for check in checks.NODE_CHECKS:
        result = check(facts)
        findings += result if isinstance(result, list) else [result]
    if kubeconfig is not None:
        findings += asyncio.run(_examine_cluster(facts, kubeconfig))
    return findings


async def _examine_cluster(facts: Facts, kubeconfig: str) -> list[Finding]:
    try:
        async with Api(kubeconfig) as api:
            return await asyncio.gather(*(check(facts, api) for check in checks.CLUSTER_CHECKS))
    except Problem as error:
        fix = "check --kubeconfig, and apply deploy/rbac with kubectl apply -k"
        return [Finding("API server", State.FAULT, str(error), fix)]


def _serve_agent(kubeconfig: str) -> None:
    facts = msgspec.json.decode(sys.stdin.buffer.read(), type=Facts)
    facts = msgspec.structs.replace(facts, may_fix=facts.kube_router_is_off)
    sys.stdout.buffer.write(msgspec.json.encode(examine(facts, kubeconfig)))


if __name__ == "__main__":
    _serve_agent(sys.argv[1])
