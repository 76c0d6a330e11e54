"""Several nodes on one simulated network, each with a `Contest`."""

import itertools
import random

import pytest
from msgspec.structs import replace

from nodegate.loadbalancer.virtual_ips import heartbeat
from nodegate.loadbalancer.virtual_ips.contest import Contest
from nodegate.loadbalancer.virtual_ips.failover import Wish
from nodegate.loadbalancer.virtual_ips.heartbeat import Fitness, Heartbeat
from nodegate.loadbalancer.virtual_ips.standing import Cause, Layer2

ADDRESS = "10.0.0.1"


class Machine:
    """Whatever is in `answering` is answered even with no agent, as by a kernel. Its name serves as its MAC."""

    def __init__(self, name, cluster=b"ours"):
        self.name, self.cluster = name, cluster
        self.fitness, self.assigned = Fitness(), {ADDRESS}
        self.contest = Contest(cluster, name, self.fitness, self.assigned)
        self.answering = set()
        self.has_link = self.is_connected = self.has_agent = True

    @property
    def watcher(self):
        return self.contest.watchers[ADDRESS]


class Network:
    """A node's number is its rank."""

    def __init__(self, size, addresses=(ADDRESS,)):
        self.nodes = [Machine(f"n{number}") for number in range(size)]
        self.machines = list(self.nodes)
        self.announcements, self.frames = [], 0
        self.everyone = Wish("web", tuple(node.name for node in self.nodes))
        for node, address in itertools.product(self.nodes, addresses):
            node.assigned.add(address)
            node.contest.wish(address, self.everyone)

    def add_stranger(self, cluster=b"theirs"):
        stranger = Machine("stranger", cluster)
        stranger.has_agent, stranger.answering = False, {ADDRESS}
        self.machines.append(stranger)
        return stranger

    def run(self, ticks):
        """Return the numbers of the nodes that answer afterwards."""
        for _, machine in itertools.product(range(ticks), self.machines):
            if machine.has_agent:
                self._tick(machine)
        return {number for number, node in enumerate(self.nodes) if ADDRESS in node.answering}

    def _tick(self, machine):
        steps = machine.contest.tick(machine.fitness, has_link=machine.has_link)
        machine.answering = machine.contest.held
        connected = [other for other in self.machines if other.has_link and other.is_connected]
        others = [other for other in connected if other is not machine and machine in connected]
        self.frames += len(steps.probe) + len(steps.announce) + len(steps.evict) + bool(steps.heartbeat)
        if others:
            self.announcements += [machine.name] * steps.announce.count(ADDRESS)
        for other in others:
            if other.has_agent and steps.heartbeat:
                for payload in heartbeat.encode(steps.heartbeat):
                    other.contest.heard_heartbeat(machine.name, heartbeat.decode(payload))
            for address in steps.announce if other.has_agent else ():
                other.contest.heard_answer(address, machine.name)
            for address, mac in steps.evict:
                if mac == other.name and other.cluster == machine.cluster and address in other.answering:
                    other.answering.remove(address)
                    other.contest.evicted(address)
            for address in other.answering.intersection(steps.probe):
                machine.contest.heard_answer(address, other.name)


def settled(size=3):
    network = Network(size)
    assert network.run(50) == {0}
    return network


def test_the_best_rank_takes_the_address_announces_it_and_stays_its_only_holder():
    network = Network(5)
    assert network.run(4) == set()
    assert all(network.run(1) == {0} for _ in range(300))
    assert set(network.announcements) == {"n0"}


@pytest.mark.parametrize("fault", ["has_link", "is_connected"])
def test_the_next_rank_takes_over_after_silence_and_keeps_the_address_when_the_fault_ends(fault):
    network = settled(4)
    setattr(network.nodes[0], fault, False)
    assert network.run(4) - {0} == set()
    assert network.run(3) - {0} == {1}
    assert network.nodes[1].watcher.cause is Cause.SILENT
    assert network.run(50) - {0} == {1}
    network.announcements.clear()
    setattr(network.nodes[0], fault, True)
    assert network.run(20) == {1}
    assert set(network.announcements) == {"n1"}


def test_a_holder_with_no_agent_keeps_the_address_through_a_restart_and_loses_it_within_30_seconds():
    network = settled()
    network.nodes[0].has_agent = False
    assert all(network.run(1) == {0} for _ in range(190))
    assert network.run(40) == {1}
    assert network.nodes[1].watcher.cause is Cause.AGENT_DOWN


def test_a_holder_with_no_agent_is_not_evicted_until_another_node_can_serve():
    network = settled(2)
    network.nodes[0].has_agent = False
    network.nodes[1].contest.withdraw(ADDRESS)
    assert network.run(600) == {0}
    network.nodes[1].contest.wish(ADDRESS, network.everyone)
    assert network.run(230) == {1}


def test_a_holder_that_is_out_of_touch_gives_way_only_to_one_that_has_long_been_in_touch():
    network = settled()
    for node in network.nodes:  # They notice within five seconds of each other that the API server is down.
        node.fitness = Fitness(is_in_touch=False)
        assert network.run(25) == {0}
    assert network.run(600) == {0}
    network.nodes[2].fitness = Fitness()
    assert network.run(90) == {0}
    assert network.run(30) == {2}
    assert network.nodes[2].watcher.cause is Cause.OUT_OF_TOUCH


def test_an_excluded_node_holds_an_address_only_while_no_other_can():
    network = settled(2)
    network.nodes[0].fitness = Fitness(is_excluded=True)
    assert network.run(20) == {1}
    assert network.run(100) == {1}
    network.nodes[1].has_link = False
    assert network.run(10) == {0}


@pytest.mark.parametrize("fault", ["has_agent", "is_in_touch"])
def test_an_address_that_no_service_has_is_taken_from_a_holder_that_does_not_know(fault):
    network = settled(2)
    stale, current = network.nodes
    if fault == "has_agent":
        stale.has_agent = False
    else:
        stale.fitness = Fitness(is_in_touch=False)
    current.fitness = Fitness(revision=5)
    current.assigned.clear()
    current.contest.withdraw(ADDRESS)
    assert network.run(20) == set()
    assert all(network.run(1) == set() for _ in range(300))


def test_a_node_that_missed_the_change_of_service_never_announces_the_address():
    network = settled()
    network.nodes[0].is_connected = False
    for node in network.nodes[1:]:
        node.fitness = Fitness(revision=5)
        node.contest.wish(ADDRESS, network.everyone._replace(identity="another"))
    assert network.run(12) == {0, 1}
    network.announcements.clear()
    network.nodes[0].is_connected = True
    assert network.run(4) == {1}
    assert network.nodes[0].contest.distrusted == {ADDRESS}
    network.nodes[1].has_link = network.nodes[2].has_link = False
    assert network.run(200) == set()
    assert "n0" not in network.announcements


@pytest.mark.parametrize("has_agent", [False, True], ids=["a_printer", "another_cluster"])
def test_an_address_that_another_machine_answers_for_is_never_taken(has_agent):
    network = Network(2)
    stranger = network.add_stranger()
    stranger.has_agent = has_agent
    stranger.contest.wish(ADDRESS, Wish("theirs", ("stranger",)), is_holder=True)
    assert all(network.run(1) == set() for _ in range(400))
    assert network.nodes[0].watcher.state is Layer2.TAKEN and stranger.answering == {ADDRESS}


def test_a_holder_yields_to_another_machine_and_comes_back_when_that_goes():
    network = settled()
    stranger = network.add_stranger()
    assert network.run(40) == set()
    stranger.has_link = False
    assert network.run(12) == {0}


def test_an_offer_is_vacant_once_a_dead_nodes_kernel_has_let_go():
    network = Network(1)
    network.nodes[0].contest.wish(ADDRESS, Wish("offer"))
    dead = network.add_stranger(cluster=b"ours")
    network.run(5)
    assert network.nodes[0].watcher.state is Layer2.PROBING
    assert network.run(15) == set()
    assert network.nodes[0].watcher.state is Layer2.VACANT and not dead.answering


def test_an_idle_network_carries_as_few_frames_for_250_addresses_as_for_30():
    rates = []
    for count in (30, 250):
        network = Network(3, [f"10.0.1.{number}" for number in range(count)])
        network.run(60)
        network.frames = 0
        network.run(100)
        rates.append(network.frames)
    assert rates[0] == rates[1] < 200


@pytest.mark.parametrize("seed", range(40))
def test_after_any_faults_one_holder_remains_and_it_has_announced_last(seed):
    rng, network = random.Random(seed), Network(4)
    for _ in range(12):
        node, fault = rng.choice(network.nodes), rng.choice(("has_link", "is_connected", "has_agent", "fitness"))
        if fault == "fitness":
            node.fitness = Fitness(rng.random() < 0.5, rng.random() < 0.5)
        else:
            setattr(node, fault, rng.random() < 0.5)
        network.run(rng.choice((1, 3, 8, 20, 250)))
    for node in network.nodes:
        node.has_link = node.is_connected = node.has_agent = True
        node.fitness = Fitness()
    (holder,) = network.run(80)
    assert network.announcements[-1] == f"n{holder}"
    assert all(network.run(1) == {holder} for _ in range(250))


def test_a_heartbeat_of_many_addresses_comes_in_frames_that_fit_any_link():
    holdings = {f"fd00:1111:2222:3333:4444:5555:6666:{number:x}": "12345678" for number in range(500)}
    whole = Heartbeat(bytes(8), heartbeat.node_id("n1"), Fitness(revision=2**40), False, 2**20, holdings)
    payloads = list(heartbeat.encode(whole))
    parts = list(map(heartbeat.decode, payloads))
    assert max(map(len, payloads)) <= 1278
    assert {address: identity for part in parts for address, identity in part.holdings.items()} == holdings
    assert all(replace(part, holdings=holdings) == whole for part in parts)


@pytest.mark.parametrize("payload", [b"", b"\xc1", b"\x93\x01\x02\x03", b"\x96\xc4\x01x\xa1\xff"])
def test_a_frame_that_is_no_heartbeat_is_ignored(payload):
    assert heartbeat.decode(payload) is None
