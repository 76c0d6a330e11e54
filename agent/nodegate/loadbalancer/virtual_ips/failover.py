"""Decides which node owns a layer-2 virtual IP, and so answers ARP or neighbour discovery for it. It does no I/O.

It needs no API server. Each candidate probes for the address on the segment, and takes it after a time with no answer.
A better rank waits less. The owner probes too: an answer is a *clash* with a second owner, and one of the two yields.

Time comes in ticks, so a stalled agent sees no false silence.
"""

import enum
from collections.abc import Iterable

from nodegate.loadbalancer.eligibility import Eligibility
from nodegate.model.cluster import Cluster
from nodegate.model.digest import digest
from nodegate.model.objects import Service
from nodegate.services import backends

TICK_SECONDS = 0.1
_SILENT_TICKS = 7  # After more than these without an answer, no other node is taken to own the address.
_TICKS_PER_RANK = 2
_LAST_RANK = 2  # Worse ranks wait no longer than this one.
_TICKS_BETWEEN_OWNERS_PROBES = 3
_YIELD_AFTER_CLASHES = 10
_ANNOUNCEMENTS = 3


def candidates(cluster: Cluster, eligibility: Eligibility, address: str, services: Iterable[Service]) -> list[str]:
    """The nodes that can serve all of an address's Services. A node's *rank* is its position in this list."""
    names = set(cluster.nodes)
    for service in services:
        names = {name for name in names if not eligibility.exclusion(service, cluster.nodes[name])}
        if service.local:
            names &= backends.nodes_with_ready_endpoint(cluster.slices_of[service.key].values())
    # Ready nodes come first. The hash spreads the addresses over them.
    return sorted(names, key=lambda name: (not cluster.nodes[name].ready, digest(address, name)))


class Step(enum.Enum):
    WAIT = enum.auto()
    PROBE = enum.auto()  # Ask the segment who has the address.
    TAKE = enum.auto()  # Add the address to the interface, and announce it.
    ANNOUNCE = enum.auto()  # Tell the neighbours that the address is here.
    RELEASE = enum.auto()  # Remove the address from the interface.


class Watcher:
    """One node's view of one address."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.is_owner = False
        self._silent_ticks = 0
        self._clashes = 0
        self._announcements_left = 0
        self._ticks_until_release: int | None = None  # Set once this owner has lost a clash.

    def heard(self, own_mac: str, other_mac: str) -> None:
        """Another machine has answered for the address."""
        self._silent_ticks = 0
        if self.is_owner:
            self._clashes += 1
            loses_tie_break = digest(self.address, own_mac) > digest(self.address, other_mac)
            # A machine that should yield and never does has no agent running.
            must_yield = loses_tie_break or self._clashes > _YIELD_AFTER_CLASHES
            if must_yield and self._ticks_until_release is None:
                # The winner must get to hear of the clash too, or it would not tell the clients that it has won.
                self._ticks_until_release = _TICKS_BETWEEN_OWNERS_PROBES
            self._announcements_left = _ANNOUNCEMENTS

    def tick(self, rank: int, *, link_up: bool) -> Step:
        self._silent_ticks += 1
        if self.is_owner:
            return self._tick_as_owner(link_up=link_up)
        return self._tick_as_candidate(rank, link_up=link_up)

    def _tick_as_owner(self, *, link_up: bool) -> Step:
        if self._ticks_until_release == 0 or not link_up:
            self.is_owner, self._ticks_until_release = False, None
            self._silent_ticks = self._clashes = 0
            return Step.RELEASE
        if self._ticks_until_release is not None:
            self._ticks_until_release -= 1
            return Step.WAIT
        if self._silent_ticks > _SILENT_TICKS:
            self._clashes = 0
        if self._silent_ticks % _TICKS_BETWEEN_OWNERS_PROBES == 0:
            return Step.PROBE
        if self._announcements_left:
            self._announcements_left -= 1
            return Step.ANNOUNCE
        return Step.WAIT

    def _tick_as_candidate(self, rank: int, *, link_up: bool) -> Step:
        if not link_up:
            self._silent_ticks = 0  # Silence means nothing while we cannot hear.
            return Step.WAIT
        if self._silent_ticks > _SILENT_TICKS + _TICKS_PER_RANK * min(rank, _LAST_RANK):
            self.is_owner = True
            self._silent_ticks = 0
            self._announcements_left = _ANNOUNCEMENTS
            return Step.TAKE
        has_just_heard = self._silent_ticks == 1
        return Step.WAIT if has_just_heard else Step.PROBE
