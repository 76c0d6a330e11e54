"""One policy, in one direction, as an nftables chain; and the chain that pods with the same policies share."""

import re
from collections.abc import Iterator
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from nodegate.model import nets
from nodegate.model.digest import digest
from nodegate.model.errors import Problem
from nodegate.model.objects import MAX_PORT, PROTOCOLS
from nodegate.model.policy import (
    EVERY_POD,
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
from nodegate.model.port_set import PortSet, PortSpan
from nodegate.rules.sets import ADDRESS
from nodegate_dataplane.nft.ruleset import Chain, Element, Part, Set

from .pod_sets import PodSet
from .views import ON_LINK, Fields, View

_MAX_POLICY_NAME_IN_A_CHAIN = 100
_NO_CONDITION = ""


class UnsupportedPolicy(Problem):
    """The rule model can say it, but the chains cannot enforce it."""

    def __init__(self, policy: Policy, what: str) -> None:
        super().__init__(f"policy {policy.key} cannot be turned into nftables rules, because {what}")


def require_supported(policy: Policy) -> None:
    """The chains take it that rules only allow, in any order, and that all else is denied: NetworkPolicy's meaning."""
    if not policy.isolates:
        raise UnsupportedPolicy(policy, "it does not isolate the pods that it selects")
    for rules in policy.rules.values():
        for rule in rules:
            if rule.action is not Action.ALLOW:
                raise UnsupportedPolicy(policy, f"a rule has the action {rule.action.name}")
            if rule.tier is not Tier.NETWORK_POLICY:
                raise UnsupportedPolicy(policy, f"a rule is in the tier {rule.tier.name}")


class ChainKey(NamedTuple):
    """Names one of a policy's chains."""

    policy: str
    direction: Direction
    view: View

    @property
    def chain_name(self) -> str:
        readable = re.sub(r"[^A-Za-z0-9./-]", "_", self.policy)[:_MAX_POLICY_NAME_IN_A_CHAIN]
        return f"{self.direction}_{self.view.name}/{readable}/{digest(self.policy)}"


def cost(policy: Policy, direction: Direction) -> int:
    """About how many comparisons a packet goes through in the policy's chain."""
    return 1 + sum(max(1, len(rule.peers)) for rule in policy.rules[direction])


def on_link_rules(policy: Policy, direction: Direction) -> list[Rule]:
    """The part of a policy that can allow a datagram which is addressed to no pod.

    On egress the receiver is not known, so nothing that describes a pod can match.
    """
    rules = []
    for rule in policy.rules[direction]:
        peers = tuple(peer for peer in rule.peers if _peer_applies_on_link(peer, direction))
        ports = tuple(ports for ports in rule.ports if _ports_apply_on_link(ports, direction))
        if peers and ports:
            rules.append(replace(rule, peers=peers, ports=ports))
    return rules


def _peer_applies_on_link(peer: Peer, direction: Direction) -> bool:
    """Whether the peer can be tested on a multicast, broadcast or link-local packet. False allows nothing there.

    Such a packet shows its sender, but not who receives it.
    """
    match peer:
        case Anyone() | AddressRanges():
            return True
        case Pods():
            return direction is Direction.INGRESS
        case _:
            assert_never(peer)


def _ports_apply_on_link(ports: Ports, direction: Direction) -> bool:
    match ports:
        case AnyPort():
            return True
        case PortRange():
            return ports.protocol == "udp"
        case NamedPort():
            return ports.protocol == "udp" and direction is Direction.INGRESS
        case _:
            assert_never(ports)


class PolicyChain:
    """`parts` go into the ruleset; `pod_sets` must be kept up for as long as they are there.

    Each nft rule is a condition on the port, a condition on the peer, and a verdict. The port comes first, because
    a comparison costs less than a lookup.
    """

    def __init__(self, policy: Policy, key: ChainKey) -> None:
        require_supported(policy)
        self.parts: list[Part] = []
        self.pod_sets: set[PodSet] = set()
        self._policy, self._direction, self._view = policy, key.direction, key.view
        self._is_on_link = key.view == ON_LINK
        if self._is_on_link:
            rules, verdict = on_link_rules(policy, key.direction), "accept"
        else:
            rules, verdict = list(policy.rules[key.direction]), f"goto allow_{key.direction}"
        lines = []
        for rule in rules:
            for port_condition, peer_condition in self._conditions(rule):
                lines.append(" ".join(filter(None, (port_condition, peer_condition, verdict))))
        distinct_lines = tuple(dict.fromkeys(lines))
        self.parts.append(Chain(key.chain_name, distinct_lines, family=key.view.family, only_allows=True))

    def _conditions(self, rule: Rule) -> Iterator[tuple[str, str]]:
        port_conditions: list[str] = []
        spans: list[PortSpan] = []
        named_ports: list[NamedPort] = []
        for ports in rule.ports:
            match ports:
                case AnyPort():
                    port_conditions.append(_NO_CONDITION)
                case PortRange():
                    spans.append(PortSpan(ports.protocol, ports.first, ports.last))
                case NamedPort():
                    named_ports.append(ports)
                case _:
                    assert_never(ports)
        if spans:
            port_conditions += self._numbered_port_conditions(PortSet.of(spans))
        for port_condition in port_conditions:
            for peer_condition in self._peer_conditions(rule.peers, nets.VERSIONS):
                yield port_condition, peer_condition
        for named_port in named_ports:
            yield from self._named_port_conditions(rule, named_port)

    def _numbered_port_conditions(self, ports: PortSet) -> Iterator[str]:
        for protocol in PROTOCOLS:
            spans = ports.numbers(protocol)
            texts = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
            if spans == [(0, MAX_PORT)]:
                yield f"meta l4proto {protocol}"
            elif len(texts) == 1:
                yield f"{protocol} {self._view.server.port} {texts[0]}"
            elif texts:
                yield f"{protocol} {self._view.server.port} @{self._fixed_set('ports', 'inet_service', texts).name}"

    def _named_port_conditions(self, rule: Rule, port: NamedPort) -> Iterator[tuple[str, str]]:
        """The server and the port are looked up together, in a set that has each pod's number for the name."""
        server = self._view.server
        is_ingress = self._direction is Direction.INGRESS
        for servers, peers in self._possible_servers(rule):
            pod_set = PodSet(servers, port, local_only=is_ingress, by_interface=self._is_on_link)
            for version, target in self._use(pod_set).items():
                port_condition = f"{self._pod_field(server, version)} . {port.protocol} {server.port} @{target.name}"
                for peer_condition in self._peer_conditions(peers, (version,)):
                    yield port_condition, peer_condition

    def _possible_servers(self, rule: Rule) -> Iterator[tuple[Pods, tuple[Peer, ...]]]:
        """The pods that can be the rule's server, each with the peers that the other end must then still match."""
        if self._direction is Direction.INGRESS:
            yield self._policy.subject, rule.peers
            return
        for peer in rule.peers:
            match peer:
                case Pods():
                    yield peer, (Anyone(),)
                case Anyone() | AddressRanges():
                    yield EVERY_POD, (peer,)
                case _:
                    assert_never(peer)

    def _peer_conditions(self, peers: tuple[Peer, ...], versions: tuple[int, ...]) -> Iterator[str]:
        """Any one of them is enough."""
        other = self._view.other(self._direction)
        for peer in peers:
            match peer:
                case Anyone():
                    yield _NO_CONDITION
                case Pods():
                    sets = self._use(PodSet(peer, by_interface=self._is_on_link))
                    for version in versions:
                        yield f"{self._pod_field(other, version)} @{sets[version].name}"
                case AddressRanges():
                    for version in versions:
                        if texts := [str(block) for block in peer.ranges if block.version == version]:
                            target = self._fixed_set(f"ip_block{version}", ADDRESS[version], texts)
                            yield f"{other.address(version)} @{target.name}"
                case _:
                    assert_never(peer)

    def _pod_field(self, end: Fields, version: int) -> str:
        """The field by which a pod is known in this view."""
        return end.interface if self._is_on_link else end.address(version)

    def _use(self, pod_set: PodSet) -> dict[int, Set]:
        self.pod_sets.add(pod_set)
        return pod_set.sets()

    def _fixed_set(self, prefix: str, field: str, elements: list[str]) -> Set:
        """It is named after its elements, so that policies with the same ones share it."""
        name = f"{prefix}_{digest(elements)}"
        target = Set(name, (field,), options=("flags interval",), family=self._view.family, removing_forbids=True)
        self.parts += [target, *(Element(target.id, element) for element in elements)]
        return target


def pod_chain(direction: Direction, view: View, rules: list[str]) -> Chain:
    """It is named after its rules, so that pods with the same policies share it."""
    return Chain(f"pod_{direction}_{view.name}_{digest(rules)}", tuple(rules), family=view.family)
