"""Endless random changes to pods, policies and Services, beside traffic whose verdict never changes."""

import contextlib
import itertools
import random

from nodegate.demo.traffic import connect
from tests import objects, random_policies

from . import packets
from .cluster import eventually


class Churn:
    def __init__(self, lab):
        self._lab, self._rng, self._numbers = lab, random.Random(5), itertools.count()
        self._namespace, self._pods = lab.add_namespace(), []
        self._services = {}

    def step(self):
        """Replace a pod, rewrite a policy, and create or delete a Service."""
        lab, rng, namespace = self._lab, self._rng, self._namespace
        if len(self._pods) > 5:
            lab.remove(self._pods.pop(rng.randrange(5)))
        key = f"{namespace}/pod-{next(self._numbers)}"
        self._pods.append(lab.pod(key, rng.choice(lab.nodes), random_policies.labels(rng), (), last_host=40))
        lab.api.put(random_policies.policy(rng, f"{namespace}/p{rng.randrange(4)}"))
        port = 7000 + rng.randrange(6)
        if service := self._services.pop(port, None):
            lab.api.delete(service)
        else:
            service = lab.api.create(objects.service(f"{namespace}/s{port}", port, f"{port}/UDP"))
            self._services[port] = service
            endpoints = [(pod.addresses[4], pod.node.name) for pod in self._pods]
            lab.api.put(objects.endpoint_slice(service, 4, endpoints))


@contextlib.contextmanager
def verdicts_hold(lab):
    """Throughout the block, allowed streams stay whole and no denied packet arrives."""
    lab.policy("db", {"app": "db"}, ingress=[{"from": [objects.pods(app="good")]}])
    db, good, bad, web = lab.pod("db"), lab.pod("good", lab.n2), lab.pod("bad"), lab.pod("web")
    lab.service("web", 80, backends=[web])
    with contextlib.ExitStack() as stack:
        streams = (packets.open_stream(good, db.addresses[6]), packets.open_stream(lab.client, lab.n1.addresses[4], 80))
        denied = stack.enter_context(connect(bad, db.addresses[4], 8080, "udp"))
        for stream in streams:
            stack.enter_context(stream)
        echoing = stack.enter_context(
            packets.Repeating(lambda: all(packets.echoes(stream, 30) for stream in streams), 0.02)
        )
        sending = stack.enter_context(packets.Repeating(lambda: denied.send(b"leak")))
        yield db, good, bad
        count = len(echoing.results)
        eventually(lambda: len(echoing.results) > count)
    assert set(echoing.results) == {True} and set(sending.results) == {len(b"leak")}
    assert not lab.servers.heard_with(b"leak")
