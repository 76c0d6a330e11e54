"""Which nodes may serve a Service, by their taints and labels."""

import pytest

from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan
from tests import objects, planning

K3S = "svccontroller.k3s.cattle.io"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


def node(name, labels=None, taint=None):
    body = objects.node(name, (), [f"10.0.0.{name[1]}"])
    body["metadata"]["labels"] = labels or {}
    body["spec"]["taints"] = [dict(zip(("key", "effect"), taint, strict=True))] if taint else []
    return body


def is_served(plan, *changes):
    planning.apply(plan, *changes)
    planning.commit(plan)
    return "a/web" in plan.balancer.frontends.by_service


@pytest.mark.parametrize(
    ("taint", "takes_a_new_service", "keeps_one"),
    [
        (("gpu", "PreferNoSchedule"), True, True),
        (("gpu", "NoSchedule"), False, True),
        (("gpu", "NoExecute"), False, False),
        ((CONTROL_PLANE, "NoSchedule"), True, True),
        ((CONTROL_PLANE, "NoExecute"), False, False),
        (("CriticalAddonsOnly", "NoExecute"), True, True),
    ],
)
def test_taints(taint, takes_a_new_service, keeps_one):
    service, tainted = objects.service("a/web", 80), node("n1", taint=taint)
    assert is_served(NodePlan(Settings("n1")), tainted, service) == takes_a_new_service
    plan = NodePlan(Settings("n1"))
    assert is_served(plan, node("n1"), service)
    assert is_served(plan, tainted) == keeps_one


def test_a_service_that_is_made_again_is_new_to_a_tainted_node():
    plan, service = NodePlan(Settings("n1")), objects.service("a/web", 80)
    assert is_served(plan, node("n1"), service) and is_served(plan, node("n1", taint=("gpu", "NoSchedule")))
    service["metadata"]["uid"] = "another"
    assert not is_served(plan, service)


@pytest.mark.parametrize("label", [{f"{K3S}/lbpool": "edge"}, {f"lbpool.{K3S}/edge": "true"}, {f"{K3S}/enablelb": "x"}])
def test_another_nodes_label_makes_a_node_pool_bind(label):
    plan = NodePlan(Settings("n1"))
    assert is_served(plan, node("n1"), node("n2"), objects.service("a/web", 80, labels={f"{K3S}/lbpool": "edge"}))
    assert not is_served(plan, node("n2", label))
    assert is_served(plan, node("n2", {f"lbpool.{K3S}/edge": "false"}))
