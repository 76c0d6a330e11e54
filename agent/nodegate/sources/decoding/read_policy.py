"""Translates a NetworkPolicy into the rule model, with the API server's defaulting."""

import re
from collections.abc import Sequence

from nodegate.model import nets
from nodegate.model.label_selector import Selector
from nodegate.model.policy import (
    Action,
    AddressRanges,
    Anyone,
    AnyPort,
    Direction,
    NamedPort,
    Peer,
    Pods,
    Policy,
    PortRange,
    Ports,
    Rule,
    Tier,
)

from . import selectors, wire
from .read_core import protocol

_POLICY_TYPES = {"Ingress": Direction.INGRESS, "Egress": Direction.EGRESS}
_PORT_NAME = re.compile(r"(?=.*[a-z])[a-z0-9-]{1,15}")


def policy(source: wire.Policy) -> Policy:
    """A policy that cannot be understood isolates, allows nothing, and says why in `problem`."""
    spec, metadata = source.spec, source.metadata
    types = spec.policy_types or (["Ingress", "Egress"] if spec.egress else ["Ingress"])
    has_unknown_type = not set(types) <= _POLICY_TYPES.keys()
    directions = [direction for name, direction in _POLICY_TYPES.items() if name in types or has_unknown_type]
    subject = Selector()
    try:
        subject = selectors.read(spec.pod_selector)
        if has_unknown_type:
            raise ValueError(f"policyTypes {types} holds something other than Ingress and Egress")
        rules = {direction: _rules(spec, direction, metadata.namespace) for direction in directions}
    except ValueError as error:
        return Policy(key=metadata.key, selector=subject, rules=dict.fromkeys(directions, ()), problem=str(error))
    return Policy(key=metadata.key, selector=subject, rules=rules)


def unreadable_policy(key: str, error: Exception) -> Policy:
    """What it selects is unknown, so it isolates every pod of its namespace and allows nothing."""
    return Policy(key=key, selector=Selector(), rules=dict.fromkeys(Direction, ()), problem=str(error))


def _rules(spec: wire.PolicySpec, direction: Direction, namespace: str) -> tuple[Rule, ...]:
    sources: Sequence[wire.IngressRule | wire.EgressRule] | None
    sources = spec.ingress if direction is Direction.INGRESS else spec.egress
    return tuple(_rule(source, namespace) for source in sources or ())


def _rule(source: wire.IngressRule | wire.EgressRule, namespace: str) -> Rule:
    """In a NetworkPolicy, a list of peers or of ports that is absent or empty restricts nothing."""
    peers = _peers(source.peers, namespace) if source.peers else (Anyone(),)
    ports = tuple(map(_ports, source.ports)) if source.ports else (AnyPort(),)
    return Rule(peers, ports, Action.ALLOW, Tier.NETWORK_POLICY)


def _peers(sources: list[wire.Peer | None], own_namespace: str) -> tuple[Peer, ...]:
    """Sorted, and with all ipBlocks as one peer, so that the order in which they are written changes no chain."""
    pods: set[Pods] = set()
    ranges: list[nets.Range] = []
    for source in sources:
        if source is None or bool(source.ip_block) == bool(source.pod_selector or source.namespace_selector):
            raise ValueError("a peer needs either an ipBlock, or a podSelector, a namespaceSelector or both")
        if block := source.ip_block:
            ranges += nets.subtract(nets.Range.parse(block.cidr), nets.parse_list(block.holes or ()))
        elif source.namespace_selector:
            pods.add(Pods(selectors.read(source.namespace_selector), selectors.read(source.pod_selector)))
        else:
            pods.add(Pods(own_namespace, selectors.read(source.pod_selector)))
    peers: list[Peer] = [*sorted(pods, key=_order_of_pods)]
    if ranges:
        peers.append(AddressRanges(nets.merge(ranges)))
    return tuple(peers)


def _order_of_pods(pods: Pods) -> tuple[bool, str | Selector, Selector]:
    # The first part keeps a namespace's name from being compared with a selector.
    return isinstance(pods.namespace, str), pods.namespace, pods.selector


def _ports(source: wire.PolicyPort) -> Ports:
    port_protocol = protocol(source.protocol)
    if isinstance(source.port, int):
        last = source.port if source.end_port is None else source.end_port
        if not 0 < source.port <= last:
            raise ValueError(f"port {source.port} is 0, or above its endPort")
        return PortRange(port_protocol, source.port, last)
    if source.end_port is not None:
        raise ValueError("endPort needs a numeric port")
    if source.port is None:
        return PortRange(port_protocol)
    if not _PORT_NAME.fullmatch(source.port):
        raise ValueError(f"port {source.port!r} is not a port name; write a number without quotes")
    return NamedPort(port_protocol, source.port)
