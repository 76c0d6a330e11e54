"""Which pod owns each address.

Several pods can *claim* one address, and the claim with the best evidence wins: a local attachment beats the agent's
condition, a later ADD beats an earlier one, and a bare status comes last. A finished pod claims nothing unless it is
still attached here.

A stray address (see `pod_ranges`) that no CNI ADD reported is not believed. A remote pod does not own it at all.
A local pod owns it below every other claim, so that its policies isolate it there, but is nobody's peer at it.
"""

import enum
from typing import NamedTuple

from . import nets
from .cluster import Cluster
from .index import Index
from .objects import Attachment, Node, Pod
from .pod_ranges import PodRanges, claimed_addresses


class Evidence(enum.IntEnum):
    """What a claim rests on. A greater one wins."""

    STRAY = enum.auto()
    STATUS = enum.auto()
    CONDITION = enum.auto()
    ATTACHMENT = enum.auto()


class Owner(NamedTuple):
    """A pod's claim to an address."""

    evidence: Evidence
    order: int
    pod: Pod
    attachment: Attachment | None = None

    @property
    def rank(self) -> tuple[int, int, bool, str, str]:
        return self.evidence, self.order, not self.pod.terminating, self.pod.created, self.pod.uid

    @property
    def is_stray(self) -> bool:
        return self.evidence is Evidence.STRAY

    @property
    def sandbox(self) -> str:
        """The sandbox that got the address, where an ADD is known."""
        if self.attachment:
            return self.attachment.sandbox
        if self.evidence is Evidence.CONDITION and self.pod.published:
            return self.pod.published.sandbox
        return ""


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
        self.owners: dict[str, Owner] = {}  # By address.
        self.in_namespace: Index[str, Owner] = Index()  # By namespace and address.
        self.local: dict[str, Owner] = {}  # The owners on this node, by address.
        self.attachments: dict[str, Attachment] = {}  # By pod UID.
        self._owners_before: dict[str, Owner | None] = {}  # Of each address that has changed since `take_changes`.
        self._claimed: dict[str, tuple[str, ...]] = {}  # Addresses, by pod UID.
        self._outranked: Index[str, Owner] = Index()  # The claims that have lost, by address and pod UID.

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
            self._update_claims(old.uid, None)
        if new:
            self._update_claims(new.uid, new)
        self._follow_trust()

    def node_changed(self, name: str, node: Node | None) -> None:
        ranges = node.pod_ranges if node else ()
        if ranges != self.ranges.declared(name):
            self.ranges.declare(name, ranges, self.cluster.pods_on.groups)
            for pod in self.cluster.pods_on[name].values():
                self._update_claims(pod.uid, pod)
        self._follow_trust()
        self._review_local_strays()

    def attach(self, attachment: Attachment) -> None:
        self.attachments[attachment.pod.uid] = attachment
        self.ranges.set_added(attachment.pod.uid, () if attachment.is_from_status else attachment.addresses)
        self._update_claims(attachment.pod.uid, self.current(attachment.pod))
        self._follow_trust()

    def forget(self, uid: str) -> None:
        self.ranges.set_added(uid, ())
        self._update_claims(uid, self.current(self.attachments.pop(uid).pod))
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
                self._update_claims(pod.uid, pod)
        if nodes:
            self._review_local_strays()

    def _review_local_strays(self) -> None:
        """Whether a local pod owns a stray address depends on every node's ranges and addresses."""
        for pod in self.ranges.pods_outside(self.node):
            self._update_claims(pod.uid, pod)
        for uid, attachment in self.attachments.items():
            if attachment.is_from_status:
                self._update_claims(uid, self.current(attachment.pod))

    def _belongs_to_a_node(self, address: str) -> bool:
        if address in self.cluster.node_addresses:
            return True
        return any(self.ranges.trusted(node) for node in self.ranges.nodes_declaring(address))

    def _claims_of(self, uid: str, pod: Pod | None) -> dict[str, Owner]:
        """What a pod claims, by address."""
        attachment = self.attachments.get(uid)
        if attachment:
            claim = Owner(Evidence.ATTACHMENT, attachment.order, pod or attachment.pod, attachment)
            if not attachment.is_from_status:
                return dict.fromkeys(attachment.addresses, claim)
            # It proves no more than the pod's status does.
            return self._credible_claims(claim, self.node, attachment.addresses)
        if pod is None:
            return {}
        if pod.published:
            claim = Owner(Evidence.CONDITION, pod.published.order, pod)
        else:
            claim = Owner(Evidence.STATUS, order=0, pod=pod)
        return self._credible_claims(claim, pod.node, claimed_addresses(pod))

    def _credible_claims(self, claim: Owner, node: str, addresses: tuple[str, ...]) -> dict[str, Owner]:
        claims = {}
        for address in addresses:
            if not self.ranges.is_stray(node, address):
                claims[address] = claim
            elif node == self.node and not self._belongs_to_a_node(address):
                claims[address] = claim._replace(evidence=Evidence.STRAY)
        return claims

    def _update_claims(self, uid: str, pod: Pod | None) -> None:
        claims = self._claims_of(uid, pod)
        for address in self._claimed.pop(uid, ()):
            if address not in claims:
                self._choose_owner(address, uid, None)
        for address, claim in claims.items():
            self._choose_owner(address, uid, claim)
        if claims:
            self._claimed[uid] = tuple(claims)

    def _choose_owner(self, address: str, uid: str, claim: Owner | None) -> None:
        """Replace one pod's claim to the address, or withdraw it, and give the address to the best claim."""
        old = self.owners.get(address)
        claims = {other.pod.uid: other for other in self.claimants(address) if other.pod.uid != uid}
        if claim:
            claims[uid] = claim
        new = max(claims.values(), key=lambda candidate: candidate.rank, default=None)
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
