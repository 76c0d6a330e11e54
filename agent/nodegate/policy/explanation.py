"""The evaluator's verdict on two named ends, with its reasons, as plain data."""

import copy
import difflib
from collections.abc import Iterator
from typing import Any

from nodegate.model import nets
from nodegate.model.cluster import Cluster
from nodegate.model.directory import AddressDirectory
from nodegate.model.errors import Problem
from nodegate.model.objects import Port, PortRange, Rule

from .compiler.forwarding import declared_ranges
from .evaluator import End, Match, Side, evaluate, side
from .matrix import end_of, workload_name


def _at_address(cluster: Cluster, text: str) -> End:
    try:
        address = nets.canonical(text)
    except ValueError:
        raise Problem(f"{text!r} is neither NAMESPACE/NAME nor an address") from None
    directory = AddressDirectory(cluster, "")
    for pod in cluster.pods.values():
        if address in pod.addresses or (pod.published and address in pod.published.addresses):
            directory.pod_changed(None, pod)
    if owner := directory.owners.get(address):
        return End(address, owner.pod)
    return End(address, None, next((n.key for n in cluster.nodes.values() if address in n.internal + n.external), ""))


def _named(cluster: Cluster, key: str, version: int) -> End:
    pods = (each for each in cluster.pods_in[key.partition("/")[0]].values() if workload_name(each) == key)
    pod = cluster.pods.get(key) or min(pods, key=lambda each: (each.finished, each.key), default=None)
    if not pod:
        close = difflib.get_close_matches(key, list({workload_name(each) for each in cluster.pods.values()})[:2000], 1)
        raise Problem(f"no pod or workload is named {key}" + (f"; did you mean {close[0]}?" if close else ""))
    return end_of(pod, version)


def _ports(each: PortRange) -> str:
    if each.name or each.first:
        span = each.first if each.first == each.last else f"{each.first}-{each.last}"
        return f"{each.name or span}/{each.protocol.upper()}"
    return f"any {each.protocol.upper()} port"


def _describe(rule: Rule) -> str:
    who = "anyone" if rule.anyone else " or ".join(map(str, (*rule.peers, *rule.blocks))) or "nobody"
    return f"{who}, on {', '.join(map(_ports, rule.ports)) or 'any port'}"


def _match(match: Match | None) -> dict[str, Any] | None:
    if not match:
        return None
    wrong = ["the peer"] * (not match.peer_matches) + ["the port"] * (not match.port_matches)
    fails = {"fails": f"{' and '.join(wrong)} {'do' if wrong[1:] else 'does'} not match"} if wrong else {}
    return {"policy": match.policy.key, "rule": match.number, "allows": _describe(match.rule), **fails}


def _side(side: Side) -> dict[str, Any]:
    return {
        "allowed": side.allowed,
        "audit": side.audit,
        "exemption": side.exemption or None,
        "isolatedBy": [each.key for each in side.isolating],
        "allowedBy": _match(side.allowed_by),
        "nearestMiss": None if side.allowed else _match(side.nearest_miss),
    }


def _if_routed(cluster: Cluster, client: End, server: End, port: Port, *, audit: bool) -> Iterator[dict[str, Any]]:
    """What each pod that may route for an outside end would add. Whether it does depends on the nodes' routes."""
    for pod in cluster.pods.values():
        namespace = cluster.namespaces.get(pod.namespace) if pod.forwards else None
        if pod.finished or not (namespace and namespace.allows_forwarding):
            continue
        try:
            ranges = declared_ranges(pod)
        except ValueError:
            continue
        for direction, end in (("egress", client), ("ingress", server)):
            if end.address and not (end.pod or end.node) and nets.within(end.address, ranges):
                routed = end._replace(pod=pod)
                ends = (routed, server) if direction == "egress" else (client, routed)
                yield {
                    "pod": pod.key,
                    "direction": direction,
                    **_side(side(cluster, direction, *ends, port, audit=audit)),
                }


def explanation(cluster: Cluster, source: str, target: str, port: Port, *, audit: bool) -> dict[str, Any]:
    version = next((nets.version(each) for each in (source, target) if "/" not in each), 0)
    client, server = (_named(cluster, e, version) if "/" in e else _at_address(cluster, e) for e in (source, target))
    if client.pod and client.pod is server.pod and client.pod.controller:
        # Between two replicas, not from a pod to itself.
        server = server._replace(pod=copy.copy(client.pod)) if workload_name(client.pod) == target else server
    verdict = evaluate(cluster, client, server, port, audit=audit)
    return {
        "from": source,
        "to": target,
        "port": str(port),
        "allowed": verdict.allowed,
        "audit": not verdict.allowed and all(each.allowed or each.audit for each in verdict),
        "egress": _side(verdict.egress),
        "ingress": _side(verdict.ingress),
        "ifRoutedBy": list(_if_routed(cluster, client, server, port, audit=audit)),
    }
