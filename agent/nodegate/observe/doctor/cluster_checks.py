"""Checks that need the network: the agent's permissions, and the other agents' port."""

import asyncio
import random
from typing import NamedTuple

import msgspec

from nodegate.model import kinds, names, nets
from nodegate.sources.api.client import Api

from .facts import Facts
from .finding import Finding, State

_MAX_PEERS_TRIED = 50
_PEER_TIMEOUT_SECONDS = 3


class _Permission(NamedTuple):
    verb: str
    group: str
    resource: str  # As RBAC writes it, such as "pods/status".


_NEEDED_PERMISSIONS = (
    *(_Permission(verb, kind.group, kind.plural) for kind in kinds.WATCHED for verb in ("list", "watch")),
    *(_Permission(verb, kinds.LEASE.group, "leases") for verb in ("get", "list", "watch", "create", "update", "patch")),
    _Permission("patch", "", "pods/status"),
    _Permission("patch", "", "services/status"),
    _Permission("patch", kinds.POOL.group, "addresspools/status"),
    _Permission("get", "", "nodes"),
    _Permission("patch", "", "nodes"),
    _Permission("create", "", "events"),
)


async def permissions(facts: Facts, api: Api) -> Finding:
    missing = []
    for permission in _NEEDED_PERMISSIONS:
        if not await _is_granted(permission, facts, api):
            missing.append(f"{permission.verb} {permission.resource}")
    if missing:
        message = f"the agent may not {', '.join(missing)}"
        return Finding("RBAC", State.FAULT, message, "apply deploy/rbac with kubectl apply -k")
    return Finding("RBAC", State.OK, "complete")


async def _is_granted(permission: _Permission, facts: Facts, api: Api) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    attributes = {
        "verb": permission.verb,
        "group": permission.group,
        "resource": resource,
        "subresource": subresource,
        "namespace": facts.lease_namespace if resource == "leases" else "",
    }
    review = {"spec": {"resourceAttributes": attributes}}
    answer = await api.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    return bool(msgspec.json.decode(answer)["status"]["allowed"])


async def peers(facts: Facts, _api: Api) -> Finding:
    if not facts.does_policy:
        return Finding("peers", State.OK, "not needed, since the policy job is off")
    tried = random.sample(sorted(facts.peers), min(len(facts.peers), _MAX_PEERS_TRIED))
    answers = await asyncio.gather(*(_agent_answers(facts.peers[node], facts) for node in tried))
    silent = sorted(node for node, has_answered in zip(tried, answers, strict=True) if not has_answered)
    if silent:
        fix = f"open TCP {names.PEER_PORT} between the nodes' InternalIPs, and see that their agents run"
        return Finding("peers", State.WARNING, f"no agent answers on {', '.join(silent)}", fix)
    return Finding("peers", State.OK, f"{len(tried)} of {len(tried)} other nodes answer")


async def _agent_answers(address: str, facts: Facts) -> bool:
    # An agent answers only connections from a node's own address.
    sources = [own for own in facts.own_addresses if nets.version(own) == nets.version(address)]
    local_end = (sources[0], 0) if sources else None
    try:
        async with asyncio.timeout(_PEER_TIMEOUT_SECONDS):
            reader, writer = await asyncio.open_connection(address, names.PEER_PORT, local_addr=local_end)
            writer.write(b"{}\n")
            answer = await reader.readline()
            writer.close()
    except OSError, ValueError:
        return False
    return bool(answer)


def left_out(facts: Facts) -> list[Finding]:
    """So that a list with no fault is not taken for a whole one."""
    if facts.has_credentials:
        return []
    return [Finding("cluster", State.OK, "not checked, since no --kubeconfig is given")]
