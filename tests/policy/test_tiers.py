"""Actions and tiers, as ClusterNetworkPolicy defines them. No reader makes such rules, so they are built here."""

import pytest

from nodegate.model import kinds
from nodegate.model.label_selector import Operator, Requirement, Selector
from nodegate.model.objects import Port
from nodegate.model.policy import Action, Anyone, AnyPort, Direction, End, Pods, Policy, PortRange, Rule, Tier
from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan
from nodegate.policy.compiler.chains import ChainKey, PolicyChain, UnsupportedPolicy
from nodegate.policy.compiler.views import REQUESTS
from nodegate.policy.evaluator import evaluate
from nodegate.policy.explanation import explanation
from nodegate.policy.matrix import matrix
from tests import objects, planning

ALLOW, DENY, PASS = Action.ALLOW, Action.DENY, Action.PASS
ADMIN, NETWORK_POLICY, BASELINE = Tier.ADMIN, Tier.NETWORK_POLICY, Tier.BASELINE
NUMBERS = range(1, 6)
ANYONE = Anyone()


def app(name):
    return Selector((Requirement("app", Operator.IN, (name,)),))


def rule(tier, action, first=None, last=None, peer=ANYONE):
    ports = PortRange("tcp", first, last or first) if first else AnyPort()
    return Rule((peer,), (ports,), action, tier)


def policy(name, *rules, isolates=False, priority=0):
    """For ingress to `a/db`."""
    return Policy(
        key=f"a/{name}", selector=app("db"), rules={Direction.INGRESS: rules}, isolates=isolates, priority=priority
    )


def cluster_with(*policies):
    pods = (objects.pod(f"a/{name}", "n1", {"app": name}) for name in ("web", "db"))
    cluster = planning.cluster_of(objects.namespace("a"), *pods)
    for added in policies:
        cluster.apply(kinds.POLICY, added.key, added)
    return cluster


def verdict_on(cluster, port):
    return evaluate(cluster, End.of(cluster.pods["a/web"]), End.of(cluster.pods["a/db"]), port)


CASES = {
    "what no tier decides is allowed": ([policy("admin", rule(ADMIN, DENY, 2, 3))], {1, 4, 5}),
    "a rule for another peer decides nothing": (
        [policy("admin", rule(ADMIN, DENY, peer=Pods("a", app("job"))))],
        {1, 2, 3, 4, 5},
    ),
    "the first rule wins": ([policy("admin", rule(ADMIN, ALLOW, 1, 2), rule(ADMIN, DENY, 2, 4))], {1, 2, 5}),
    "the lower priority wins": (
        [policy("a", rule(ADMIN, ALLOW, 1, 3), priority=9), policy("z", rule(ADMIN, DENY, 3, 4), priority=1)],
        {1, 2, 5},
    ),
    "admin denies what a NetworkPolicy allows": (
        [policy("own", rule(NETWORK_POLICY, ALLOW, 1, 3), isolates=True), policy("z", rule(ADMIN, DENY, 2))],
        {1, 3},
    ),
    "admin allows through isolation": ([policy("own", isolates=True), policy("z", rule(ADMIN, ALLOW, 2))], {2}),
    "pass skips the rest of its tier": (
        [policy("a", rule(ADMIN, PASS, 1, 2)), policy("z", rule(ADMIN, DENY))],
        {1, 2},
    ),
    "pass leaves it to the NetworkPolicy": (
        [
            policy("admin", rule(ADMIN, PASS, 1, 2), rule(ADMIN, ALLOW, 1, 4)),
            policy("own", rule(NETWORK_POLICY, ALLOW, 1), isolates=True),
        ],
        {1, 3, 4},
    ),
    "pass reaches the baseline where nothing isolates": (
        [policy("a", rule(BASELINE, DENY, 2, 3)), policy("z", rule(ADMIN, PASS, 1, 2), rule(ADMIN, ALLOW))],
        {1, 3, 4, 5},
    ),
    "isolation hides the baseline": (
        [
            policy("base", rule(BASELINE, DENY, 1), rule(BASELINE, ALLOW)),
            policy("own", rule(NETWORK_POLICY, ALLOW, 1), isolates=True),
        ],
        {1},
    ),
    "pass in the last tier allows": ([policy("base", rule(BASELINE, PASS, 2), rule(BASELINE, DENY))], {2}),
}


@pytest.mark.parametrize(("policies", "allowed"), CASES.values(), ids=CASES)
def test_the_verdict_and_the_matrix_honour_action_and_tier(policies, allowed):
    cluster = cluster_with(*policies)
    assert {number for number in NUMBERS if verdict_on(cluster, Port("tcp", number)).allowed} == allowed
    _, ports_by_pair = matrix(cluster)
    tcp_spans = [span for span in ports_by_pair["a/web", "a/db"] if span.protocol == "tcp"]
    assert {number for number in NUMBERS for span in tcp_spans if span.first <= number <= span.last} == allowed


def test_the_reasons_name_the_rule_that_has_the_last_word():
    cluster = cluster_with(
        policy("own", rule(NETWORK_POLICY, ALLOW, 1, 2), isolates=True),
        policy("z", rule(ADMIN, PASS, 1), rule(ADMIN, DENY)),
    )
    denied_by = verdict_on(cluster, Port("tcp", 2)).ingress.decided_by
    assert (denied_by.policy.key, denied_by.number) == ("a/z", 2)
    passed, denied = (explanation(cluster, "a/web", "a/db", Port("tcp", number), audit=False) for number in (1, 2))
    assert passed["ingress"]["allowedBy"] == {"policy": "a/own", "rule": 1, "allows": "anyone, on 1-2/TCP"}
    assert (denied["ingress"]["allowedBy"], denied["ingress"]["isolatedBy"]) == (None, ["a/own"])


def test_only_a_rule_with_no_ports_allows_other_protocols():
    every_port = Rule((ANYONE,), (PortRange("tcp"), PortRange("udp"), PortRange("sctp")))
    icmp = Port("icmp", 0)
    assert not verdict_on(cluster_with(policy("own", every_port, isolates=True)), icmp).allowed
    assert verdict_on(cluster_with(policy("own", rule(NETWORK_POLICY, ALLOW), isolates=True)), icmp).allowed


@pytest.mark.parametrize(
    ("unsupported", "said"),
    [
        (policy("x", rule(NETWORK_POLICY, DENY), isolates=True), "the action DENY"),
        (policy("x", rule(NETWORK_POLICY, PASS), isolates=True), "the action PASS"),
        (policy("x", rule(ADMIN, ALLOW), isolates=True), "the tier ADMIN"),
        (policy("x", rule(BASELINE, ALLOW), isolates=True), "the tier BASELINE"),
        (policy("x", rule(NETWORK_POLICY, ALLOW)), "does not isolate"),
    ],
)
def test_the_compiler_refuses_what_no_network_policy_can_say(unsupported, said):
    plan = NodePlan(Settings("n1"))
    with pytest.raises(UnsupportedPolicy, match=said):
        plan.apply(kinds.POLICY, unsupported.key, unsupported)
    assert plan.cluster.policies == {}
    with pytest.raises(UnsupportedPolicy, match=said):
        PolicyChain(unsupported, ChainKey(unsupported.key, Direction.INGRESS, REQUESTS))
