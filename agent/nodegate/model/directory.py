"""Which pod holds each address.

Several pods can show one address. A local attachment beats the agent's condition, a later ADD beats an earlier
one, and a bare status comes last. A finished pod holds nothing unless it is still attached here.

A stray address (see `pod_ranges`) that no CNI ADD reported is not believed. A remote pod does not hold it at all.
A local pod holds it below every other claim, so that its policies isolate it there, but is nobody's peer at it.
"""

from typing import NamedTuple

from . import nets
from .cluster import Cluster
from .index import Index
from .objects import Attachment, Node, Pod
from .pod_ranges import PodRanges, claimed_addresses

_STRAY, _STATUS, _CONDITION, _ATTACHED = range(4)


class Owner(NamedTuple):
    source: int
    order: int
    pod: Pod
    attachment: Attachment | None = None

    @property
    def rank(self) -> tuple[int, int, bool, str, str]:
        return self.source, self.order, not self.pod.terminating, self.pod.created, self.pod.uid

    @property
    def is_stray(self) -> bool:
        return self.source == _STRAY

    @property
    def sandbox(self) -> str:
        """The sandbox that got the address, where an ADD is known."""
        known = self.attachment or (self.pod.published if self.source == _CONDITION else None)
        return known.sandbox if known else ""


class OwnerChange(NamedTuple):
    address: str
    old: Owner | None
    new: Owner | None
    is_local: bool  # Whether the old or the new owner is on this node.
    is_vacated: bool  # Whether a sandbox on this node has stopped owning the address.


class AddressDirectory:
    def __init__(self, cluster: Cluster, node: str) -> None:
        self.cluster = cluster
        self.node = node
        self.ranges = PodRanges(node)
        self.owners: dict[str, Owner] = {}
        self.in_namespace: Index[str, Owner] = Index()
        self.local: dict[str, Owner] = {}
        self.attachments: dict[str, Attachment] = {}  # By pod UID.
        self._owners_before: dict[str, Owner | None] = {}  # Of each address that has changed since `take_changes`.
        self._claimed: dict[str, tuple[str, ...]] = {}
        self._outranked: Index[str, Owner] = Index()

    def pod_ranges(self, node: str) -> tuple[nets.Range, ...]:
        """A node's pod CIDRs, unless the pods show that the network does not use them."""
        return self.ranges.trusted(node)

    def own_ranges(self) -> tuple[nets.Range, ...]:
        """This node's, unless other nodes take their pods' addresses from them too."""
        return self.ranges.exclusively_own()

    def claimants(self, address: str) -> list[Owner]:
        return [self.owners[address], *self._outranked[address].values()] if address in self.owners else []

    def take_changes(self) -> list[OwnerChange]:
        """The addresses whose owner has changed since the last call."""
        changes = []
        for address, old in self._owners_before.items():
            new = self.owners.get(address)
            is_local = self._is_local(old) or self._is_local(new)
            changes.append(OwnerChange(address, old, new, is_local, self._is_vacated(old, new)))
        self._owners_before.clear()
        return changes

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self.ranges.pod_changed(old, new)
        if old and (not new or new.uid != old.uid):
            self._claim(old.uid, None)
        if new:
            self._claim(new.uid, new)
        self._follow_trust()

    def node_changed(self, name: str, node: Node | None) -> None:
        ranges = node.pod_ranges if node else ()
        if ranges != self.ranges.declared(name):
            self.ranges.declare(name, ranges, self.cluster.pods_on.groups)
            for pod in self.cluster.pods_on[name].values():
                self._claim(pod.uid, pod)
        self._follow_trust()
        self._review_local_strays()

    def attach(self, attachment: Attachment) -> None:
        self.attachments[attachment.pod.uid] = attachment
        self.ranges.set_added(attachment.pod.uid, () if attachment.is_from_status else attachment.addresses)
        self._claim(attachment.pod.uid, self.current(attachment.pod))
        self._follow_trust()

    def forget(self, uid: str) -> None:
        self.ranges.set_added(uid, ())
        self._claim(uid, self.current(self.attachments.pop(uid).pod))
        self._follow_trust()

    def current(self, pod: Pod) -> Pod | None:
        """The cluster's present object for a pod seen earlier."""
        found = self.cluster.pods.get(pod.key)
        return found if found and found.uid == pod.uid else None

    def _is_local(self, owner: Owner | None) -> bool:
        return owner is not None and (owner.attachment is not None or owner.pod.node == self.node)

    def _is_vacated(self, old: Owner | None, new: Owner | None) -> bool:
        if old is None or old.is_stray or not self._is_local(old):
            return False
        if new is None or new.pod.uid != old.pod.uid:
            return True
        return bool(old.sandbox and new.sandbox) and old.sandbox != new.sandbox

    def _follow_trust(self) -> None:
        nodes = self.ranges.take_trust_changes()
        for node in nodes:
            for pod in self.ranges.pods_outside(node):
                self._claim(pod.uid, pod)
        if nodes:
            self._review_local_strays()

    def _review_local_strays(self) -> None:
        """Whether a local pod holds a stray address depends on every node's ranges and addresses."""
        for pod in self.ranges.pods_outside(self.node):
            self._claim(pod.uid, pod)
        for uid, attachment in self.attachments.items():
            if attachment.is_from_status:
                self._claim(uid, self.current(attachment.pod))

    def _belongs_to_a_node(self, address: str) -> bool:
        if address in self.cluster.node_addresses:
            return True
        return any(self.ranges.trusted(node) for node in self.ranges.nodes_declaring(address))

    def _claims_of(self, uid: str, pod: Pod | None) -> dict[str, Owner]:
        """What a pod claims, by address."""
        attachment = self.attachments.get(uid)
        if attachment:
            claim = Owner(_ATTACHED, attachment.order, pod or attachment.pod, attachment)
            if not attachment.is_from_status:
                return dict.fromkeys(attachment.addresses, claim)
            # It proves no more than the pod's status does.
            return self._credible(claim, self.node, attachment.addresses)
        if pod is None:
            return {}
        claim = Owner(_CONDITION, pod.published.order, pod) if pod.published else Owner(_STATUS, 0, pod)
        return self._credible(claim, pod.node, claimed_addresses(pod))

    def _credible(self, claim: Owner, node: str, addresses: tuple[str, ...]) -> dict[str, Owner]:
        claims = {}
        for address in addresses:
            if not self.ranges.is_stray(node, address):
                claims[address] = claim
            elif node == self.node and not self._belongs_to_a_node(address):
                claims[address] = claim._replace(source=_STRAY)
        return claims

    def _claim(self, uid: str, pod: Pod | None) -> None:
        claims = self._claims_of(uid, pod)
        for address in self._claimed.pop(uid, ()):
            if address not in claims:
                self._settle(address, uid, None)
        for address, claim in claims.items():
            self._settle(address, uid, claim)
        if claims:
            self._claimed[uid] = tuple(claims)

    def _settle(self, address: str, uid: str, claim: Owner | None) -> None:
        old = self.owners.get(address)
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
        self._owners_before.setdefault(address, old)
        if old:
            del self.owners[address]
            self.in_namespace.discard(old.pod.namespace, address)
            self.local.pop(address, None)
        if new:
            self.owners[address] = new
            self.in_namespace.add(new.pod.namespace, address, new)
            if self._is_local(new):
                self.local[address] = new
