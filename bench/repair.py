"""How long denied packets pass after `nft flush ruleset`, where no guard is in use."""

import json
import select
import socket
import time

from integration.lab.agents import LabAgent
from integration.lab.network import LabNetwork
from integration.lab.sandboxes import LabSandbox
from nodegate.demo.traffic import connect
from tests import objects

from . import inputs
from .measure import show, spread


def _window(node, sock, sink):
    flush, arrivals = node.start("nft", "flush ruleset"), []
    while not arrivals or time.perf_counter() - arrivals[-1] < 0.3:
        sock.send(b".")
        while select.select([sink], [], [], 0.0005)[0]:
            sink.recv(1)
            arrivals.append(time.perf_counter())
    flush.wait()
    return (arrivals[-1] - arrivals[0]) * 1000


def run():
    for count in (50, 5000):
        node, rng = LabNetwork().add_node(), inputs.seeded()
        items = [objects.pod("a/db"), objects.pod("a/bad"), objects.policy("a/closed", ingress=[])]
        for number in range(count):
            service = inputs.service("a", number)
            items += service, inputs.endpoints(service, [inputs.far_address(rng) for _ in range(3)])
        path = node.folder / "all.json"
        path.write_text(json.dumps({"kind": "List", "items": items}))
        agent = LabAgent(node, "--manifests", path, "--flush-guard", "off").start()
        db, bad = LabSandbox(node, "a/db").add(), LabSandbox(node, "a/bad").add()
        with db.socket(socket.AF_INET, socket.SOCK_DGRAM) as sink, connect(bad, db.addresses[4], 9, "udp") as sock:
            sink.bind(("", 9))
            times = [_window(node, sock, sink) for _ in range(10)]
            show(f"Denied packets pass, with {count} Services", spread(times))
        agent.stop()
