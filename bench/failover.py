"""From a virtual IP's holder losing its link or its agent to an answer from another node, and the cost while idle."""

import contextlib
import itertools
import time
from functools import partial

from integration.lab import metallb, packets
from integration.lab.cluster import Lab, eventually
from integration.lab.programs import OLD_RELEASE
from integration.lab.virtual_ips import frozen, holders_of_all, killed, link_down
from nodegate.demo.traffic import probe
from tests import objects
from tests.metallb.manifests import layer2, pool

from . import inputs
from .measure import cpu_seconds, show, spread, timed, until_idle

_RANGES = ("192.168.50.110-192.168.50.250", "fd50::1000/120")
_LINK_LOSSES, _SLOW_LINK_LOSSES = 20, 5
_IDLE_SECONDS = 10


class _Cluster:
    """Three nodes, and Services of one address each, IPv4 and IPv6 in turn."""

    def __init__(self, lab, announcers):
        self.lab, self._announcers, self.addresses = lab, announcers, []
        self._backends = [lab.pod(node.name, node) for node in lab.nodes]

    def grow_to(self, count):
        lab, services = self.lab, []
        for number in range(len(self.addresses), count):
            spec = {"families": ["IPv6" if number % 2 else "IPv4"], "externalTrafficPolicy": "Local"}
            services.append(
                lab.api.create(
                    objects.service(
                        lab.key(f"s{number}"), "80/UDP", **spec, annotations={"metallb.io/address-pool": "lan"}
                    )
                )
            )
            lab.write_endpoints(services[-1], *self._backends)
        for service in services:
            self.addresses += eventually(lambda service=service: lab.published(service), seconds=120)
        self.holders()

    def holders(self):
        """Wait until every address has one, and return it by address."""

        def settled():
            found = holders_of_all(self.lab, self.addresses)
            return all(len(nodes) == 1 for nodes in found.values()) and found

        return {address: node for address, (node,) in eventually(settled, seconds=120).items()}

    def until_answered(self, addresses, but_not_by=None):
        while addresses:
            answer = probe(self.lab.client, addresses[0], 80, "udp", 0.01)
            if answer and answer.server != but_not_by:
                addresses = addresses[1:]

    def lose_links(self, count):
        """Each time is until the last of the node's addresses answers."""
        rng, times = inputs.seeded(), []
        with frozen(self.lab.api.process):
            for _ in range(count):
                time.sleep(2 + rng.random())
                holders = self.holders()
                node = holders[rng.choice(self.addresses)]
                addresses = [address for address in holders if holders[address] is node]
                self.until_answered(addresses)  # So that the client has the old holder in its cache.
                with link_down(self.lab, node):
                    times.append(timed(self.until_answered, addresses, node.name))
        return f"{spread(times)}, worst {max(times):.0f} ms"

    def idle_cost(self):
        agents = self._announcers
        before = list(map(cpu_seconds, agents))
        with packets.Capture(self.lab.stranger) as capture:
            time.sleep(_IDLE_SECONDS)
            cores = max(cpu_seconds(agent) - earlier for agent, earlier in zip(agents, before, strict=True))
            frames = capture.raw_frames()
        rate = f"{len(frames) / _IDLE_SECONDS:.0f} frames/s, {sum(map(len, frames)) / _IDLE_SECONDS / 1000:.1f} kB/s"
        return f"{rate} to every machine; {cores / _IDLE_SECONDS:.1%} of a core on the busiest node"

    def lose_agent(self):
        node = self.holders()[self.addresses[0]]
        with killed(node):
            return f"{timed(self.until_answered, self.addresses[:1], node.name) / 1000:.1f} s"


@contextlib.contextmanager
def _nodegate(lab, program=None):
    for node in lab.nodes:
        node.agent.program = program or node.agent.program
    lab.restart_agents(f"--address-pool=lan={','.join(_RANGES)}")
    yield _Cluster(lab, [node.agent.process for node in lab.nodes])


@contextlib.contextmanager
def _metallb(lab):
    """kube-proxy serves the packets. Our agents only give the pods their ADD."""
    lab.restart_agents("--load-balancer=off")
    for node in lab.nodes:
        lab.start_kube_proxy(node, "nftables")
    real = metallb.RealMetalLB(lab, metallb.BUILT, (pool("lan", *_RANGES), layer2()))
    with real.controller(()), real.speakers(()) as speakers:
        yield _Cluster(lab, speakers)


def run():
    contestants = {"nodegate": _nodegate, "nodegate 0.1.0": partial(_nodegate, program=OLD_RELEASE)}
    if metallb.BUILT.exists():
        contestants["MetalLB"] = _metallb
    for (name, start), count in itertools.product(contestants.items(), (1, 250)):
        with contextlib.closing(Lab(nodes=3, start=False)) as lab, start(lab) as cluster:
            title = f"{name}, {count} virtual IPs"
            show(f"{title}: from the first write until all are held", f"{timed(cluster.grow_to, count) / 1000:.1f} s")
            until_idle(lab.api.process)
            show(f"{title}: idle", cluster.idle_cost())
            show(f"{title}: a lost link", cluster.lose_links(_SLOW_LINK_LOSSES if start is _metallb else _LINK_LOSSES))
            if start is _nodegate:
                eventually(lambda lab=lab: all(node.agent.status()["synced"] for node in lab.nodes))
                show(f"{title}: a killed agent", cluster.lose_agent())
