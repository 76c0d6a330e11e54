"""Random clusters and edits: the kernel must agree with the plain evaluator. PROBES and SEED make a longer run."""

import contextlib
import itertools
import os
import random
import select
import socket
import time
from typing import Any, NamedTuple

import msgspec

from integration.lab.cluster import eventually
from nodegate.demo.traffic import FAMILIES, KINDS
from nodegate.model import kinds, nets
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Port
from nodegate.model.policy import End
from nodegate.policy.evaluator import evaluate
from nodegate.sources.decoding.readers import READERS
from tests import objects, random_policies

TRIALS_PER_ROUND = 50
SECONDS_FOR_EXPECTED_ANSWERS = 20
SECONDS_FOR_STRAGGLERS = 0.03


class Trial(NamedTuple):
    client: Any  # A pod of the lab.
    address: str
    port: Port
    is_allowed: bool  # By the evaluator.


def read_cluster(lab):
    cluster = Cluster()
    for kind in (kinds.NAMESPACE, kinds.POD, kinds.POLICY):
        for item in lab.api.call("GET", kind.path())["items"]:
            found = READERS[kind].read(msgspec.convert(item, READERS[kind].wire_type))
            cluster.apply(kind, found.key, found)
    return cluster


def edit(lab, rng, name):
    choice, namespace = rng.random(), rng.choice(lab.namespaces)
    change = {"metadata": {"labels": dict.fromkeys(random_policies.KEYS) | random_policies.labels(rng)}}
    if choice < 0.5:
        lab.api.put(random_policies.policy(rng, f"{namespace}/p{rng.randrange(3)}"))
    elif choice < 0.7:
        lab.api.patch(rng.choice(lab.sandboxes).object, change)
    elif choice < 0.85:
        lab.api.patch(objects.namespace(namespace), change)
    else:
        lab.remove(rng.choice(lab.sandboxes))
        start_pod(lab, rng, f"{namespace}/{name}")


def start_pod(lab, rng, key):
    labels, ports = random_policies.labels(rng), random_policies.named_ports(rng)
    lab.pod(key, rng.choice(lab.nodes), labels, random_policies.NUMBERS, ports=ports, last_host=12)


def random_trial(lab, rng, cluster):
    client, server = rng.sample(lab.sandboxes, 2)
    is_to_outside = rng.random() < 0.1
    version, port = rng.choice((4, 6)), Port(rng.choice(("tcp", "udp")), rng.choice(random_policies.NUMBERS))
    client_end = End(client.addresses[version], cluster.pods[client.key])
    if is_to_outside:
        server_end = End(lab.client.addresses[version])
    else:
        server_end = End(server.addresses[version], cluster.pods[server.key])
    return Trial(client, server_end.address, port, evaluate(cluster, client_end, server_end, port).allowed)


def send(trial, source_port):
    family, kind = FAMILIES[nets.version(trial.address)], KINDS[trial.port.protocol]
    connection = trial.client.socket(family, kind | socket.SOCK_NONBLOCK)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    connection.bind(("", source_port))
    with contextlib.suppress(BlockingIOError):
        connection.connect((trial.address, trial.port.number))
        connection.send(b"?")
    return connection


def are_answered(trials, source_ports):
    """Send every trial at once, and say of each whether it got an answer. It waits only for those that should."""
    connections = [send(trial, next(source_ports)) for trial in trials]
    descriptors = [connection.fileno() for connection in connections]
    expected = {descriptor for descriptor, trial in zip(descriptors, trials, strict=True) if trial.is_allowed}
    poller, answered = select.poll(), set()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    deadline = time.monotonic() + SECONDS_FOR_EXPECTED_ANSWERS
    while True:
        seconds = SECONDS_FOR_STRAGGLERS if expected <= answered else max(deadline - time.monotonic(), 0)
        ready = poller.poll(seconds * 1000)
        if not ready:
            break
        for descriptor, events in ready:
            poller.unregister(descriptor)
            if not events & select.POLLERR:
                answered.add(descriptor)
    for connection in connections:
        connection.close()
    return [descriptor in answered for descriptor in descriptors]


def test_the_kernel_agrees_with_the_evaluator(lab):
    rng, wanted = random.Random(os.environ.get("SEED", "1")), int(os.environ.get("PROBES", "4000"))
    lab.add_namespace(random_policies.labels(rng))
    for number in range(8):
        start_pod(lab, rng, f"{rng.choice(lab.namespaces)}/first-{number}")
    for port, protocol in itertools.product(random_policies.NUMBERS, KINDS):
        lab.servers.serve(lab.client, "outside", port, protocol)
    source_ports, verdicts = itertools.cycle(range(1024, 65000)), []
    while len(verdicts) < wanted:
        for number in range(3):
            edit(lab, rng, f"pod-{len(verdicts)}-{number}")
        lab.settle()
        eventually(lambda: not any(pod["heldFor"] for node in lab.nodes for pod in node.agent.status()["pods"]))
        cluster = read_cluster(lab)
        trials = [random_trial(lab, rng, cluster) for _ in range(TRIALS_PER_ROUND)]
        for trial, is_answered in zip(trials, are_answered(trials, source_ports), strict=True):
            assert is_answered == trial.is_allowed, f"from {trial.client.key} to {trial.address} {trial.port}"
            verdicts.append(is_answered)
        lab.servers.heard.clear()
    print(f"{len(verdicts)} probes, {sum(verdicts)} allowed")
    assert 0.1 < sum(verdicts) / len(verdicts) < 0.9
