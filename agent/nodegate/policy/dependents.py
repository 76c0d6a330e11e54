"""Which other nodes' rules depend on a pod."""

from collections.abc import Iterable, Iterator

from nodegate.model.cluster import Cluster
from nodegate.model.index import Index
from nodegate.model.objects import Peer, Pod, Policy, Selector

from .evaluator import peer_selects

_ANYWHERE = ""


def _peers(policy: Policy) -> Iterator[Peer]:
    for direction, rules in policy.rules.items():
        for rule in rules:
            yield from rule.peers
            if direction == "egress" and (rule.anyone or rule.blocks) and any(each.name for each in rule.ports):
                yield Peer(_ANYWHERE, Selector(), Selector())


class Dependents:
    def __init__(self, cluster: Cluster, node: str) -> None:
        self._cluster = cluster
        self._node = node
        self._policies_with: Index[Peer, Policy] = Index()
        self._peers_into: dict[str, set[Peer]] = {}
        self._nodes: Index[str, set[str]] = Index()  # By namespace and policy; filled on demand.
        self._has_isolated_pod: dict[str, bool] = {}  # By node; filled on demand.

    def policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        self._has_isolated_pod.clear()
        if old:
            self._nodes.discard(old.namespace, old.key)
            for peer in set(_peers(old)):
                self._policies_with.discard(peer, old.key)
                if not self._policies_with[peer]:
                    self._peers_into[peer.namespace].discard(peer)
                    if not self._peers_into[peer.namespace]:
                        del self._peers_into[peer.namespace]
        if new:
            for peer in _peers(new):
                self._policies_with.add(peer, new.key, new)
                self._peers_into.setdefault(peer.namespace, set()).add(peer)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> bool:
        """Return whether the change can alter who depends on whom."""
        for changed in filter(None, (old, new)):
            self._has_isolated_pod.pop(changed.node, None)
        pod = old or new
        if pod is None or (
            old and new and (old.node, old.labels, old.finished) == (new.node, new.labels, new.finished)
        ):
            return False
        if any(each and each.node != self._node for each in (old, new)):
            self._nodes.groups.pop(pod.namespace, None)
        return True

    def of(self, pod: Pod) -> set[str]:
        found: set[str] = set()
        for namespace in (pod.namespace, _ANYWHERE):
            for peer in self._peers_into.get(namespace, ()):
                if peer_selects(self._cluster, peer, pod):
                    found.update(*map(self._nodes_of, self._policies_with[peer].values()))
        return found

    def with_isolated_pods(self, nodes: Iterable[str]) -> set[str]:
        """Those of the other nodes that run a pod which any policy isolates. Only there can old rights matter."""
        return {node for node in nodes if node != self._node and self._runs_isolated_pod(node)}

    def _runs_isolated_pod(self, node: str) -> bool:
        if node not in self._has_isolated_pod:
            self._has_isolated_pod[node] = any(
                policy.selects(pod)
                for pod in self._cluster.pods_on[node].values()
                if not pod.finished
                for policy in self._cluster.policies_in[pod.namespace].values()
            )
        return self._has_isolated_pod[node]

    def _nodes_of(self, policy: Policy) -> set[str]:
        if policy.key not in self._nodes[policy.namespace]:
            pods = self._cluster.pods_in[policy.namespace].values()
            nodes = {each.node for each in pods if not each.finished and policy.selects(each)}
            self._nodes.add(policy.namespace, policy.key, nodes - {self._node, ""})
        return self._nodes[policy.namespace][policy.key]
