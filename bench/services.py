"""nodegate and real kube-proxy, one at a time against one API server, timed from outside."""

import contextlib
import select
import socket
import statistics
import time

from integration.lab.cluster import Lab
from nodegate.demo.traffic import connect

from . import inputs
from .measure import memory, show, spread, timed, until_idle

BACKENDS = ("172.30.0.1", "172.30.0.2")


class Trial:
    """The backends are two addresses of one outside machine, and the listener that accepts shows which was chosen."""

    def __init__(self, lab, service):
        self.lab, self.service, self.turn = lab, service, 0
        self.listeners = [lab.stranger.socket(socket.AF_INET, socket.SOCK_STREAM) for _ in BACKENDS]
        for listener, address in zip(self.listeners, BACKENDS, strict=True):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((address, 8080))
            listener.listen(4096)
        self.switch()

    def switch(self):
        self.turn = (self.turn + 1) % len(BACKENDS)
        self.lab.api.put(inputs.endpoints(self.service, [BACKENDS[self.turn]]))

    def until_served(self):
        began = time.monotonic()
        while True:
            with contextlib.suppress(OSError):
                connect(
                    self.lab.client, self.lab.n1.addresses[4], self.service["spec"]["ports"][0]["port"], seconds=0.02
                ).close()
            # Polling more slowly as time passes keeps the error under 2%, and leaves the cores to the contestant.
            ready, _, _ = select.select(self.listeners, [], [], 0)
            for listener in ready:
                connection, _ = listener.accept()
                connection.close()
            if self.listeners[self.turn] in ready:
                return
            time.sleep(max(0.0002, (time.monotonic() - began) / 50))

    def _switch_and_wait(self):
        self.switch()
        self.until_served()

    def changes(self, count, process):
        times = []
        until_idle(process, self.lab.api.process)
        for _ in range(count):
            times.append(timed(self._switch_and_wait))
            time.sleep(0.1 + times[-1] / 2000)
        return times


def _contest(lab, trial, name, count):
    node = lab.n1
    node.run("nft", "flush ruleset")
    until_idle(lab.api.process)
    began = time.perf_counter()
    if name == "nodegate":
        process = node.agent.launch().process
    else:
        process = lab.start_kube_proxy(node, name, "--iptables-min-sync-period=1ms")
    trial.until_served()
    start = time.perf_counter() - began
    time.sleep(1)
    resident = memory(process)
    times = trial.changes(30 if name == "nodegate" or count <= 100 else 7, process)
    show(f"{count} Services, {name}: start to first connection", f"{start:.2f} s, {resident:.0f} MiB")
    show(f"{count} Services, {name}: slice write to connection", spread(times))
    if name == "nftables":
        node.agent.start()
        show(f"{count} Services, nodegate beside that kube-proxy", spread(trial.changes(15, process)))
    if name == "nodegate":
        show(f"{count} Services, nodegate status", f"{min(timed(lab.command, 'status') for _ in range(3)):.0f} ms")
    node.agent.stop()
    process.kill()
    process.wait()
    return start, resident, statistics.median(times)


def route_to_backends(lab):
    lab.stranger.ip("route add local 172.30.0.0/16 dev lo")
    lab.n1.ip(f"route add 172.30.0.0/16 via {lab.stranger.addresses[4]}")


def create(lab, number, rng):
    service = lab.api.create(inputs.service(lab.namespace, number))
    lab.api.create(inputs.endpoints(service, [inputs.far_address(rng) for _ in range(3)]))
    return service


def run():
    lab, rng, made = Lab(nodes=1, start=False), inputs.seeded(), 0
    route_to_backends(lab)
    trial = Trial(lab, create(lab, 0, rng))
    for count in (100, 5000):
        last = inputs.in_parallel(lambda number: create(lab, number, rng), range(made + 1, count))[-1]
        made = count - 1
        # kube-proxy serves the address that nodegate publishes.
        lab.n1.agent.start()
        while not lab.published(last):
            time.sleep(1)
        until_idle(lab.n1.agent.process)
        lab.n1.agent.stop()
        ours = _contest(lab, trial, "nodegate", count)
        for mode in ("nftables", "iptables"):
            ratios = (theirs / own for theirs, own in zip(_contest(lab, trial, mode, count), ours, strict=True))
            show(
                f"{count} Services, kube-proxy {mode} over nodegate",
                "start {:.1f}x, memory {:.1f}x, change {:.1f}x".format(*ratios),
            )
    lab.close()
