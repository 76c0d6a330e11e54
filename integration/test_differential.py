"""Random clusters and edits: the kernel must agree with the plain evaluator. PROBES and SEED make a longer run."""

import contextlib
import itertools
import os
import random
import select
import socket
import time

import msgspec

from nodegate.demo.traffic import FAMILIES, KINDS
from nodegate.model import kinds
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Port
from nodegate.policy.evaluator import End, evaluate
from nodegate.sources.decoding.readers import READERS
from tests import objects, random_policies

from .lab.cluster import eventually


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


def answered(trials, expected, source_ports):
    """Send every trial at once, and return those that got an answer. It waits only for those that should."""
    links, poller, found = {}, select.poll(), set()
    for number, (client, address, port) in enumerate(trials):
        link = client.socket(FAMILIES[6 if ":" in address else 4], KINDS[port.protocol] | socket.SOCK_NONBLOCK)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        link.bind(("", next(source_ports)))
        with contextlib.suppress(BlockingIOError):
            link.connect((address, port.number))
            link.send(b"?")
        links[link.fileno()] = number, link
        poller.register(link, select.POLLIN)
    deadline = time.monotonic() + 20
    while ready := poller.poll(30 if expected <= found else max(deadline - time.monotonic(), 0) * 1000):
        for descriptor, events in ready:
            poller.unregister(descriptor)
            found |= set() if events & select.POLLERR else {links[descriptor][0]}
    for _, link in links.values():
        link.close()
    return found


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
        cluster, trials, expected = read_cluster(lab), [], set()
        for number in range(50):
            client, server = rng.sample(lab.sandboxes, 2)
            server = lab.client if rng.random() < 0.1 else server
            version, port = rng.choice((4, 6)), Port(rng.choice(("tcp", "udp")), rng.choice(random_policies.NUMBERS))
            ends = (
                End(each.addresses[version], cluster.pods.get(getattr(each, "key", ""))) for each in (client, server)
            )
            trials.append((client, server.addresses[version], port))
            expected |= {number} if evaluate(cluster, *ends, port).allowed else set()
        wrong = answered(trials, expected, source_ports) ^ expected
        assert not [(trials[each][0].key, *trials[each][1:], each in expected) for each in wrong]
        verdicts += [each in expected for each in range(len(trials))]
        lab.servers.heard.clear()
    print(f"{len(verdicts)} probes, {sum(verdicts)} allowed")
    assert 0.1 < sum(verdicts) / len(verdicts) < 0.9
