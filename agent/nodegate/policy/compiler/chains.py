"""One policy, one way, as an nftables chain; and the chain that pods with the same policies share."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.digest import digest
from nodegate.model.objects import PROTOCOLS, Peer, Policy, PortRange, Rule, Selector
from nodegate.rules.sets import ADDRESS
from nodegate_dataplane.nft.ruleset import Chain, Element, Part, Set

from .groups import Group
from .views import ON_LINK, View

_EVERY_POD = Peer("", Selector(), Selector())


class Use(NamedTuple):
    """One of a policy's chains."""

    policy: str
    direction: str
    view: View

    @property
    def chain_name(self) -> str:
        readable = re.sub(r"[^A-Za-z0-9./-]", "_", self.policy)[:100]
        return f"{self.direction}_{self.view.name}/{readable}/{digest(self.policy)}"


def cost(policy: Policy, direction: str) -> int:
    """About how many comparisons a packet goes through in the policy's chain."""
    return 1 + sum(max(1, len(rule.peers) + bool(rule.blocks)) for rule in policy.rules[direction])


def on_link_rules(policy: Policy, direction: str) -> list[Rule]:
    """The part of a policy that can admit a datagram which is addressed to no pod."""
    found = []
    for rule in policy.rules[direction]:
        ports = tuple(port for port in rule.ports if port.protocol == "udp")
        if direction == "egress":  # The receiver is not known, so nothing that describes a pod can match.
            ports = tuple(port for port in ports if not port.name)
            rule = rule._replace(peers=())
        if (ports or not rule.ports) and (rule.anyone or rule.peers or rule.blocks):
            found.append(rule._replace(ports=ports))
    return found


class PolicyChain:
    """`parts` go into the ruleset; `groups` must be live for as long as they are there."""

    def __init__(self, policy: Policy, use: Use) -> None:
        self.parts: list[Part] = []
        self.groups: set[Group] = set()
        self._policy, self._direction, self._view = policy, use.direction, use.view
        self._on_link = use.view == ON_LINK
        self._other = use.view.other(use.direction)
        rules = on_link_rules(policy, use.direction) if self._on_link else policy.rules[use.direction]
        verdict = "accept" if self._on_link else f"goto allow_{use.direction}"
        matches = (match for rule in rules for match in self._matches(rule))
        lines = dict.fromkeys(" ".join(filter(None, (*match, verdict))) for match in matches)
        self.parts.append(Chain(use.chain_name, tuple(lines), family=use.view.family, only_allows=True))

    def _matches(self, rule: Rule) -> Iterator[tuple[str, ...]]:
        # The port is tested first, because a comparison costs less than a lookup.
        for ports in self._numbered_ports(rule):
            yield from ((ports, peer) for peer in self._peers(rule, nets.VERSIONS))
        for port in rule.ports:
            if port.name:
                yield from self._named_port(rule, port)

    def _numbered_ports(self, rule: Rule) -> Iterator[str]:
        if not rule.ports:
            yield ""
        for protocol in PROTOCOLS:
            spans = nets.merge_spans((p.first, p.last) for p in rule.ports if p.protocol == protocol and not p.name)
            texts = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
            if spans == [(0, 65535)]:
                yield f"meta l4proto {protocol}"
            elif texts:
                ports = texts[0] if len(texts) == 1 else self._fixed_set("ports", "inet_service", texts)
                yield f"{protocol} {self._view.server.port_field} {ports}"

    def _named_port(self, rule: Rule, port: PortRange) -> Iterator[tuple[str, ...]]:
        if self._direction == "ingress":
            own = Peer(self._policy.namespace, Selector(), self._policy.selector)
            servers = [(own, rule)]
        else:
            servers = [(peer, Rule(True, (), (), ())) for peer in rule.peers]
            servers += [(_EVERY_POD, rule._replace(peers=()))] if rule.anyone or rule.blocks else []
        server = self._view.server
        for peer, others in servers:
            group = Group(peer, port.name, port.protocol, self._direction == "ingress", self._on_link)
            for version, target in self._use(group):
                pod = server.link if self._on_link else server.address(version)
                ports = f"{pod} . {port.protocol} {server.port_field} @{target.name}"
                yield from ((ports, match) for match in self._peers(others, (version,)))

    def _peers(self, rule: Rule, versions: tuple[int, ...]) -> Iterator[str]:
        if rule.anyone:
            yield ""
        for peer in rule.peers:
            for version, target in self._use(Group(peer, by_bridge_port=self._on_link)):
                if version in versions:
                    yield f"{self._other.link if self._on_link else self._other.address(version)} @{target.name}"
        for version in versions:
            if texts := [str(block) for block in rule.blocks if block.version == version]:
                yield f"{self._other.address(version)} {self._fixed_set(f'block{version}', ADDRESS[version], texts)}"

    def _use(self, group: Group) -> list[tuple[int, Set]]:
        self.groups.add(group)
        return list(group.sets().items())

    def _fixed_set(self, kind: str, field: str, texts: list[str]) -> str:
        name, family = f"{kind}_{digest(texts)}", self._view.family
        target = Set(name, (field,), options=("flags interval",), family=family, removing_forbids=True)
        self.parts += [target, *(Element(target.id, text) for text in texts)]
        return f"@{target.name}"


def pod_chain(direction: str, view: View, rules: list[str]) -> Chain:
    """It is named after its rules, so that pods with the same policies share it."""
    return Chain(f"pod_{direction}_{view.name}_{digest(rules)}", tuple(rules), family=view.family)
