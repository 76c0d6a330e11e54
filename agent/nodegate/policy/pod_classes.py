"""Sorts each workload's pods into classes that no rule tells apart, so that the matrix need judge only one of each."""

from typing import NamedTuple, assert_never

from nodegate.model.cluster import Cluster
from nodegate.model.objects import Pod
from nodegate.model.policy import AddressRanges, Anyone, End, Peer, Pods


class PodClass(NamedTuple):
    workload: str
    end: End  # Any one of its pods.
    # One of its pods on each node. No rule looks at a pod's node, but an exemption does.
    ends_by_node: dict[str, End]


class _Criteria:
    """All that the cluster's policies look at in a pod."""

    def __init__(self, cluster: Cluster) -> None:
        self._namespaces = cluster.namespaces
        self._label_keys: set[str] = set()
        self._address_peers: set[AddressRanges] = set()
        for policy in cluster.policies.values():
            self._add(policy.subject)
            for rules in policy.rules.values():
                for rule in rules:
                    for peer in rule.peers:
                        self._add(peer)

    def _add(self, peer: Peer) -> None:
        match peer:
            case Anyone():
                pass
            case Pods():
                self._label_keys.update(requirement.key for requirement in peer.selector.requirements)
            case AddressRanges():
                self._address_peers.add(peer)
            case _:
                assert_never(peer)

    def traits_of(self, pod: Pod, end: End) -> tuple[object, ...]:
        labels = frozenset((key, value) for key, value in pod.labels.items() if key in self._label_keys)
        address_matches = tuple(peer.matches(end, self._namespaces) for peer in self._address_peers)
        return pod.workload, pod.host_network, labels, pod.named_ports, address_matches


def pod_classes(cluster: Cluster) -> list[PodClass]:
    """Of the pods that have not finished, sorted by workload."""
    criteria = _Criteria(cluster)
    classes: dict[tuple[object, ...], PodClass] = {}
    for pod in cluster.pods.values():
        if pod.finished:
            continue
        end = End.of(pod)
        traits = criteria.traits_of(pod, end)
        if traits not in classes:
            classes[traits] = PodClass(pod.workload, end, {})
        classes[traits].ends_by_node.setdefault(pod.node, end)
    return sorted(classes.values(), key=lambda pod_class: pod_class.workload)
