"""Checks that need the network: the agent's permissions, and the other agents' port."""

import asyncio
import random

import msgspec

from nodegate.model import kinds, names, nets
from nodegate.sources.api.client import Api

from .facts import Facts
from .finding import Finding, verdict

_PEERS_TRIED = 50
_NEEDED = (
    *((verb, kind.group, kind.plural) for kind in kinds.WATCHED for verb in ("list", "watch")),
    *((verb, kinds.LEASE.group, "leases") for verb in ("get", "list", "watch", "create", "update", "patch")),
    ("patch", "", "pods/status"),
    ("patch", "", "services/status"),
    ("get", "", "nodes"),
    ("patch", "", "nodes"),
    ("create", "", "events"),
)


async def permissions(api: Api, facts: Facts) -> Finding:
    async def lacks(verb: str, group: str, path: str) -> str:
        resource, _, subresource = path.partition("/")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        asked["namespace"] = facts.lease_namespace if resource == "leases" else ""
        body = {"spec": {"resourceAttributes": asked}}
        answer = await api.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", body)
        return "" if msgspec.json.decode(answer)["status"]["allowed"] else f"{verb} {path}"

    missing = ", ".join(filter(None, [await lacks(*each) for each in _NEEDED]))
    return verdict(
        "RBAC", missing and f"the agent may not {missing}", "apply deploy/rbac with kubectl apply -k", "complete"
    )


async def peers(facts: Facts) -> Finding:
    async def is_silent(name: str) -> str:
        target = facts.peers[name]
        source = next(((each, 0) for each in facts.own_addresses if nets.version(each) == nets.version(target)), None)
        try:
            async with asyncio.timeout(3):
                reader, writer = await asyncio.open_connection(target, names.PEER_PORT, local_addr=source)
                writer.write(b"{}\n")
                answer = await reader.readline()
                writer.close()
        except OSError, ValueError:
            return name
        return "" if answer else name

    if not facts.does_policy:
        return Finding("peers", "ok", "not needed, since the policy job is off")
    tried = random.sample(sorted(facts.peers), min(len(facts.peers), _PEERS_TRIED))
    if silent := sorted(filter(None, await asyncio.gather(*map(is_silent, tried)))):
        fix = f"open TCP {names.PEER_PORT} between the nodes' InternalIPs, and see that their agents run"
        return Finding("peers", "warning", f"no agent answers on {', '.join(silent)}", fix)
    return Finding("peers", "ok", f"{len(tried)} of {len(tried)} other nodes answer")
