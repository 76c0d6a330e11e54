"""NetworkPolicies from their wire form, with the API server's defaulting."""

import re

from nodegate.model import nets
from nodegate.model.objects import Peer, Policy, PortRange, Requirement, Rule, Selector

from . import wire
from .read_core import protocol

_PORT_NAME = re.compile(r"(?=.*[a-z])[a-z0-9-]{1,15}")


def policy(source: wire.Policy) -> Policy:
    """A policy that cannot be understood isolates, allows nothing, and says why in `problem`."""
    spec, metadata = source.spec, source.metadata
    types = spec.policy_types or ["Ingress", *(["Egress"] if spec.egress else [])]
    known = set(types) <= {"Ingress", "Egress"}
    listed: dict[str, list[wire.IngressRule] | list[wire.EgressRule]] = {
        "Ingress": spec.ingress or [],
        "Egress": spec.egress or [],
    }
    isolated = [each for each in listed if each in types or not known]
    pods = Selector()
    try:
        pods = selector(spec.pod_selector)
        if not known:
            raise ValueError(f"policyTypes {types} holds something other than Ingress and Egress")
        rules = {way.lower(): tuple(_rule(each, metadata.namespace) for each in listed[way]) for way in isolated}
    except ValueError as error:
        return Policy(key=metadata.key, selector=pods, rules={way.lower(): () for way in isolated}, problem=str(error))
    return Policy(key=metadata.key, selector=pods, rules=rules)


def selector(source: wire.Selector | None) -> Selector:
    if source is None:
        return Selector()
    found = {Requirement(key, "In", (value,)) for key, value in (source.match_labels or {}).items()}
    for each in source.match_expressions or ():
        if each.operator not in (("In", "NotIn") if each.values else ("Exists", "DoesNotExist")):
            raise ValueError(
                f"operator {each.operator!r} on {each.key!r}: use In or NotIn with values, "
                "or Exists or DoesNotExist without"
            )
        found.add(Requirement(each.key, each.operator, tuple(sorted(set(each.values or ())))))
    return Selector(tuple(sorted(found)))


def _rule(source: wire.IngressRule | wire.EgressRule, namespace: str) -> Rule:
    peers, blocks = set(), []
    for each in source.peers or ():
        if each is None or bool(each.ip_block) == bool(each.pod_selector or each.namespace_selector):
            raise ValueError("a peer needs either an ipBlock, or a podSelector, a namespaceSelector or both")
        if each.ip_block:
            blocks += nets.subtract(nets.Range.parse(each.ip_block.cidr), nets.parse_list(each.ip_block.holes or ()))
        else:
            own = "" if each.namespace_selector else namespace
            peers.add(Peer(own, selector(each.namespace_selector), selector(each.pod_selector)))
    ports = tuple(_ports(each) for each in source.ports or ())
    return Rule(not source.peers, tuple(sorted(peers)), nets.merge(blocks), ports)


def _ports(source: wire.PolicyPort) -> PortRange:
    name, first, last = protocol(source.protocol), source.port, source.end_port
    if isinstance(first, int):
        if not 0 < first <= (first if last is None else last):
            raise ValueError(f"port {first} is 0, or above its endPort")
        return PortRange(name, first, last or first)
    if last is not None:
        raise ValueError("endPort needs a numeric port")
    if first is not None and not _PORT_NAME.fullmatch(first):
        raise ValueError(f"port {first!r} is not a port name; write a number without quotes")
    return PortRange(name, name=first or "")
