"""A Service changes again while a thread is sweeping its UDP flows. The agent's own classes run in this process."""

import asyncio
import threading

import pytest

from integration.lab.network import LabNetwork
from integration.lab.servers import LabServers
from nodegate.daemon.commit_loop import CommitLoop
from nodegate.daemon.pipeline import Pipeline
from nodegate.daemon.sweeper import Sweeper
from nodegate.demo.traffic import connect, greeting
from nodegate.model import kinds
from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan
from nodegate_dataplane.netlink import conntrack
from tests import objects, planning

SERVICE = objects.service("a/dns", "53/UDP", families=["IPv4"])


class Scene:
    """One node, whose backends are outside machines."""

    def __init__(self):
        self.network, self.servers = LabNetwork(), LabServers()
        self.node, self.client = self.network.add_node(), self.network.add_client()
        self.backends = {name: self.network.add_client() for name in ("first", "second", "third")}
        for name, machine in self.backends.items():
            self.servers.serve(machine, name, 8080, "udp")

    async def start(self):
        plan = NodePlan(Settings("n1", policy=False))
        self.commits = CommitLoop(plan)
        self.commits.plan.balancer.set_addresses({self.node.addresses[4]})
        planning.apply(self.commits.plan, objects.node("n1"), SERVICE)
        self.plan_backend("first")
        self.commits.start(Pipeline(plan=plan, sweeper=Sweeper(plan, self.commits)))
        await asyncio.sleep(0.3)  # For the sweep that every start makes.

    def plan_backend(self, name):
        endpoints = [(self.backends[name].addresses[4], "far", {})]
        found = planning.read(objects.endpoint_slice(SERVICE, 4, endpoints, 8080))
        self.commits.plan.apply(kinds.SLICE, found.key, found)
        self.commits.plan.settle()

    def open_flow(self, expected_backend):
        """Return its source port."""
        with connect(self.client, self.node.addresses[4], 53, "udp") as sock:
            assert greeting(sock).server == expected_backend
            return sock.getsockname()[1]

    def tracked_source_ports(self):
        return {flow.original.source_port for flow in conntrack.everything() if flow.original.destination_port == 53}


@pytest.fixture
def scene():
    made = Scene()
    with made.node.entered():
        yield made
    made.servers.close()
    made.network.close()


class PausedSweeps:
    """Each sweep waits for a turn before it reads the kernel's table."""

    def __init__(self, monkeypatch):
        self.turns, read = threading.Semaphore(0), conntrack.to_ports

        def read_in_turn(*arguments):
            self.turns.acquire(timeout=5)
            return read(*arguments)

        monkeypatch.setattr(conntrack, "to_ports", read_in_turn)


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_sweep_keeps_the_flows_that_the_kernels_rules_serve(scene, monkeypatch, is_committed):
    async def story():
        await scene.start()
        stale = scene.open_flow("first")
        sweeps = PausedSweeps(monkeypatch)
        scene.plan_backend("second")
        assert scene.commits.commit_now("a test")
        await asyncio.sleep(0)
        scene.plan_backend("third")
        if is_committed:
            assert scene.commits.commit_now("a test")
        served = scene.open_flow("third" if is_committed else "second")

        sweeps.turns.release(10)
        async with asyncio.timeout(10):
            while stale in scene.tracked_source_ports():
                await asyncio.sleep(0.02)
        await asyncio.sleep(0.2)
        assert scene.tracked_source_ports() == {served}

    asyncio.run(story())
