"""The status that follows from the nodes' reports."""

from msgspec.structs import replace

from nodegate.loadbalancer import report
from nodegate.loadbalancer.port_claims import claim_ids_on_nodes
from nodegate.loadbalancer.status import StatusPlanner
from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan
from tests import objects, planning


def planner_for(reports, *addresses):
    """A cluster with the Service a/web, and a node at each address."""
    plan = NodePlan(Settings("n1"))
    nodes = [objects.node(f"n{number}", (), [address]) for number, address in enumerate(addresses, start=1)]
    planning.apply(plan, *nodes, objects.service("a/web", 80))
    planning.commit(plan)
    return plan, StatusPlanner(plan.settings, plan.cluster, plan.balancer.eligibility, reports)


def test_a_node_is_added_on_its_report_and_removed_on_expiry_but_not_for_lack_of_a_lease():
    reports = {}
    plan, planner = planner_for(reports, "10.0.0.1")
    new = plan.cluster.services["a/web"]
    shown = replace(new, ingress=("10.0.0.1",))
    assert planner.on_nodes(new) is None and planner.on_nodes(shown).ingress == shown.ingress
    reports["n1"] = report.Report()
    assert planner.on_nodes(new) is None and planner.on_nodes(shown).ingress == shown.ingress
    reports["n1"] = report.decode(report.encode(plan.balancer.port_claims, {}))
    assert planner.on_nodes(new).ingress == shown.ingress
    reports["n1"] = None
    assert (planner.on_nodes(shown).ingress, planner.on_nodes(shown).condition.reason) == ((), "AgentDown")


def test_while_another_node_serves_a_port_conflict_is_a_warning_and_a_lost_agent_is_not():
    reports = {"n2": None}
    plan, planner = planner_for(reports, "10.0.0.1", "10.0.0.2")
    service = replace(plan.cluster.services["a/web"], ingress=("10.0.0.1",))
    assert not planner.on_nodes(service).is_warning
    reports["n2"] = report.Report(refuses=dict.fromkeys(claim_ids_on_nodes(service), "why"))
    status = planner.on_nodes(service)
    assert status.is_warning and status.condition == ("True", "Serving", "node n2 is left out: why")


def test_a_strangers_pod_cannot_put_a_service_on_standby():
    labels = {"svccontroller.k3s.cattle.io/svcname": "web", "svccontroller.k3s.cattle.io/svcnamespace": "a"}
    plan, service = NodePlan(Settings("n1")), planning.read(objects.service("a/web", 80))
    planning.apply(plan, objects.pod("stranger/svclb", "n1", labels))
    assert not plan.balancer.eligibility.standby(service)
    planning.apply(plan, objects.pod("kube-system/svclb", "n1", labels))
    assert plan.balancer.eligibility.standby(service)
