"""Verdicts on connections, straight from the rule model, with no nftables in them.

`decide` alone turns rules into allowed ports. A single verdict and the matrix both come from it.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple, assert_never

from nodegate.model.cluster import Cluster
from nodegate.model.objects import Pod, Port
from nodegate.model.policy import Action, Direction, End, Exemption, Policy, Rule, exemption, rules_in_order
from nodegate.model.port_set import ALL_PORTS, NO_PORTS, PortSet


class Decision(NamedTuple):
    allowed: PortSet
    deciding_rules: list[tuple[Rule, PortSet]]  # Each with the ports on which it has had the last word.

    def rule_deciding(self, port: Port) -> Rule | None:
        return next((rule for rule, ports in self.deciding_rules if port in ports), None)


def decide(rules: Iterable[Rule], server: Pod | None) -> Decision:
    """Try rules on every port at once. They are those whose peers match the other end, as `rules_in_order` has them."""
    denied, undecided = NO_PORTS, ALL_PORTS
    deciding_rules = []
    for _, rules_of_tier in itertools.groupby(rules, key=lambda rule: rule.tier):
        passed = NO_PORTS
        for rule in rules_of_tier:
            ports = rule.ports_on(server) & undecided
            undecided -= ports
            match rule.action:
                case Action.ALLOW:
                    deciding_rules.append((rule, ports))
                case Action.DENY:
                    deciding_rules.append((rule, ports))
                    denied |= ports
                case Action.PASS:
                    passed |= ports
                case _:
                    assert_never(rule.action)
        undecided |= passed
    return Decision(ALL_PORTS - denied, deciding_rules)


class RuleMatch(NamedTuple):
    """How one rule of a policy compares with a connection."""

    policy: Policy
    number: int  # The rule's place in its list, from 1.
    rule: Rule
    peer_matches: bool
    port_matches: bool


class Side(NamedTuple):
    """The verdict of one direction, with its reasons."""

    allowed: bool
    exemption: Exemption | None = None
    audit: bool = False  # Whether a denial is only reported.
    policies: tuple[Policy, ...] = ()  # Those that select the own end.
    matches: tuple[RuleMatch, ...] = ()  # One for each of their rules.
    decided_by: RuleMatch | None = None  # None where isolation has decided, or nothing has.

    @property
    def lets_through(self) -> bool:
        return self.allowed or self.audit

    @property
    def nearest_miss(self) -> RuleMatch | None:
        """Of the allowing rules that do not match, the closest. The right peer counts for more than the right port."""
        allowing = [match for match in self.matches if match.rule.action is Action.ALLOW]
        misses = [match for match in allowing if not (match.peer_matches and match.port_matches)]
        return max(misses, key=lambda match: (match.peer_matches, match.port_matches), default=None)


class Verdict(NamedTuple):
    egress: Side
    ingress: Side

    @property
    def allowed(self) -> bool:
        return self.egress.allowed and self.ingress.allowed

    @property
    def lets_through(self) -> bool:
        """Whether it is allowed, or denied only where audit mode is on."""
        return self.egress.lets_through and self.ingress.lets_through


def evaluate(cluster: Cluster, client: End, server: End, port: Port, *, audit: bool = False) -> Verdict:
    return Verdict(
        egress=evaluate_side(cluster, Direction.EGRESS, client, server, port, audit=audit),
        ingress=evaluate_side(cluster, Direction.INGRESS, client, server, port, audit=audit),
    )


def evaluate_side(
    cluster: Cluster, direction: Direction, client: End, server: End, port: Port, *, audit: bool = False
) -> Side:
    own, other = direction.own(client, server), direction.other(client, server)
    if exempt := exemption(direction, own, other):
        return Side(allowed=True, exemption=exempt)
    assert own.pod, "an end that is no pod is exempt"

    policies = cluster.policies_selecting(own.pod, direction)
    rules = [rule for rule in rules_in_order(policies, direction) if rule.matches_peer(other, cluster.namespaces)]
    decision = decide(rules, server.pod)

    matches = [
        RuleMatch(policy, number, rule, peer_matches=rule in rules, port_matches=port in rule.ports_on(server.pod))
        for policy in policies
        for number, rule in enumerate(policy.rules[direction], 1)
    ]
    deciding_rule = decision.rule_deciding(port)
    return Side(
        allowed=port in decision.allowed,
        audit=audit or cluster.is_audited(own.pod.namespace),
        policies=tuple(policies),
        matches=tuple(matches),
        decided_by=next((match for match in matches if match.rule is deciding_rule), None),
    )
