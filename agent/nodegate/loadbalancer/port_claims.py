"""Decides which Service owns each port on this node. It does no I/O.

A Service gets all of its ports, or none. One that owns a port keeps it; otherwise the oldest Service wins.
Only the Services that compete, directly or through others, for a changed port are looked at.

A *claim ID* is a short hash that stands for "this Service owns this port". It is stored, and reported to the leader.
"""

import base64
import enum
import hashlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from nodegate.model.index import Index
from nodegate.model.objects import Port, Service
from nodegate.services.frontends import ANY_NODE_ADDRESS

_CLAIM_ID_BYTES = 6
CLAIM_ID_LENGTH = 8  # In base 64.


class ClaimedPort(NamedTuple):
    address: str  # A virtual IP, or ANY_NODE_ADDRESS.
    port: Port

    @property
    def is_on_node_addresses(self) -> bool:
        return self.address == ANY_NODE_ADDRESS


class PortClaim(NamedTuple):
    service: Service
    ports: tuple[ClaimedPort, ...]
    inherited: bool = False  # ServiceLB's status says that it was served here.


class PortUser(enum.Enum):
    """What can be using a port. The value describes it, given its key."""

    SERVICE = "Service {key}"
    NODE_PORT = "the nodePort of Service {key}"
    HOST_PORT = "the hostPort of pod {key}"
    HOST_PROGRAM = "a program that listens on the host"


class PortConflict(NamedTuple):
    """Why a Service is refused."""

    port: Port
    user: PortUser
    user_key: str | None = None  # Of the Service or the pod.

    def __str__(self) -> str:
        return f"port {self.port} is held by {self.user.value.format(key=self.user_key)}"


type _Owners = dict[ClaimedPort, str]  # The value is a Service's key.


def claim_id(service_uid: str, claimed: ClaimedPort) -> str:
    """A claim ID. The hashed text is a stored format."""
    text = f"{service_uid} {claimed.address} {claimed.port}"
    return base64.b64encode(hashlib.blake2b(text.encode(), digest_size=_CLAIM_ID_BYTES).digest()).decode()


def claim_ids_on_nodes(service: Service) -> list[str]:
    """The claim IDs that a node reports if it serves the Service on its own addresses."""
    return [claim_id(service.uid, ClaimedPort(ANY_NODE_ADDRESS, service_port.port)) for service_port in service.ports]


class PortClaims:
    """`find_obstacle` says what on the node, other than a claim, is using a port that a Service wants."""

    def __init__(self, find_obstacle: Callable[[Service, Port], PortConflict | None]) -> None:
        # All three are by the Service's key. After `decide`, each claim is either granted or in conflict.
        self.claims: dict[str, PortClaim] = {}
        self.granted: dict[str, tuple[str, ...]] = {}  # With a claim ID for each port.
        self.conflicts: dict[str, PortConflict] = {}
        self.remembered: set[str] = set()  # Claim IDs from before a restart. They count until the first decision.
        self._has_changed = False
        self._find_obstacle = find_obstacle
        self._claims_by_port: Index[ClaimedPort, PortClaim] = Index()
        self._undecided: set[ClaimedPort] = set()

    @property
    def claim_ids(self) -> list[str]:
        """Every granted claim ID."""
        return sorted(claim_id for claim_ids in self.granted.values() for claim_id in claim_ids)

    def take_has_changed(self) -> bool:
        """Whether a Service has won or lost its ports since the last call."""
        has_changed, self._has_changed = self._has_changed, False
        return has_changed

    def owns_a_port_of(self, claim: PortClaim) -> bool:
        """By the last decision, or by the last one before a restart."""
        granted = self.granted.get(claim.service.key, ())
        claim_ids = (claim_id(claim.service.uid, port) for port in claim.ports)
        return any(found in granted or found in self.remembered for found in claim_ids)

    def claim(self, key: str, new: PortClaim | None) -> None:
        """Replace or withdraw a Service's claim."""
        old = self.claims.pop(key, None)
        if old:
            for port in old.ports:
                self._claims_by_port.discard(port, key)
            self._undecided.update(old.ports)
        if new and new.ports:
            self.claims[key] = new
            for port in new.ports:
                self._claims_by_port.add(port, key, new)
            self._undecided.update(new.ports)
        elif old:
            self._record(key, claim_ids=None, conflict=None)

    def reconsider(self, ports: Iterable[Port]) -> None:
        """An obstacle has come or gone at these ports."""
        self._undecided.update(ClaimedPort(ANY_NODE_ADDRESS, port) for port in ports)

    def decide(self) -> set[str]:
        """Return the Services that were looked at."""
        oldest_first = sorted(self._take_competing_claims(), key=lambda claim: claim.service.age_order)
        claim_ids = {
            claim.service.key: tuple(claim_id(claim.service.uid, port) for port in claim.ports)
            for claim in oldest_first
        }
        conflicts = self._award(oldest_first, self._present_owners(oldest_first, claim_ids))
        for key, own_ids in claim_ids.items():
            conflict = conflicts.get(key)
            self._record(key, claim_ids=None if conflict else own_ids, conflict=conflict)
        self.remembered.clear()
        return set(claim_ids)

    def _take_competing_claims(self) -> Iterable[PortClaim]:
        """The claims on the undecided ports, those on their other ports, and so on."""
        competing: dict[str, PortClaim] = {}
        seen = set(self._undecided)
        while self._undecided:
            for key, claim in self._claims_by_port[self._undecided.pop()].items():
                competing[key] = claim
                self._undecided.update(port for port in claim.ports if port not in seen)
                seen.update(claim.ports)
        return competing.values()

    def _present_owners(self, oldest_first: list[PortClaim], claim_ids: dict[str, tuple[str, ...]]) -> _Owners:
        """Who has each port before this decision: by our own grant, or else by ServiceLB's."""
        owners: _Owners = {}
        for claim in oldest_first:
            key = claim.service.key
            for port, claim_id in zip(claim.ports, claim_ids[key], strict=True):
                # On a virtual IP only age counts, so that all nodes decide alike.
                if port.is_on_node_addresses and (claim_id in self.remembered or claim_id in self.granted.get(key, ())):
                    owners.setdefault(port, key)
        for claim in oldest_first:
            if claim.inherited and claim.service.key not in self.conflicts:
                for port in claim.ports:
                    owners.setdefault(port, claim.service.key)
        return owners

    def _award(self, oldest_first: list[PortClaim], owners: _Owners) -> dict[str, PortConflict]:
        """Serve the present owners, and then the others. Return those that are refused."""
        while True:
            conflicts: dict[str, PortConflict] = {}
            owning = set(owners.values())
            for claim in sorted(oldest_first, key=lambda claim: claim.service.key not in owning):
                key = claim.service.key
                conflict = self._first_conflict(claim, owners)
                if conflict is None:
                    owners.update(dict.fromkeys(claim.ports, key))
                elif key in owning:
                    # It cannot have all of its ports, so it loses those that it has. Start again with them free.
                    owners = {port: owner for port, owner in owners.items() if owner != key}
                    break
                else:
                    conflicts[key] = conflict
            else:
                return conflicts

    def _first_conflict(self, claim: PortClaim, owners: _Owners) -> PortConflict | None:
        for claimed in claim.ports:
            owner = owners.get(claimed)
            if owner == claim.service.key:
                continue  # An obstacle that comes later does not take a port from its owner.
            if owner:
                return PortConflict(claimed.port, PortUser.SERVICE, owner)
            if claimed.is_on_node_addresses and (obstacle := self._find_obstacle(claim.service, claimed.port)):
                return obstacle
        return None

    def _record(self, key: str, *, claim_ids: tuple[str, ...] | None, conflict: PortConflict | None) -> None:
        old_ids, old_conflict = self.granted.pop(key, None), self.conflicts.pop(key, None)
        if old_ids != claim_ids or old_conflict != conflict:
            self._has_changed = True
        if claim_ids:
            self.granted[key] = claim_ids
        if conflict:
            self.conflicts[key] = conflict
