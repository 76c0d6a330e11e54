"""Which Service owns each port of a node."""

import random

import pytest
from msgspec.structs import replace

from nodegate.loadbalancer import report
from nodegate.loadbalancer.obstacles import Obstacles
from nodegate.loadbalancer.port_claims import ClaimedPort, PortClaim, PortClaims, PortConflict, PortUser
from nodegate.model.objects import Pod, Port, Service
from nodegate.services.frontends import ANY_NODE_ADDRESS

OLD, YOUNG = Service(key="a/z-old", uid="1", created="2020"), Service(key="a/young", uid="2", created="2021")
HTTP = Port("tcp", 80)


class Node:
    def __init__(self, remembered=()):
        self.obstacles = Obstacles("n1")
        self.ports = PortClaims(self.obstacles.find)
        self.ports.remembered = set(remembered)

    def claim(self, service, *numbers, address=ANY_NODE_ADDRESS, inherited=False):
        claimed = tuple(ClaimedPort(address, Port("tcp", number)) for number in numbers)
        self.ports.claim(service.key, PortClaim(service, claimed, inherited))
        return self

    def listen(self, *numbers):
        self.ports.reconsider(self.obstacles.set_listeners({Port("tcp", number) for number in numbers}))
        return self

    def winners(self):
        self.ports.decide()
        return set(self.ports.granted)


def test_the_oldest_wins_and_the_other_takes_over_when_it_goes():
    node = Node().claim(YOUNG, 80).claim(OLD, 80)
    assert node.winners() == {OLD.key}
    assert str(node.ports.conflicts[YOUNG.key]) == "port 80/TCP is held by Service a/z-old"
    node.ports.claim(OLD.key, None)
    assert node.winners() == {YOUNG.key}
    assert node.ports.conflicts == {}


def test_a_refused_service_blocks_none_of_its_other_ports():
    assert Node().listen(443).claim(OLD, 80, 443).claim(YOUNG, 80).winners() == {YOUNG.key}


@pytest.mark.parametrize(("address", "winner"), [(ANY_NODE_ADDRESS, YOUNG), ("10.0.0.1", OLD)])
def test_an_owner_keeps_its_port_against_an_older_service_except_on_a_virtual_ip(address, winner):
    node = Node().claim(YOUNG, 80, address=address)
    assert node.winners() == {YOUNG.key}
    assert node.claim(OLD, 80, address=address).winners() == {winner.key}


def test_an_owner_that_asks_for_a_taken_port_loses_all_to_one_that_waits():
    node = Node().listen(443).claim(YOUNG, 80)
    node.winners()
    node.claim(OLD, 80).winners()
    assert node.claim(YOUNG, 80, 443).winners() == {OLD.key}


def test_a_reported_port_is_remembered_only_for_the_same_uid_and_the_first_decision():
    before = Node().claim(YOUNG, 80)
    before.winners()
    stored = report.decode(report.encode(before.ports, {})).holds
    assert Node(stored).claim(OLD, 80).claim(YOUNG, 80).winners() == {YOUNG.key}
    assert Node(stored).claim(OLD, 80).claim(replace(YOUNG, uid="recreated"), 80).winners() == {OLD.key}
    late = Node(stored)
    late.winners()
    assert late.claim(OLD, 80).claim(YOUNG, 80).winners() == {OLD.key}


def test_an_inherited_port_beats_age_and_obstacles_but_not_an_owner():
    assert Node().listen(80).claim(OLD, 80).claim(YOUNG, 80, inherited=True).winners() == {YOUNG.key}
    node = Node().claim(YOUNG, 80)
    node.winners()
    assert node.claim(OLD, 80, inherited=True).winners() == {YOUNG.key}


def test_a_refused_service_inherits_nothing_later():
    node = Node().listen(80).claim(YOUNG, 80)
    node.winners()
    assert node.claim(YOUNG, 80, inherited=True).winners() == set()


def test_an_obstacle_stops_only_a_new_claim_on_the_nodes_addresses():
    node = Node().listen(80).claim(OLD, 80).claim(YOUNG, 80, address="10.0.0.1")
    assert node.winners() == {YOUNG.key}
    assert node.ports.conflicts == {OLD.key: PortConflict(HTTP, PortUser.HOST_PROGRAM)}
    assert node.listen().winners() == {OLD.key, YOUNG.key}
    assert node.ports.take_has_changed()
    assert node.listen(80).winners() == {OLD.key, YOUNG.key}
    assert not node.ports.take_has_changed()


def test_node_ports_of_other_services_and_host_ports_of_local_pods_are_obstacles():
    obstacles = Obstacles("n1")
    pod = Pod(key="a/pod", uid="p", labels={}, node="n1", host_ports=(HTTP,))
    obstacles.pod_changed(None, replace(pod, key="a/elsewhere", node="n2"))
    obstacles.service_changed(None, replace(OLD, node_ports=(HTTP,)))
    assert obstacles.find(OLD, HTTP) is None
    assert str(obstacles.find(YOUNG, HTTP)) == "port 80/TCP is held by the nodePort of Service a/z-old"
    assert obstacles.find(replace(YOUNG, claim_host_ports=True), HTTP) is None
    assert obstacles.pod_changed(None, pod) == [HTTP]
    assert str(obstacles.find(OLD, HTTP)) == "port 80/TCP is held by the hostPort of pod a/pod"
    obstacles.pod_changed(pod, replace(pod, finished=True))
    assert obstacles.find(OLD, HTTP) is None


@pytest.mark.parametrize("seed", range(30))
def test_deciding_step_by_step_agrees_with_deciding_everything_after_a_restart(seed):
    rng, node = random.Random(seed), Node()
    services = [Service(key=f"a/{number}", uid=str(number), created=str(rng.randrange(4))) for number in range(7)]
    wanted, listening = {}, []
    for _ in range(60):
        unchanged_winners = node.winners()
        for service in rng.sample(services, rng.randint(0, 2)):
            wanted[service.key] = rng.sample(range(8), rng.randint(0, 3))
            node.claim(service, *wanted[service.key])
            unchanged_winners.discard(service.key)
        if rng.random() < 0.3:
            listening = rng.sample(range(8), 2)
            node.listen(*listening)

        winners = node.winners()
        assert unchanged_winners <= winners
        taken = [number for key in winners for number in wanted[key]]
        assert len(taken) == len(set(taken))
        assert node.ports.conflicts.keys() == {key for key, numbers in wanted.items() if numbers} - winners
        assert all(conflict.port.number in taken + listening for conflict in node.ports.conflicts.values())

        restarted = Node(node.ports.claim_ids).listen(*listening)
        for service in services:
            restarted.claim(service, *wanted.get(service.key, ()))
        assert restarted.winners() == winners
