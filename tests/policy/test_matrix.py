"""The matrix takes short cuts to be fast. It must still say what the evaluator says of each pair of pods."""

import itertools
import random

import pytest

from nodegate.model.objects import Port
from nodegate.model.policy import End
from nodegate.policy.evaluator import evaluate
from nodegate.policy.matrix import matrix
from tests import objects, planning, random_policies

# One port of each stretch that the random policies can tell apart.
PORTS = [Port(protocol, number) for protocol in ("tcp", "udp") for number in (79, 80, 81, 85, 86, 90, 91)]
PORTS.append(Port("sctp", 80))
NAMESPACES = ("p", "q")


def random_pod(rng, number):
    node, on_host_network = rng.randint(1, 3), rng.random() < 0.2
    address = f"192.168.50.{node}" if on_host_network else f"10.42.{node}.{number + 2}"
    pod = objects.pod(
        f"{rng.choice(NAMESPACES)}/pod-{number}",
        f"n{node}",
        random_policies.labels(rng) if rng.random() < 0.5 else {},
        random_policies.named_ports(rng) if rng.random() < 0.5 else [],
        [address] if rng.random() < 0.9 else [],
        hostNetwork=on_host_network,
    )
    pod["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": rng.choice("abc"), "controller": True}]
    if rng.random() < 0.1:
        pod["status"]["phase"] = "Succeeded"
    return pod


def random_cluster(rng):
    return planning.cluster_of(
        *(objects.namespace(name, random_policies.labels(rng)) for name in NAMESPACES),
        *(random_pod(rng, number) for number in range(10)),
        *(random_policies.policy(rng, f"{rng.choice(NAMESPACES)}/policy-{number}") for number in range(5)),
    )


def allowed_by_the_evaluator(cluster):
    running = [pod for pod in cluster.pods.values() if not pod.finished]
    allowed = set()
    for (client, server), port in itertools.product(itertools.permutations(running, 2), PORTS):
        if client.workload != server.workload and evaluate(cluster, End.of(client), End.of(server), port).allowed:
            allowed.add((client.workload, server.workload, port))
    return allowed


def allowed_by_the_matrix(cluster):
    _, ports_by_pair = matrix(cluster)
    allowed = set()
    for (client, server), spans in ports_by_pair.items():
        assert spans, "a pair with no port must be left out"
        for (protocol, first, last), port in itertools.product(spans, PORTS):
            if protocol == port.protocol and first <= port.number <= last:
                allowed.add((client, server, port))
    return allowed


@pytest.mark.parametrize("seed", range(40))
def test_the_matrix_agrees_with_the_evaluator(seed):
    cluster = random_cluster(random.Random(seed))
    assert allowed_by_the_matrix(cluster) == allowed_by_the_evaluator(cluster)
