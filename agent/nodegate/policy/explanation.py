"""The evaluator's verdict with its reasons, as the document that `nodegate explain -o json` prints."""

from collections.abc import Iterator
from typing import Any

from nodegate.model import nets
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Port
from nodegate.model.policy import Direction, End

from . import forwarding
from .evaluator import RuleMatch, Side, evaluate, evaluate_side
from .named_ends import find_ends


def explanation(cluster: Cluster, source: str, target: str, port: Port, *, audit: bool) -> dict[str, Any]:
    client, server = find_ends(cluster, source, target)
    verdict = evaluate(cluster, client, server, port, audit=audit)
    return {
        "from": source,
        "to": target,
        "port": str(port),
        "allowed": verdict.allowed,
        "audit": verdict.lets_through and not verdict.allowed,
        "egress": _describe_side(verdict.egress),
        "ingress": _describe_side(verdict.ingress),
        "ifRoutedBy": list(_if_routed(cluster, client, server, port, audit=audit)),
    }


def _describe_side(side: Side) -> dict[str, Any]:
    return {
        "allowed": side.allowed,
        "audit": side.audit,
        "exemption": side.exemption.value if side.exemption else None,
        "isolatedBy": [policy.key for policy in side.policies if policy.isolates],
        "allowedBy": _describe_match(side.decided_by) if side.allowed else None,
        "nearestMiss": None if side.allowed else _describe_match(side.nearest_miss),
    }


def _describe_match(match: RuleMatch | None) -> dict[str, Any] | None:
    if not match:
        return None
    described = {"policy": match.policy.key, "rule": match.number, "allows": str(match.rule)}
    if not match.peer_matches and not match.port_matches:
        described["fails"] = "the peer and the port do not match"
    elif not match.peer_matches:
        described["fails"] = "the peer does not match"
    elif not match.port_matches:
        described["fails"] = "the port does not match"
    return described


def _if_routed(cluster: Cluster, client: End, server: End, port: Port, *, audit: bool) -> Iterator[dict[str, Any]]:
    """What each pod that may route for an outside end would add. Whether it does depends on the nodes' routes."""
    for pod in cluster.pods.values():
        if not pod.forwards or pod.finished:
            continue
        try:
            ranges = forwarding.permitted_ranges(cluster, pod)
        except forwarding.AnnotationIgnored:
            continue
        for direction in Direction:
            own = direction.own(client, server)
            is_outside = own.address and not own.pod and not own.node
            if is_outside and nets.within(own.address, ranges):
                routed = End(own.address, pod)
                ends = (routed, server) if direction is Direction.EGRESS else (client, routed)
                side = evaluate_side(cluster, direction, *ends, port, audit=audit)
                yield {"pod": pod.key, "direction": direction.value, **_describe_side(side)}
