"""Which pod holds each address.

Several pods can show one address. A local attachment beats the agent's condition, a later ADD beats an earlier
one, and a bare status comes last. A finished pod holds nothing unless it is still attached here.
"""

from collections import Counter
from typing import NamedTuple

from . import nets
from .cluster import Cluster
from .index import Index
from .objects import Attachment, Node, Pod

_STATUS, _CONDITION, _ATTACHED = range(3)


class Holder(NamedTuple):
    source: int
    order: int
    pod: Pod
    attachment: Attachment | None = None

    @property
    def rank(self) -> tuple[int, int, bool, str, str]:
        return self.source, self.order, not self.pod.terminating, self.pod.created, self.pod.uid

    @property
    def sandbox(self) -> str:
        """The sandbox that got the address, where an ADD is known."""
        known = self.attachment or (self.pod.published if self.source == _CONDITION else None)
        return known.sandbox if known else ""


class Directory:
    def __init__(self, cluster: Cluster, node: str) -> None:
        self.cluster = cluster
        self.node = node
        self.holders: dict[str, Holder] = {}
        self.in_namespace: Index[str, Holder] = Index()
        self.local: dict[str, Holder] = {}
        self.attachments: dict[str, Attachment] = {}  # By pod UID.
        self.changed: dict[str, Holder | None] = {}  # Each changed address, with its holder before.
        self._claimed: dict[str, tuple[str, ...]] = {}
        self._outranked: Index[str, Holder] = Index()
        self._strays: Counter[str] = Counter()
        self._intruders: dict[str, str] = {}  # Other nodes' pods in this node's ranges, with their nodes.
        self._ranges: dict[str, tuple[nets.Range, ...]] = {}

    def pod_ranges(self, node: str) -> tuple[nets.Range, ...]:
        """A node's pod CIDRs, unless its pods show that the network does not use them."""
        return () if self._strays[node] else self._ranges.get(node, ())

    def own_ranges(self) -> tuple[nets.Range, ...]:
        """This node's, unless other nodes take their pods' addresses from them too."""
        return () if any(self._strays[each] for each in self._intruders.values()) else self.pod_ranges(self.node)

    def claimants(self, address: str) -> list[Holder]:
        return [self.holders[address], *self._outranked[address].values()] if address in self.holders else []

    def was_vacated(self, address: str, old: Holder | None) -> bool:
        """Whether a local sandbox has stopped holding the address."""
        if not old or not (old.attachment or old.pod.node == self.node):
            return False
        new = self.holders.get(address)
        return not new or new.pod.uid != old.pod.uid or bool(old.sandbox and new.sandbox and old.sandbox != new.sandbox)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod, step in ((new, 1), (old, -1)):
            if pod and self._is_stray(pod):
                self._count_strays(pod.node, self._strays[pod.node] + step)
        if old:
            self._intruders.pop(old.key, None)
        if new and self._intrudes(new):
            self._intruders[new.key] = new.node
        if old and (not new or new.uid != old.uid):
            self._claim(old.uid, None)
        if new:
            self._claim(new.uid, new)

    def node_changed(self, name: str, node: Node | None) -> None:
        ranges = node.pod_ranges if node else ()
        if ranges != self._ranges.pop(name, ()):
            self._strays.pop(name, None)
            self._ranges[name] = ranges
            self._count_strays(name, sum(map(self._is_stray, self.cluster.pods_on[name].values())), always=True)
            if name == self.node:
                self._intruders = {key: each.node for key, each in self.cluster.pods.items() if self._intrudes(each)}
        if ranges:
            self._ranges[name] = ranges

    def attach(self, attachment: Attachment) -> None:
        self.attachments[attachment.pod.uid] = attachment
        self._claim(attachment.pod.uid, self.current(attachment.pod))

    def forget(self, uid: str) -> None:
        self._claim(uid, self.current(self.attachments.pop(uid).pod))

    def current(self, pod: Pod) -> Pod | None:
        """The cluster's present object for a pod seen earlier."""
        found = self.cluster.pods.get(pod.key)
        return found if found and found.uid == pod.uid else None

    def _intrudes(self, pod: Pod) -> bool:
        own = self._ranges.get(self.node, ())
        is_live = pod.node != self.node and not (pod.host_network or pod.finished)
        return is_live and any(nets.within(each, own) for each in pod.addresses)

    def _is_stray(self, pod: Pod) -> bool:
        ranges = self._ranges.get(pod.node)
        if not ranges or pod.host_network or pod.finished:
            return False
        return any(r.version == nets.version(each) and not r.holds(each) for each in pod.addresses for r in ranges)

    def _count_strays(self, node: str, count: int, *, always: bool = False) -> None:
        flipped = bool(self._strays.pop(node, 0)) != bool(count)
        if count:
            self._strays[node] = count
        if flipped or always:
            for pod in self.cluster.pods_on[node].values():
                self._claim(pod.uid, pod)

    def _claim_of(self, uid: str, pod: Pod | None) -> tuple[Holder | None, tuple[str, ...]]:
        if attachment := self.attachments.get(uid):
            return Holder(_ATTACHED, attachment.order, pod or attachment.pod, attachment), attachment.addresses
        if pod is None or pod.host_network or pod.finished:
            return None, ()
        if pod.published is None:
            return Holder(_STATUS, 0, pod), pod.addresses
        ranges = self.pod_ranges(pod.node)
        credible = tuple(each for each in pod.published.addresses if not ranges or nets.within(each, ranges))
        return Holder(_CONDITION, pod.published.order, pod), credible

    def _claim(self, uid: str, pod: Pod | None) -> None:
        claim, addresses = self._claim_of(uid, pod)
        for address in self._claimed.pop(uid, ()):
            if address not in addresses:
                self._settle(address, uid, None)
        for address in addresses:
            self._settle(address, uid, claim)
        if addresses:
            self._claimed[uid] = addresses

    def _settle(self, address: str, uid: str, claim: Holder | None) -> None:
        old = self.holders.get(address)
        claims = {each.pod.uid: each for each in self.claimants(address) if each.pod.uid != uid}
        if claim:
            claims[uid] = claim
        new = max(claims.values(), key=lambda each: each.rank, default=None)
        self._outranked.groups.pop(address, None)
        for other_uid, other in claims.items():
            if other is not new:
                self._outranked.add(address, other_uid, other)
        if new == old:
            return
        self.changed.setdefault(address, old)
        if old:
            del self.holders[address]
            self.in_namespace.discard(old.pod.namespace, address)
            self.local.pop(address, None)
        if new:
            self.holders[address] = new
            self.in_namespace.add(new.pod.namespace, address, new)
            if new.attachment or new.pod.node == self.node:
                self.local[address] = new
