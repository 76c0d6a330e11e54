"""The steps of cyclonus (kubernetes-sigs/network-policy-api, Apache-2.0), which are kept outside the project.

Each step is a whole state of a cluster, with the connections that cyclonus's own simulator denies in it.
"""

import itertools
import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from . import objects

CORPUS = Path(os.environ.get("CYCLONUS_CORPUS", Path(__file__).parents[2] / "shared/corpus/cyclonus"))
STEP_COUNT = 256
PORTS = (80, 81)
PROTOCOLS = ("TCP", "UDP", "SCTP")
CONTAINER_PORTS = [
    {"name": f"serve-{port}-{protocol.lower()}", "containerPort": port, "protocol": protocol}
    for port, protocol in itertools.product(PORTS, PROTOCOLS)
]
_POLICY_TYPE = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}  # Some policies there lack it.

needs_corpus = pytest.mark.skipif(not (CORPUS / "steps.jsonl").exists(), reason=f"the corpus is not at {CORPUS}")


class Connection(NamedTuple):
    client: str
    server: str
    protocol: str
    port: int


class Step(NamedTuple):
    title: str
    namespaces: dict[str, dict]  # The objects, by key.
    pods: dict[str, dict]
    policies: dict[str, dict]
    denied: set[Connection]

    def connections(self):
        pairs = itertools.permutations(self.pods, 2)
        for (client, server), protocol, port in itertools.product(pairs, PROTOCOLS, PORTS):
            yield Connection(client, server, protocol, port)


def _pod(key, source):
    node = f"n{source['ip'].split('.')[2]}"  # As in the lab, node nN has 10.42.N.0/24.
    return objects.pod(key, node, source["labels"], CONTAINER_PORTS, [source["ip"]])


def _denied(source):
    for pair, ports in source.items():
        client, server = pair.split()
        for text in ports:
            protocol, port = text.split("/")
            yield Connection(client, server, protocol, int(port))


def _key(metadata):
    return f"{metadata['namespace']}/{metadata['name']}"


def steps():
    lines = (CORPUS / "steps.jsonl").read_text().splitlines()
    assert len(lines) == STEP_COUNT
    for number, source in enumerate(map(json.loads, lines), 1):
        yield Step(
            title=f"line {number}: {source['case']}",
            namespaces={name: objects.namespace(name, labels) for name, labels in source["namespaces"].items()},
            pods={_key(pod): _pod(_key(pod), pod) for pod in source["pods"]},
            policies={_key(policy["metadata"]): _POLICY_TYPE | policy for policy in source["policies"]},
            denied=set(_denied(source["denied"])),
        )
