"""From a virtual IP's owner losing its link to an answer from another node, with the API server stopped."""

import signal
import time

from integration.lab.cluster import Lab, eventually
from integration.loadbalancer.test_virtual_ips import LAB, owner, pool
from nodegate.demo.traffic import probe

from . import inputs
from .measure import show, spread, timed


def run():
    lab, rng, times = Lab(**LAB), inputs.seeded(), []
    backends = [lab.pod(node.name, node) for node in lab.nodes]
    service = lab.service("web", "80/UDP", backends=backends, externalTrafficPolicy="Local", **pool("lan"))
    addresses = eventually(lambda: lab.published(service))
    lab.settle()
    lab.api.process.send_signal(signal.SIGSTOP)

    def fail(node, address):
        lab.network.switch.ip(f"link set {node.switch_interface} down")
        while True:
            answer = probe(lab.client, address, 80, "udp", 0.01)
            if answer and answer.server != node.name:
                return

    for number in range(20):
        time.sleep(1 + rng.random())
        address = addresses[number % 2]
        node = owner(lab, address)
        times.append(timed(fail, node, address))
        lab.network.switch.ip(f"link set {node.switch_interface} up")
    show("Failover, IPv4 and IPv6 in turn", f"{spread(times)}, worst {max(times):.0f} ms")
    lab.close()
