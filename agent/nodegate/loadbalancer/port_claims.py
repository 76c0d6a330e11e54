"""Decides which Service gets each port on this node: all of its ports, or none.

A holder keeps its ports; otherwise the oldest Service wins. Only Services that contest a changed port are looked at.
"""

import base64
import hashlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from nodegate.model.index import Index
from nodegate.model.objects import Port, Service


class ClaimedPort(NamedTuple):
    address: str  # A virtual IP, or nothing for the node's addresses.
    port: Port


class PortClaim(NamedTuple):
    service: Service
    slots: tuple[ClaimedPort, ...]
    inherited: bool = False  # ServiceLB's status says that it was served here.


TOKEN_LENGTH = 8


def token(uid: str, slot: ClaimedPort) -> str:
    """A short name for "this Service holds this slot", which is stored and reported."""
    text = f"{uid} {slot.address} {slot.port}"
    return base64.b64encode(hashlib.blake2b(text.encode(), digest_size=6).digest()).decode()


class PortClaims:
    """`obstacle` names what else on the node has a port that a Service wants."""

    def __init__(self, obstacle: Callable[[Service, Port], str]) -> None:
        self.claims: dict[str, PortClaim] = {}
        self.held: dict[str, tuple[str, ...]] = {}  # Each winner's tokens.
        self.refused: dict[str, str] = {}
        self.remembered: set[str] = set()  # Tokens from before a restart; they count until the first decision.
        self._has_changed = False
        self._obstacle = obstacle
        self._wanting: Index[ClaimedPort, PortClaim] = Index()
        self._stale: set[ClaimedPort] = set()

    @property
    def tokens(self) -> list[str]:
        return sorted(each for tokens in self.held.values() for each in tokens)

    def take_has_changed(self) -> bool:
        """Whether a Service has won or lost its ports since the last call."""
        has_changed, self._has_changed = self._has_changed, False
        return has_changed

    def claim(self, key: str, claim: PortClaim | None) -> None:
        if old := self.claims.pop(key, None):
            for slot in old.slots:
                self._wanting.discard(slot, key)
            self._stale.update(old.slots)
        if claim and claim.slots:
            self.claims[key] = claim
            for slot in claim.slots:
                self._wanting.add(slot, key, claim)
            self._stale.update(claim.slots)
        elif old:
            self._record(key, None, None)

    def reconsider(self, ports: Iterable[Port]) -> None:
        self._stale.update(ClaimedPort("", each) for each in ports)

    def decide(self) -> set[str]:
        """Return the Services that were looked at."""
        rivals: dict[str, PortClaim] = {}
        seen = set(self._stale)
        while self._stale:
            for key, claim in self._wanting[self._stale.pop()].items():
                rivals[key] = claim
                self._stale.update(each for each in claim.slots if each not in seen)
                seen.update(claim.slots)
        ordered = sorted(rivals.values(), key=lambda each: each.service.age_order)
        tokens = {key: tuple(token(c.service.uid, slot) for slot in c.slots) for key, c in rivals.items()}
        owners: dict[ClaimedPort, str] = {}
        for claim in ordered:
            key = claim.service.key
            for slot, each in zip(claim.slots, tokens[key], strict=True):
                if not slot.address and (each in self.remembered or each in self.held.get(key, ())):
                    owners.setdefault(slot, key)
        for claim in ordered:
            for slot in claim.slots if claim.inherited and claim.service.key not in self.refused else ():
                owners.setdefault(slot, claim.service.key)
        refused = self._award(ordered, owners)
        for key in rivals:
            self._record(key, None if key in refused else tokens[key], refused.get(key))
        self.remembered.clear()
        return set(rivals)

    def _award(self, ordered: list[PortClaim], owners: dict[ClaimedPort, str]) -> dict[str, str]:
        refused: dict[str, str] = {}
        holders = set(owners.values())
        for claim in sorted(ordered, key=lambda each: each.service.key not in holders):
            key = claim.service.key
            if reason := self._conflict(claim, owners):
                refused[key] = reason
                if key in holders:
                    # Its ports are free now, perhaps for one that was refused a moment ago.
                    return self._award(ordered, {slot: each for slot, each in owners.items() if each != key})
            else:
                owners.update(dict.fromkeys(claim.slots, key))
        return refused

    def _conflict(self, claim: PortClaim, owners: dict[ClaimedPort, str]) -> str:
        for slot in claim.slots:
            owner = owners.get(slot)
            if owner and owner != claim.service.key:
                return f"port {slot.port} is held by Service {owner}"
            if not owner and not slot.address and (other := self._obstacle(claim.service, slot.port)):
                return f"port {slot.port} is held by {other}"
        return ""

    def _record(self, key: str, tokens: tuple[str, ...] | None, reason: str | None) -> None:
        self._has_changed |= (self.held.pop(key, None), self.refused.pop(key, None)) != (tokens, reason)
        if tokens:
            self.held[key] = tokens
        if reason:
            self.refused[key] = reason
