"""The cluster as last seen, with the indexes that keep a change from walking it."""

from collections import Counter
from typing import Any

from . import kinds
from .index import Index
from .objects import Namespace, Node, Object, Pod, Policy, Service, Slice


class Cluster:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.nodes: dict[str, Node] = {}
        self.policies: dict[str, Policy] = {}
        self.services: dict[str, Service] = {}
        self.slices: dict[str, Slice] = {}
        self.pods_in: Index[str, Pod] = Index()
        self.pods_on: Index[str, Pod] = Index()
        self.policies_in: Index[str, Policy] = Index()
        self.slices_of: Index[str, Slice] = Index()
        self.node_addresses: Counter[str] = Counter()
        stores: list[Any] = [self.namespaces, self.nodes, self.policies, self.pods, self.services, self.slices]
        self.stores: dict[str, dict[str, Any]] = {k.name: each for k, each in zip(kinds.WATCHED, stores, strict=True)}

    def apply(self, kind: kinds.Kind, key: str, new: Object | None) -> None:
        store = self.stores[kind.name]
        if old := store.pop(key, None):
            for index, group in self._indexes(old):
                index.discard(group, key)
            if isinstance(old, Node):
                self.node_addresses -= Counter(old.internal + old.external)
        if new:
            store[new.key] = new
            for index, group in self._indexes(new):
                index.add(group, new.key, new)
            if isinstance(new, Node):
                self.node_addresses.update(new.internal + new.external)

    def _indexes(self, each: Object) -> tuple[tuple[Index[str, Any], str], ...]:
        if isinstance(each, Pod):
            return (self.pods_in, each.namespace), (self.pods_on, each.node)
        if isinstance(each, Slice):
            return ((self.slices_of, each.service),)
        return ((self.policies_in, each.namespace),) if isinstance(each, Policy) else ()

    def isolating(self, pod: Pod, direction: str) -> list[Policy]:
        """The policies that isolate a pod one way, by name."""
        found = (each for each in self.policies_in[pod.namespace].values() if direction in each.rules)
        return sorted((each for each in found if each.selects(pod)), key=lambda each: each.key)
