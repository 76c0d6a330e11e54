"""Which ports each workload may open on each other.

It says what the evaluator would say of every pair of pods, without asking about each: one pod stands for its class,
each peer is matched once against each class, and each combination of rules is decided once.
"""

import functools
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from nodegate.model.cluster import Cluster
from nodegate.model.objects import MAX_PORT, PROTOCOLS, Pod
from nodegate.model.policy import Direction, Peer, Rule, exemption, rules_in_order
from nodegate.model.port_set import ALL_PORTS, PortSet, PortSpan

from .evaluator import decide
from .pod_classes import PodClass, pod_classes

type AllowedPorts = tuple[PortSpan, ...]

# The matrix leaves out port 0 and the protocols that have no ports.
_SHOWN_PORTS = PortSet.of(PortSpan(protocol, 1, MAX_PORT) for protocol in PROTOCOLS)


class _Allowance(Struct, frozen=True):
    """What one class may do in one direction with each other class, which is known by its index."""

    usual: PortSet
    exceptions: dict[int, PortSet]


_UNRESTRICTED = _Allowance(ALL_PORTS, {})


class _Allowances:
    def __init__(self, cluster: Cluster, classes: list[PodClass]) -> None:
        self._cluster = cluster
        self._classes = classes
        self._host_network_indexes = [index for index, pod_class in enumerate(classes) if pod_class.end.node]
        self._indexes_by_peer: dict[Peer, set[int]] = {}
        self._decided: dict[tuple[tuple[Rule, ...], object], PortSet] = {}

    def of(self, own: PodClass, direction: Direction) -> _Allowance:
        policies = self._cluster.policies_selecting(own.end.pod, direction) if own.end.pod else []
        if not policies:
            return _UNRESTRICTED
        allowance = self._by_rules(own, direction, rules_in_order(policies, direction))
        for index in self._host_network_indexes:
            if _has_exempt_pair(direction, own, self._classes[index]):
                allowance.exceptions[index] = ALL_PORTS
        return allowance

    def _by_rules(self, own: PodClass, direction: Direction, rules: list[Rule]) -> _Allowance:
        matching = [self._indexes_matching(rule) for rule in rules]
        # A class is an exception if a rule singles it out, or takes a port's number from it.
        exceptional: set[int] = set()
        for rule, indexes in zip(rules, matching, strict=True):
            if len(indexes) < len(self._classes) or (direction is Direction.EGRESS and rule.has_named_port):
                exceptional |= indexes

        usual_rules = []
        rules_by_index: dict[int, list[Rule]] = {index: [] for index in exceptional}
        for rule, indexes in zip(rules, matching, strict=True):
            # Rules that differ only in their peers lead to the same decision.
            without_peers = replace(rule, peers=())
            if len(indexes) == len(self._classes):
                usual_rules.append(without_peers)
            for index in indexes & exceptional:
                rules_by_index[index].append(without_peers)

        has_named_port = any(rule.has_named_port for rule in rules)
        own_as_server = own.end.pod if has_named_port and direction is Direction.INGRESS else None
        other_is_server = has_named_port and direction is Direction.EGRESS
        exceptions = {}
        for index, matching_rules in rules_by_index.items():
            server = self._classes[index].end.pod if other_is_server else own_as_server
            exceptions[index] = self._allowed_ports(matching_rules, server)
        return _Allowance(self._allowed_ports(usual_rules, own_as_server), exceptions)

    def _indexes_matching(self, rule: Rule) -> set[int]:
        namespaces = self._cluster.namespaces
        indexes: set[int] = set()
        for peer in rule.peers:
            if peer not in self._indexes_by_peer:
                self._indexes_by_peer[peer] = {
                    index for index, other in enumerate(self._classes) if peer.matches(other.end, namespaces)
                }
            indexes |= self._indexes_by_peer[peer]
        return indexes

    def _allowed_ports(self, rules: list[Rule], server: Pod | None) -> PortSet:
        key = tuple(rules), server.named_ports if server else ()
        allowed = self._decided.get(key)
        if allowed is None:
            allowed = self._decided[key] = decide(rules, server).allowed
        return allowed


def _has_exempt_pair(direction: Direction, own: PodClass, other: PodClass) -> bool:
    shared_nodes = own.ends_by_node.keys() & other.ends_by_node.keys()
    return any(exemption(direction, own.ends_by_node[node], other.ends_by_node[node]) for node in shared_nodes)


def _allowed_both_ways(egress: PortSet, ingress: PortSet) -> AllowedPorts:
    return (egress & ingress & _SHOWN_PORTS).spans


def _union(some: AllowedPorts, more: AllowedPorts) -> AllowedPorts:
    return PortSet.of(some + more).spans


def matrix(cluster: Cluster) -> tuple[list[str], dict[tuple[str, str], AllowedPorts]]:
    """Return the workloads, and for each allowed pair of different ones the ports that any of their pods may use."""
    classes = pod_classes(cluster)
    workloads = [pod_class.workload for pod_class in classes]
    allowances = _Allowances(cluster, classes)
    ingress_by_index = [allowances.of(server, Direction.INGRESS) for server in classes]
    # There can be a million pairs, but they have few different sets of ports.
    allowed_both_ways, union = functools.cache(_allowed_both_ways), functools.cache(_union)

    allowed: dict[tuple[str, str], AllowedPorts] = {}
    for client_index, client in enumerate(workloads):
        egress = allowances.of(classes[client_index], Direction.EGRESS)
        server_indexes: Iterable[int] = range(len(classes)) if egress.usual else sorted(egress.exceptions)
        for server_index in server_indexes:
            server, ingress = workloads[server_index], ingress_by_index[server_index]
            if server == client:
                continue
            if egress is _UNRESTRICTED and ingress is _UNRESTRICTED:
                ports = _SHOWN_PORTS.spans
            else:
                ingress_ports = ingress.exceptions.get(client_index, ingress.usual)
                if not ingress_ports.spans:
                    continue
                ports = allowed_both_ways(egress.exceptions.get(server_index, egress.usual), ingress_ports)
            if ports:
                pair = client, server
                allowed[pair] = union(allowed[pair], ports) if pair in allowed else ports
    return list(dict.fromkeys(workloads)), allowed
