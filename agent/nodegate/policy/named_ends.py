"""Finds the ends that a user names to `explain`: NAMESPACE/NAME of a pod or a workload, or an address."""

import copy
import difflib

from nodegate.model import nets
from nodegate.model.cluster import Cluster
from nodegate.model.directory import AddressDirectory
from nodegate.model.errors import Problem
from nodegate.model.policy import End

_MAX_NAMES_FOR_A_SUGGESTION = 2000  # difflib is slow.


def find_ends(cluster: Cluster, source: str, target: str) -> tuple[End, End]:
    """The client and the server. Where one is given as an address, the other takes its address of that family."""
    version = next((nets.version(text) for text in (source, target) if "/" not in text), None)
    client, server = _find_end(cluster, source, version), _find_end(cluster, target, version)
    pod = client.pod
    if pod and pod is server.pod and pod.controller and pod.workload == target:
        # The question is about two replicas, so the exemption of a pod that reaches itself must not apply.
        server = server._replace(pod=copy.copy(pod))
    return client, server


def _find_end(cluster: Cluster, text: str, version: int | None) -> End:
    return _end_named(cluster, text, version) if "/" in text else _end_at(cluster, text)


def _end_at(cluster: Cluster, text: str) -> End:
    try:
        address = nets.canonical(text)
    except ValueError:
        raise Problem(f"{text!r} is neither NAMESPACE/NAME nor an address") from None
    directory = AddressDirectory(cluster, node="")
    for pod in cluster.pods.values():
        if address in pod.addresses or (pod.published and address in pod.published.addresses):
            directory.pod_changed(None, pod)
    if owner := directory.owners.get(address):
        return End(address, owner.pod)
    for node in cluster.nodes.values():
        if address in node.addresses:
            return End(address, node=node.key)
    return End(address)


def _end_named(cluster: Cluster, key: str, version: int | None) -> End:
    if key in cluster.pods:
        return End.of(cluster.pods[key], version)
    namespace, _, _ = key.partition("/")
    if replicas := [pod for pod in cluster.pods_in[namespace].values() if pod.workload == key]:
        return End.of(min(replicas, key=lambda pod: (pod.finished, pod.key)), version)
    workloads = list({pod.workload for pod in cluster.pods.values()})
    close = difflib.get_close_matches(key, workloads[:_MAX_NAMES_FOR_A_SUGGESTION], n=1)
    suggestion = f"; did you mean {close[0]}?" if close else ""
    raise Problem(f"no pod or workload is named {key}{suggestion}")
