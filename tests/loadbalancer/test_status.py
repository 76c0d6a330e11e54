"""The leader's view of Leases, and the status that follows from it."""

from datetime import UTC, datetime

from msgspec.structs import replace

from nodegate.loadbalancer import report
from nodegate.loadbalancer.node_reports import NodeReports
from nodegate.loadbalancer.status import StatusPlanner
from nodegate.model import kinds
from nodegate.model.objects import Lease
from nodegate.model.settings import Settings
from nodegate.observe.doctor.facts import disables_network_policy
from nodegate.plan.node import NodePlan
from tests import objects, planning


def test_a_node_is_added_on_its_report_and_removed_on_expiry_but_not_for_lack_of_a_lease():
    plan, roster = NodePlan(Settings("n1")), NodeReports(lambda tokens: None)
    planning.apply(plan, objects.node("n1", (), ["10.0.0.1"]), objects.service("a/web", 80))
    planning.commit(plan)
    planner = StatusPlanner(plan.settings, plan.cluster, plan.balancer.eligibility, roster.reports)
    new = plan.cluster.services["a/web"]
    shown = replace(new, ingress=("10.0.0.1",))
    assert planner.on_nodes(new) is None and planner.on_nodes(shown).ingress == shown.ingress
    lease = Lease(
        key="l",
        holder="n1",
        seconds=120,
        renewed="2001-01-01T00:00:00Z",
        report=report.encode(plan.balancer.port_claims),
    )
    roster.sink(kinds.LEASE, "l", lease)
    assert planner.on_nodes(new) is None and planner.on_nodes(shown).ingress == shown.ingress
    roster.sink(kinds.LEASE, "l", replace(lease, renewed=datetime.now(UTC).isoformat(), seconds=-1))
    assert planner.on_nodes(new).ingress == shown.ingress
    roster.expire()
    assert (planner.on_nodes(shown).ingress, planner.on_nodes(shown).condition.reason) == ((), "AgentDown")


def test_a_strangers_pod_cannot_put_a_service_on_standby():
    labels = {"svccontroller.k3s.cattle.io/svcname": "web", "svccontroller.k3s.cattle.io/svcnamespace": "a"}
    plan, service = NodePlan(Settings("n1")), planning.read(objects.service("a/web", 80))
    planning.apply(plan, objects.pod("stranger/svclb", "n1", labels))
    assert not plan.balancer.eligibility.standby(service)
    planning.apply(plan, objects.pod("kube-system/svclb", "n1", labels))
    assert plan.balancer.eligibility.standby(service)


def test_k3s_flags_are_read_in_each_form():
    flag = "--disable-network-policy"
    assert all(map(disables_network_policy, ([flag], [flag, "true"], [f"{flag}=true"], [flag, "--x"])))
    assert not any(map(disables_network_policy, ([], [flag, "false"], [f"{flag}=false"], [flag, flag, "false"])))
