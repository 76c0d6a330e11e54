"""From an offer to a published address, and whose routes the leader withdraws."""

from msgspec.structs import replace

from nodegate.loadbalancer import report
from nodegate.loadbalancer.allocation.outcomes import Outcomes, Skipped
from nodegate.loadbalancer.allocation.withdrawals import breakers_to_trip
from nodegate.loadbalancer.node_reports import NodeReports
from nodegate.loadbalancer.port_claims import ClaimedPort, PortClaim, PortClaims
from nodegate.loadbalancer.virtual_ips.standing import Cause, Layer2, Standing
from nodegate.model import kinds
from nodegate.model.index import Index
from nodegate.model.objects import Lease, Port
from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan
from tests import objects, planning

FIRST, SECOND = "10.0.1.1", "10.0.1.2"
VACANT = Standing(Layer2.VACANT, interface="eth0", is_on_link=True)


class Leader:
    """Two nodes, a pool of two addresses, and one Service."""

    def __init__(self):
        self.now, self.plan = 0, NodePlan(Settings("n1"))
        pool, service = (
            objects.address_pool("lan", f"{FIRST}-{SECOND}"),
            objects.service("a/web", 80, families=["IPv4"]),
        )
        planning.apply(self.plan, objects.node("n1"), objects.node("n2"), pool, service)
        self.reports = NodeReports(lambda: self.now, lambda: self.now)
        self.outcomes = Outcomes(self.plan.cluster, self.plan.balancer.eligibility, self.reports, lambda: self.now)
        self.hear(n1={}, n2={})

    def hear(self, seconds=1, claims=None, **standings_by_node):
        self.now += seconds
        for node, standings in standings_by_node.items():
            text = report.encode(claims, standings)
            self.reports.lease_changed(Lease(key=node, holder=node, renewed=str(self.now), seconds=120, report=text))
        self.reports.expire()

    def write(self):
        service = self.plan.cluster.services["a/web"]
        self.outcomes.grants.refresh_for(["a/web"])
        outcome = self.outcomes.decide(service, self.outcomes.grants.current("a/web"))
        if not isinstance(outcome, Skipped):
            self.plan.apply(
                kinds.SERVICE, "a/web", replace(service, ingress=outcome.ingress, assignments=outcome.assignments)
            )
        return outcome


def test_an_address_is_published_once_vacant_and_serving_once_held():
    leader = Leader()
    offered = leader.write()
    assert (offered.ingress, offered.reason) == ((), "Pending")
    leader.hear(n1={FIRST: Standing(Layer2.NO_INTERFACE)})
    assert leader.write().ingress == ()
    leader.hear(n1={FIRST: VACANT}, n2={FIRST: Standing(Layer2.PROBING)})
    assert leader.write().ingress == ()
    leader.hear(n2={FIRST: VACANT})
    published = leader.write()
    assert (published.ingress, published.reason, published.assignments[0].is_on_link) == ((FIRST,), "Pending", True)
    leader.hear(n2={FIRST: Standing(Layer2.HOLDING, interface="eth0", since=1)})
    assert leader.write().message == f"{FIRST} is held by node n2 on interface eth0"

    leader.hear(n1={FIRST: Standing(Layer2.HOLDING, interface="wlan0", since=2, cause=Cause.SILENT)})
    (event,) = leader.write().events
    assert event.message == f"{FIRST} is held by node n1 on interface wlan0, because node n2 stopped answering"
    assert leader.write().events == ()

    # n2 had never heard n1's heartbeat, and takes its release for silence.
    leader.hear(n1={}, n2={FIRST: Standing(Layer2.HOLDING, interface="eth0", since=3, cause=Cause.SILENT)})
    assert leader.write().events[0].message.endswith("because node n1 gave it up")


def test_a_taken_address_is_skipped_and_offered_again_only_much_later():
    leader = Leader()
    for address in (FIRST, SECOND):
        assert leader.write().assignments[0].address == address
        leader.hear(n1={address: Standing(Layer2.TAKEN, "02:00:00:00:00:09")}, n2={address: VACANT})
        assert "02:00:00:00:00:09" in leader.write().event.message
    assert leader.write().reason == "PoolExhausted"
    leader.hear(300, n1={}, n2={})
    assert leader.write().assignments[0].address == FIRST


def test_an_address_that_a_node_still_announces_is_offered_last_and_waits_for_that_node():
    leader = Leader()
    leader.hear(n2={FIRST: Standing(Layer2.HOLDING)})
    assert leader.write().assignments[0].address == SECOND
    leader.hear(n1={SECOND: VACANT}, n2={SECOND: Standing(is_routed=True, breaker=2)})
    assert leader.write().message == f"waiting for node n2 to let go of {SECOND}"
    leader.hear(23, n1={SECOND: VACANT})
    assert breakers_to_trip(leader.reports, leader.outcomes.grants.owners) == {("n2", 2)}
    assert leader.write().ingress == (SECOND,)


def test_a_silent_nodes_routes_are_withdrawn_where_a_live_node_has_one_or_no_service_has_any():
    leader = Leader()
    service, owners = leader.plan.cluster.services["a/web"], Index()
    for address in (FIRST, SECOND):
        owners.add(address, service.key, service)
    claims = PortClaims(lambda _service, _port: None)
    claims.claim(
        service.key, PortClaim(service, tuple(ClaimedPort(address, Port("tcp", 80)) for address in (FIRST, SECOND)))
    )
    claims.decide()
    shared, sole = Standing(is_routed=True, breaker=1), Standing(is_routed=True, breaker=2)
    leader.hear(claims=claims, n1={FIRST: shared}, n2={FIRST: shared, SECOND: sole})
    leader.hear(21, claims, n1={FIRST: shared})
    assert breakers_to_trip(leader.reports, owners) == set()
    leader.hear(2)
    assert breakers_to_trip(leader.reports, owners) == {("n2", 1)}
    leader.hear(30)
    assert breakers_to_trip(leader.reports, owners) == set()
    owners.discard(SECOND, service.key)
    assert breakers_to_trip(leader.reports, owners) == {("n2", 2)}


def test_a_node_that_is_cut_off_is_not_named_while_another_holds_the_address():
    leader = Leader()
    leader.write()
    leader.hear(n1={FIRST: VACANT})
    leader.write()
    cut_off = Standing(Layer2.HOLDING, since=2, is_cut_off=True)
    leader.hear(n1={FIRST: Standing(Layer2.HOLDING, since=1)}, n2={FIRST: cut_off})
    assert leader.write().assignments[0].holder == "n1"


def test_a_cluster_ip_is_not_given_even_on_request():
    leader = Leader()
    named = objects.service("a/web", 80, families=["IPv4"], loadBalancerIP=FIRST)
    planning.apply(
        leader.plan, named, objects.service("a/api", 443, type="ClusterIP", clusterIP=FIRST, families=["IPv4"])
    )
    assert leader.write().reason == "AddressInUse"
