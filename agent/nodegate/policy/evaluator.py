"""The plain evaluator: NetworkPolicy as its specification reads, with no nftables in it.

It is the oracle of the tests and the engine of `explain` and `matrix`. `side` is the NetworkPolicy tier:
a tier above it would be asked first, and one below it where no policy isolates.
"""

from collections.abc import Iterator
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.cluster import Cluster
from nodegate.model.objects import PROTOCOLS, Peer, Pod, Policy, Port, Rule

Spans = dict[str, list[tuple[int, int]]]
EVERY_PORT: Spans = {each: [(0, 65535)] for each in PROTOCOLS}


class End(NamedTuple):
    """One end of a flow. `pod` is None for anything but a pod with its own network; `node` is set for a node."""

    address: str = ""
    pod: Pod | None = None
    node: str = ""


class Match(NamedTuple):
    policy: Policy
    number: int  # The rule's place in its list, from 1.
    rule: Rule
    peer_matches: bool
    port_matches: bool


class Side(NamedTuple):
    isolating: list[Policy]
    rules: list[Match]
    audit: bool = False
    exemption: str = ""

    @property
    def allowed_by(self) -> Match | None:
        return next((each for each in self.rules if each.peer_matches and each.port_matches), None)

    @property
    def allowed(self) -> bool:
        return not self.isolating or self.allowed_by is not None

    @property
    def nearest_miss(self) -> Match | None:
        return max(self.rules, key=lambda each: (each.peer_matches, each.port_matches), default=None)


class Verdict(NamedTuple):
    egress: Side
    ingress: Side

    @property
    def allowed(self) -> bool:
        return self.egress.allowed and self.ingress.allowed


def peer_selects(cluster: Cluster, peer: Peer, pod: Pod) -> bool:
    return peer.reaches(pod.namespace, cluster.namespaces.get(pod.namespace)) and peer.pods.matches(pod.labels)


def admits(cluster: Cluster, rule: Rule, other: End) -> bool:
    if rule.anyone or (other.address and nets.within(other.address, rule.blocks)):
        return True
    return other.pod is not None and any(peer_selects(cluster, peer, other.pod) for peer in rule.peers)


def open_ports(rule: Rule, server: Pod | None) -> Iterator[tuple[str, int, int]]:
    if not rule.ports:
        yield from ((each, 0, 65535) for each in PROTOCOLS)
    for each in rule.ports:
        if not each.name:
            yield each.protocol, each.first, each.last
        elif server and (number := server.port_named(each.name, each.protocol)):
            yield each.protocol, number, number


def side(cluster: Cluster, direction: str, client: End, server: End, port: Port, *, audit: bool = False) -> Side:
    own, other = (client, server) if direction == "egress" else (server, client)
    if own.pod is None:
        return Side([], [], exemption="not a pod")
    if own.pod is other.pod:
        return Side([], [], exemption="a pod always reaches itself")
    if direction == "ingress" and other.node and other.node == own.pod.node:
        return Side([], [], exemption="a pod's own node always reaches it")

    def opens(rule: Rule) -> bool:
        spans = open_ports(rule, server.pod)
        return not rule.ports or any(name == port.protocol and low <= port.number <= high for name, low, high in spans)

    isolating = cluster.isolating(own.pod, direction)
    rules = [
        Match(policy, number, rule, admits(cluster, rule, other), opens(rule))
        for policy in isolating
        for number, rule in enumerate(policy.rules[direction], 1)
    ]
    namespace = cluster.namespaces.get(own.pod.namespace)
    return Side(isolating, rules, audit or bool(namespace and namespace.audit))


def evaluate(cluster: Cluster, client: End, server: End, port: Port, *, audit: bool = False) -> Verdict:
    return Verdict(*(side(cluster, each, client, server, port, audit=audit) for each in ("egress", "ingress")))
