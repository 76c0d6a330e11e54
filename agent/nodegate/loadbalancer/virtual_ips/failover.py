"""Which node answers for a layer-2 virtual IP. Time comes in ticks, so a stalled agent sees no false silence."""

import enum
from collections.abc import Iterable

from nodegate.loadbalancer.eligibility import Eligibility
from nodegate.model.cluster import Cluster
from nodegate.model.digest import digest
from nodegate.model.objects import Service
from nodegate.services import backends

TICK = 0.1
_SILENT_TICKS = 7
_TICKS_PER_RANK = 2
_LAST_RANK = 2
_HOLDER_PROBES_EVERY = 3
_YIELD_AFTER_CLASHES = 10
_ANNOUNCEMENTS = 3


def candidates(cluster: Cluster, eligibility: Eligibility, address: str, services: Iterable[Service]) -> list[str]:
    """The nodes that can serve all of an address's Services, the preferred one first."""
    nodes = set(cluster.nodes)
    for service in services:
        nodes = {each for each in nodes if not eligibility.exclusion(service, cluster.nodes[each])}
        if service.local:
            nodes &= backends.nodes_with_ready_endpoint(cluster.slices_of[service.key].values())
    return sorted(nodes, key=lambda each: (not cluster.nodes[each].ready, digest(address, each)))


class Step(enum.Enum):
    WAIT = enum.auto()
    PROBE = enum.auto()
    TAKE = enum.auto()
    ANNOUNCE = enum.auto()
    RELEASE = enum.auto()


class Watcher:
    """One node's view of one address."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.holding = False
        self._silent = self._clashes = self._to_announce = 0
        self._outranked = False

    def heard(self, own_mac: str, other_mac: str) -> None:
        """Another machine has answered for the address."""
        self._silent = 0
        if self.holding:
            self._clashes += 1
            # A rival that never yields has no agent running.
            loses = digest(self.address, own_mac) > digest(self.address, other_mac)
            self._outranked = loses or self._clashes > _YIELD_AFTER_CLASHES
            self._to_announce = _ANNOUNCEMENTS

    def tick(self, rank: int, *, link_up: bool) -> Step:
        self._silent += 1
        if self.holding and (self._outranked or not link_up):
            self.holding, self._outranked, self._silent, self._clashes = False, False, 0, 0
            return Step.RELEASE
        if not link_up:
            self._silent = 0
            return Step.WAIT
        if self.holding:
            if self._silent > _SILENT_TICKS:
                self._clashes = 0
            if self._silent % _HOLDER_PROBES_EVERY == 0:
                return Step.PROBE
            self._to_announce = max(self._to_announce - 1, -1)
            return Step.ANNOUNCE if self._to_announce >= 0 else Step.WAIT
        if self._silent > _SILENT_TICKS + _TICKS_PER_RANK * min(rank, _LAST_RANK):
            self.holding, self._silent, self._to_announce = True, 0, _ANNOUNCEMENTS
            return Step.TAKE
        return Step.PROBE if self._silent > 1 else Step.WAIT
