"""Several nodes on one simulated segment, each with a Watcher for the same address."""

import itertools

import pytest

from nodegate.loadbalancer.virtual_ips.failover import Step, Watcher


class Segment:
    """A node's number is its rank. Whoever has the address answers probes, even with no agent, as a kernel does."""

    def __init__(self, size, address="10.0.0.1"):
        self.watchers = [Watcher(address) for _ in range(size)]
        self.link_down, self.isolated, self.agent_stopped = set(), set(), set()
        self.steps = []

    @property
    def owners(self):
        return {node for node, watcher in enumerate(self.watchers) if watcher.is_owner}

    def run(self, ticks):
        for _ in range(ticks):
            running = [node for node in range(len(self.watchers)) if node not in self.agent_stopped]
            steps = {node: self.watchers[node].tick(node, link_up=node not in self.link_down) for node in running}
            self.steps += steps.items()
            connected = set(range(len(self.watchers))) - self.link_down - self.isolated
            for node in connected.intersection(running):
                if steps[node] is Step.PROBE:
                    for owner in (self.owners & connected) - {node}:
                        self.watchers[node].heard(f"mac{node}", f"mac{owner}")
        return self.owners


def test_the_best_rank_takes_the_address_announces_it_and_stays_its_only_owner():
    segment = Segment(5)
    assert segment.run(7) == set()
    assert all(segment.run(1) == {0} for _ in range(200))
    assert segment.steps.count((0, Step.ANNOUNCE)) == 3


@pytest.mark.parametrize("fault", ["link_down", "isolated"])
def test_the_next_rank_takes_over_after_silence(fault):
    segment = Segment(4)
    segment.run(30)
    getattr(segment, fault).add(0)
    assert segment.run(7) - {0} == set()
    assert segment.run(3) - {0} == {1}
    assert segment.run(50) - {0} == {1}


def test_a_node_releases_when_its_link_goes_down_and_does_not_take_the_address_back():
    segment = Segment(2)
    segment.run(30)
    segment.link_down.add(0)
    assert segment.run(1) == set()
    assert segment.run(50) == {1}
    segment.link_down.clear()
    assert all(segment.run(1) == {1} for _ in range(50))


def test_a_stopped_agents_node_keeps_the_address():
    segment = Segment(3)
    segment.run(30)
    segment.agent_stopped.add(0)
    assert all(segment.run(1) == {0} for _ in range(50))


@pytest.mark.parametrize(("size", "last_byte"), list(itertools.product((2, 3, 5), range(1, 5))))
def test_one_owner_remains_after_a_partition_heals(size, last_byte):
    segment = Segment(size, f"10.0.0.{last_byte}")
    segment.isolated.update(range(size))
    assert len(segment.run(30)) == size
    segment.isolated.clear()
    owners = segment.run(20)
    assert len(owners) == 1
    assert segment.run(100) == owners


@pytest.mark.parametrize("stopped", [0, 1])
def test_an_owner_yields_to_one_that_cannot_yield_whoever_wins_the_tie_break(stopped):
    segment = Segment(2)
    segment.isolated.add(0)
    assert segment.run(30) == {0, 1}
    segment.agent_stopped.add(stopped)
    segment.isolated.clear()
    assert segment.run(40) == {stopped}


def test_ranks_past_the_third_wait_no_longer():
    def ticks_until_taken(rank):
        watcher = Watcher("10.0.0.1")
        return next(tick for tick in range(1, 100) if watcher.tick(rank, link_up=True) is Step.TAKE)

    assert [ticks_until_taken(rank) for rank in (0, 1, 2, 9)] == [8, 10, 12, 12]


@pytest.mark.parametrize(("head_start", "last_byte"), list(itertools.product(range(3), range(1, 5))))
def test_the_owner_that_remains_announces_after_the_other_has_released(head_start, last_byte):
    """A client may have learnt the other's MAC, and would keep it until its cache entry expires."""
    segment = Segment(2, f"10.0.0.{last_byte}")
    segment.isolated.add(0)
    segment.agent_stopped.add(1)
    segment.run(head_start)
    segment.agent_stopped.clear()
    assert segment.run(30) == {0, 1}
    segment.isolated.clear()
    (winner,) = segment.run(20)
    released = segment.steps.index((1 - winner, Step.RELEASE))
    assert (winner, Step.ANNOUNCE) in segment.steps[released:]
