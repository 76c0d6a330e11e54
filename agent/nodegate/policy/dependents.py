"""Which other nodes' rules depend on a pod: those that run a pod whose policies must know that pod's address."""

from collections.abc import Iterable
from typing import assert_never

from nodegate.model.cluster import Cluster
from nodegate.model.index import Index
from nodegate.model.objects import Pod
from nodegate.model.policy import EVERY_POD, AddressRanges, Anyone, Direction, Pods, Policy


def _pods_needed_by(policy: Policy) -> set[Pods]:
    needed = set()
    for direction, rules in policy.rules.items():
        for rule in rules:
            for peer in rule.peers:
                match peer:
                    case Pods():
                        needed.add(peer)
                    case Anyone() | AddressRanges():
                        # Any pod may be the server, and only that pod says which number the name stands for.
                        if direction is Direction.EGRESS and rule.has_named_port:
                            needed.add(EVERY_POD)
                    case _:
                        assert_never(peer)
    return needed


class Dependents:
    def __init__(self, cluster: Cluster, node: str) -> None:
        self._cluster = cluster
        self._node = node
        self._policies_needing: Index[Pods, Policy] = Index()
        # The keys of `_policies_needing`, by `Pods.only_namespace`.
        self._needed_in: dict[str | None, set[Pods]] = {}
        self._nodes_enforcing: Index[str, set[str]] = Index()  # By namespace and policy; filled on demand.
        self._has_isolated_pod: dict[str, bool] = {}  # By node; filled on demand.

    def policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        self._has_isolated_pod.clear()
        if old:
            self._nodes_enforcing.discard(old.namespace, old.key)
            for pods in _pods_needed_by(old):
                self._policies_needing.discard(pods, old.key)
                if not self._policies_needing[pods]:
                    self._needed_in[pods.only_namespace].discard(pods)
                    if not self._needed_in[pods.only_namespace]:
                        del self._needed_in[pods.only_namespace]
        if new:
            for pods in _pods_needed_by(new):
                self._policies_needing.add(pods, new.key, new)
                self._needed_in.setdefault(pods.only_namespace, set()).add(pods)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> bool:
        """Return whether the change can alter who depends on whom."""
        states = [pod for pod in (old, new) if pod]
        for pod in states:
            self._has_isolated_pod.pop(pod.node, None)
        if old and new and (old.node, old.labels, old.finished) == (new.node, new.labels, new.finished):
            return False
        for pod in states:
            if pod.node != self._node:
                self._nodes_enforcing.groups.pop(pod.namespace, None)
        return bool(states)

    def of(self, pod: Pod) -> set[str]:
        nodes: set[str] = set()
        for only_namespace in (pod.namespace, None):
            for pods in self._needed_in.get(only_namespace, ()):
                if pods.includes(pod, self._cluster.namespaces):
                    for policy in self._policies_needing[pods].values():
                        nodes |= self._other_nodes_enforcing(policy)
        return nodes

    def with_isolated_pods(self, nodes: Iterable[str]) -> set[str]:
        """Those of the other nodes that run a pod which any policy isolates. Only there can old rights matter."""
        return {node for node in nodes if node != self._node and self._runs_isolated_pod(node)}

    def _runs_isolated_pod(self, node: str) -> bool:
        if node not in self._has_isolated_pod:
            self._has_isolated_pod[node] = any(map(self._is_isolated, self._cluster.pods_on[node].values()))
        return self._has_isolated_pod[node]

    def _is_isolated(self, pod: Pod) -> bool:
        policies = self._cluster.policies_in[pod.namespace].values()
        return not pod.finished and any(policy.selects(pod) for policy in policies)

    def _other_nodes_enforcing(self, policy: Policy) -> set[str]:
        if policy.key not in self._nodes_enforcing[policy.namespace]:
            pods = self._cluster.pods_in[policy.namespace].values()
            nodes = {pod.node for pod in pods if pod.node and not pod.finished and policy.selects(pod)}
            self._nodes_enforcing.add(policy.namespace, policy.key, nodes - {self._node})
        return self._nodes_enforcing[policy.namespace][policy.key]
