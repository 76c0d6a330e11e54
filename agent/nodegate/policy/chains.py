"""One policy, one way, as an nftables chain; and the chain that pods with the same policies share."""

import re
from collections.abc import Iterator

from nodegate.model import nets
from nodegate.model.kernel_names import ADDRESS, CLIENT, EGRESS_ALLOWED, SERVER, bits, digest
from nodegate.model.objects import PROTOCOLS, Peer, Policy, PortRange, Rule, Selector
from nodegate_dataplane.ruleset import Chain, Element, Part, Set

from .groups import Group

_EVERY_POD = Peer("", Selector(), Selector())
_PORT = "ct reply proto-src"
# Ingress is judged last, so its verdict is final. Egress leaves a note for the pod's chain.
_VERDICT = {"ingress": "goto allow", "egress": "goto egress_allowed"}


def chain_name(policy: str, direction: str) -> str:
    return f"{direction}/{re.sub(r'[^A-Za-z0-9./-]', '_', policy)[:100]}/{digest(policy)}"


class PolicyChain:
    """`parts` go into the ruleset; `groups` must be live for as long as they are there."""

    def __init__(self, policy: Policy, direction: str) -> None:
        self.parts: list[Part] = []
        self.groups: set[Group] = set()
        self._policy, self._direction = policy, direction
        self._other = CLIENT if direction == "ingress" else SERVER
        matches = (match for rule in policy.rules.get(direction, ()) for match in self._matches(rule))
        rules = dict.fromkeys(" ".join(filter(None, (*match, _VERDICT[direction]))) for match in matches)
        self.parts.append(Chain(chain_name(policy.key, direction), tuple(rules), only_allows=True))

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
                yield f"meta l4proto {protocol} {_PORT} {ports}"

    def _named_port(self, rule: Rule, port: PortRange) -> Iterator[tuple[str, ...]]:
        if self._direction == "ingress":
            own = Peer(self._policy.namespace, Selector(), self._policy.selector)
            servers = [(own, rule)]
        else:
            servers = [(peer, Rule(True, (), (), ())) for peer in rule.peers]
            servers += [(_EVERY_POD, rule._replace(peers=()))] if rule.anyone or rule.blocks else []
        for peer, others in servers:
            for version, target in self._use(Group(peer, port.name, port.protocol, self._direction == "ingress")):
                ports = f"meta l4proto {port.protocol} {SERVER[version]} . {_PORT} @{target.name}"
                yield from ((ports, match) for match in self._peers(others, (version,)))

    def _peers(self, rule: Rule, versions: tuple[int, ...]) -> Iterator[str]:
        if rule.anyone:
            yield ""
        for peer in rule.peers:
            yield from (f"{self._other[v]} @{target.name}" for v, target in self._use(Group(peer)) if v in versions)
        for version in versions:
            if texts := [str(each) for each in rule.blocks if each.version == version]:
                yield f"{self._other[version]} {self._fixed_set(f'block{version}', ADDRESS[version], texts)}"

    def _use(self, group: Group) -> list[tuple[int, Set]]:
        self.groups.add(group)
        return list(group.sets().items())

    def _fixed_set(self, kind: str, field: str, texts: list[str]) -> str:
        target = Set(f"{kind}_{digest(texts)}", (field,), options=("flags interval",), removing_forbids=True)
        self.parts += [target, *(Element(target.id, text) for text in texts)]
        return f"@{target.name}"


def pod_chain(policies: list[str], direction: str, *, audit: bool) -> Chain:
    rules = [f"jump {chain_name(each, direction)}" for each in policies]
    if direction == "egress":
        note = bits(EGRESS_ALLOWED)
        rules.append(f"meta mark & {note} == {note} meta mark set meta mark & {bits(~EGRESS_ALLOWED)} return")
    rules.append(f"goto audit_{direction}" if audit else f"goto deny_{direction}")
    return Chain(f"pod_{direction}_{digest(policies, audit)}", tuple(rules))
