"""The cluster as last seen, with the indexes that keep a change from walking it."""

from collections import Counter
from typing import Any

from . import kinds
from .digest import digest
from .index import Index
from .objects import Namespace, Node, Object, Pod, Service, Slice
from .policy import Direction, Policy
from .pools import Pool


class Cluster:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.nodes: dict[str, Node] = {}
        self.policies: dict[str, Policy] = {}
        self.services: dict[str, Service] = {}
        self.slices: dict[str, Slice] = {}
        self.pools: dict[str, Pool] = {}
        self.pods_in: Index[str, Pod] = Index()  # By namespace.
        self.pods_on: Index[str, Pod] = Index()  # By node.
        self.policies_in: Index[str, Policy] = Index()  # By namespace.
        self.slices_of: Index[str, Slice] = Index()  # By Service.
        self.node_addresses: Counter[str] = Counter()
        self.stores: dict[str, dict[str, Any]] = {
            kinds.NAMESPACE.name: self.namespaces,
            kinds.NODE.name: self.nodes,
            kinds.POLICY.name: self.policies,
            kinds.POD.name: self.pods,
            kinds.SERVICE.name: self.services,
            kinds.SLICE.name: self.slices,
            kinds.POOL.name: self.pools,
        }

    @property
    def tag(self) -> bytes:
        """It tells this cluster's agents from those of another on the same network."""
        system = self.namespaces.get("kube-system")
        return bytes.fromhex(digest("cluster", system.uid if system else ""))

    def apply(self, kind: kinds.Kind, key: str, new: Object | None) -> None:
        store = self.stores[kind.name]
        if old := store.pop(key, None):
            for index, group in self._indexes(old):
                index.discard(group, key)
            if isinstance(old, Node):
                self.node_addresses -= Counter(old.addresses)
        if new:
            store[new.key] = new
            for index, group in self._indexes(new):
                index.add(group, new.key, new)
            if isinstance(new, Node):
                self.node_addresses.update(new.addresses)

    def policies_selecting(self, pod: Pod, direction: Direction) -> list[Policy]:
        """The policies that apply to a pod in one direction, by priority and then by name."""
        candidates = self.policies_in[pod.namespace].values()
        selecting = [policy for policy in candidates if direction in policy.rules and policy.selects(pod)]
        return sorted(selecting, key=lambda policy: policy.order)

    def is_audited(self, namespace: str) -> bool:
        """Whether the Namespace itself asks for audit mode."""
        return namespace in self.namespaces and self.namespaces[namespace].audit

    def _indexes(self, member: Object) -> tuple[tuple[Index[str, Any], str], ...]:
        """Each index that lists an object, with the object's group there."""
        if isinstance(member, Pod):
            return (self.pods_in, member.namespace), (self.pods_on, member.node)
        if isinstance(member, Slice):
            return ((self.slices_of, member.service),)
        if isinstance(member, Policy):
            return ((self.policies_in, member.namespace),)
        return ()
