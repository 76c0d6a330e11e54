"""One node's view of one layer-2 address: when to probe for it, take it, give it up, or evict its holder. No I/O.

It needs no API server, and has two rules:

- An address is taken only after a time in which nothing has answered for it. A better rank waits less.
- A holder that is unfit is *evicted*: its kernel is told to stop answering, and the first rule does the rest.
  Only our own nodes obey that, so an address is never taken from any other machine.

Time comes in ticks, so a stalled agent sees no false silence. `contest` has all the addresses of one network.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nodegate.model.digest import digest

from .heartbeat import Fitness, Heartbeat
from .standing import Cause, Layer2

TICK_SECONDS = 0.1

_PROBE_AFTER_TICKS = 3  # A heartbeat comes every 2.
_SILENT_TICKS = 7  # After so many with no answer, nobody has the address.
_TICKS_PER_RANK = 2
_LAST_RANK = 2  # Worse ranks wait no longer than this one.
_PRESENT_TICKS = 15  # An agent that holds nothing sends a heartbeat every 10.
_ANNOUNCEMENTS = 3

# For how long a holder must have been unfit before it is evicted.
_AGENT_DOWN_TICKS = 200  # An agent's restart must move nothing.
_OUT_OF_TOUCH_TICKS = 100  # When the API server goes or returns, the agents notice at different times.
_PLAINLY_UNFIT_TICKS = 5
_TICKS_BETWEEN_EVICTIONS, _TICKS_BETWEEN_VAIN_EVICTIONS = 10, 100
_TICKS_BETWEEN_IDLE_PROBES = 10

_FOREIGN_TICKS = 20  # A machine that goes on answering for so long, though evicted, is not one of our nodes.
# For how long a node, while in touch, does not take an address.
_EVICTED_TICKS = 30
_OUTDATED_TICKS = 300  # A watch that has stalled is replaced within this time.


class Wish(NamedTuple):
    """This node's part in an address."""

    identity: str | None  # None where no Service has it, so that nobody should answer.
    candidates: tuple[str, ...] = ()  # Node IDs, the most preferred first. With none, this node only listens.


@dataclass(slots=True)
class Peer:
    """Another agent on the network."""

    mac: str
    heartbeat: Heartbeat
    heard_at: int


@dataclass(slots=True)
class Moment:
    """What all the addresses of a network share."""

    own: Heartbeat  # As last sent, so that both sides of a clash compare the same values.
    peers: Mapping[str, Peer]
    now: int = 0


@dataclass(slots=True)
class Steps:
    """What to do on the network after one tick. Each list holds addresses."""

    take: list[str] = field(default_factory=list)
    release: list[str] = field(default_factory=list)
    probe: list[str] = field(default_factory=list)
    announce: list[str] = field(default_factory=list)
    evict: list[tuple[str, str]] = field(default_factory=list)  # With the holder's MAC.
    heartbeat: Heartbeat | None = None


class Watcher:
    def __init__(self, address: str, wish: Wish, *, is_holder: bool = False) -> None:
        self.address, self.wish, self.is_holder = address, wish, is_holder
        self.cause: Cause | None = None
        self.has_lost_a_clash = False  # Until the next tick releases the address.
        # Whether another node has said, or shown, that our rules for the address are wrong. Its packets are dropped.
        self.is_distrusted = False
        self.answering_mac = ""
        self._silent_ticks = _PROBE_AFTER_TICKS - 1
        self._other_holder: Peer | None = None  # The last agent whose heartbeat listed the address.
        self._other_identity = ""
        self._ticks_since_listed = _SILENT_TICKS
        self._unexplained_ticks = 0  # For how long a machine has answered with no heartbeat to account for it.
        self._outlived_its_agent = False
        self._listed_ticks = self._unfit_ticks = 0
        self._barred_ticks = 0  # While this is above 0, the node must not take the address.
        self._announcements_left = 0  # Any above _ANNOUNCEMENTS are ticks to wait first.

    @property
    def is_silent(self) -> bool:
        return self._silent_ticks >= _SILENT_TICKS

    @property
    def state(self) -> Layer2:
        if self.is_holder:
            return Layer2.HOLDING
        if self._unexplained_ticks >= _FOREIGN_TICKS:
            return Layer2.TAKEN
        if self.wish.candidates:
            return Layer2.STANDING_BY
        if not self._is_listed:
            return Layer2.VACANT if self.is_silent else Layer2.PROBING
        # Nodes that each read a folder may offer an address that another of them holds, for the same Service or not.
        if self._other_identity == self.wish.identity:
            return Layer2.VACANT
        return Layer2.TAKEN if self._listed_ticks >= _FOREIGN_TICKS else Layer2.PROBING

    @property
    def _is_listed(self) -> bool:
        return self._ticks_since_listed < _SILENT_TICKS - 1

    def change_wish(self, wish: Wish) -> None:
        if wish.identity != self.wish.identity:
            self._barred_ticks = self._listed_ticks = self._unexplained_ticks = 0
            self.is_distrusted = False
        if wish.candidates and not self.wish.candidates:
            # All the nodes have watched the offer for long, so the ranks must count from now.
            self._silent_ticks = min(self._silent_ticks, _SILENT_TICKS - _TICKS_PER_RANK)
        self.wish = wish

    def heard_answer(self, mac: str) -> None:
        """Another machine has claimed the address by ARP or neighbour discovery."""
        self._silent_ticks = 0
        self.answering_mac = mac
        if self._ticks_since_listed > _PROBE_AFTER_TICKS:
            self._outlived_its_agent = True
        if self.is_holder:
            self.announce_again()

    def heard_holder(self, peer: Peer, identity: str, own: Heartbeat) -> None:
        """Another agent's heartbeat has listed the address."""
        if peer is not self._other_holder:
            self._unfit_ticks = 0
        self._other_holder, self._other_identity, self.answering_mac = peer, identity, peer.mac
        self._silent_ticks = self._ticks_since_listed = 0
        self._outlived_its_agent = False
        if identity == self.wish.identity:
            self._barred_ticks, self.is_distrusted = 0, False
        elif peer.heartbeat.fitness.revision > own.fitness.revision:
            # Another Service has the address now, and our rules are the old one's.
            self._barred_ticks, self.is_distrusted = _OUTDATED_TICKS, True
        if self.is_holder and self._loses_clash(peer.heartbeat, identity, own):
            self.has_lost_a_clash = True
        elif self.is_holder:
            self.announce_again()

    def evicted(self) -> None:
        """The kernel has stopped answering already."""
        self._stop_holding()
        self._barred_ticks, self.is_distrusted = max(self._barred_ticks, _EVICTED_TICKS), True

    def announce_again(self) -> None:
        """This waits for one heartbeat of every node, since the loser of a clash must not draw the clients to it."""
        if self._announcements_left <= _ANNOUNCEMENTS:
            self._announcements_left = _ANNOUNCEMENTS + _PROBE_AFTER_TICKS

    def tick_without_link(self, steps: Steps) -> None:
        """Silence means nothing while we cannot hear."""
        if self.is_holder:
            steps.release.append(self.address)
        self._stop_holding()

    def tick(self, moment: Moment, steps: Steps) -> None:
        self._silent_ticks += 1
        self._ticks_since_listed += 1
        is_unexplained = bool(self.answering_mac) and not self.is_silent and not self._is_listed
        self._unexplained_ticks = self._unexplained_ticks + 1 if is_unexplained else 0
        self._listed_ticks = self._listed_ticks + 1 if self._is_listed else 0
        if self.is_holder:
            self._tick_as_holder(steps)
        else:
            self._tick_as_bystander(moment, steps)

    def _tick_as_holder(self, steps: Steps) -> None:
        if self.has_lost_a_clash or not self.wish.candidates or self._unexplained_ticks >= _FOREIGN_TICKS:
            self._stop_holding()
            steps.release.append(self.address)
            return
        if self._unexplained_ticks:
            # After a partition, a live holder's kernel may answer before its first heartbeat comes.
            self._evict_now_and_then(self._unexplained_ticks - _PLAINLY_UNFIT_TICKS, steps)
            if self._silent_ticks >= _PROBE_AFTER_TICKS:
                steps.probe.append(self.address)
        if self._announcements_left:
            self._announcements_left -= 1
            if self._announcements_left < _ANNOUNCEMENTS:
                steps.announce.append(self.address)

    def _tick_as_bystander(self, moment: Moment, steps: Steps) -> None:
        fitness = moment.own.fitness
        if self._barred_ticks and fitness.is_in_touch:  # An agent that is out of touch cannot learn that it is wrong.
            self._barred_ticks -= 1
        if self._is_listed:
            patience = self._patience_with_live_holder(fitness)
            self._unfit_ticks = self._unfit_ticks + 1 if patience else 0
            if patience:
                self._evict_now_and_then(self._unfit_ticks - patience, steps)
        elif self._unexplained_ticks and (patience := self._patience_with_agentless_holder(fitness)):
            self._evict_now_and_then(self._unexplained_ticks - patience, steps)
        if self.is_silent and self._may_take and self._silent_ticks >= self._silence_needed(moment):
            self.cause = self._what_became_of_last_holder(moment)
            self.is_holder, self.is_distrusted, self.answering_mac = True, False, ""
            self._announcements_left = _ANNOUNCEMENTS - 1
            steps.take.append(self.address)
            steps.announce.append(self.address)
        elif self._is_due_a_probe:
            steps.probe.append(self.address)

    @property
    def _may_take(self) -> bool:
        return bool(self.wish.candidates) and not self._barred_ticks

    @property
    def _is_due_a_probe(self) -> bool:
        """Once it is clear that nobody answers, an address that this node cannot take needs only an occasional one."""
        if self.is_silent and not self._may_take:
            return self._silent_ticks % _TICKS_BETWEEN_IDLE_PROBES == 0
        return self._silent_ticks >= _PROBE_AFTER_TICKS

    def _patience_with_live_holder(self, own: Fitness) -> int | None:
        """The ticks after which it is evicted, or None if it may stay."""
        assert self._other_holder
        theirs = self._other_holder.heartbeat.fitness
        if self._other_identity != self.wish.identity and theirs.revision < own.revision:
            return _PLAINLY_UNFIT_TICKS
        if not self._may_take or not own.is_in_touch:
            return None
        if not theirs.is_in_touch:
            return _OUT_OF_TOUCH_TICKS
        return _PLAINLY_UNFIT_TICKS if theirs.is_excluded and not own.is_excluded else None

    def _patience_with_agentless_holder(self, own: Fitness) -> int | None:
        if self.wish.candidates:
            return _AGENT_DOWN_TICKS if self._may_take else None
        # No Service has the address, unless its holder knows of one that we have yet to hear of.
        knows_better = self._other_holder and self._other_holder.heartbeat.fitness.revision > own.revision
        is_rightful = self._other_holder and self._other_identity == self.wish.identity
        return _PLAINLY_UNFIT_TICKS if own.is_in_touch and not knows_better and not is_rightful else None

    def _evict_now_and_then(self, overdue_ticks: int, steps: Steps) -> None:
        is_obstinate = overdue_ticks > _FOREIGN_TICKS
        period = _TICKS_BETWEEN_VAIN_EVICTIONS if is_obstinate else _TICKS_BETWEEN_EVICTIONS
        if overdue_ticks >= 0 and overdue_ticks % period == 0:
            steps.evict.append((self.address, self.answering_mac))

    def _silence_needed(self, moment: Moment) -> int:
        """A node's rank is the number of better candidates that it can hear, apart from the one that fell silent."""
        candidates = self.wish.candidates
        own_place = moment.own.fitness.order, candidates.index(moment.own.node)
        rank = 0
        for position, node in enumerate(candidates):
            peer = moment.peers.get(node)
            is_present = peer and peer is not self._other_holder and moment.now - peer.heard_at < _PRESENT_TICKS
            if peer and is_present and (peer.heartbeat.fitness.order, position) < own_place:
                rank += 1
        return _SILENT_TICKS + _TICKS_PER_RANK * min(rank, _LAST_RANK)

    def _what_became_of_last_holder(self, moment: Moment) -> Cause:
        peer = self._other_holder
        if peer and moment.now - peer.heard_at <= _PROBE_AFTER_TICKS:
            if not peer.heartbeat.fitness.is_in_touch:
                return Cause.OUT_OF_TOUCH
            return Cause.EXCLUDED if peer.heartbeat.fitness.is_excluded else Cause.RELEASED
        return Cause.AGENT_DOWN if self._outlived_its_agent else Cause.SILENT

    def _loses_clash(self, theirs: Heartbeat, their_identity: str, own: Heartbeat) -> bool:
        if their_identity != self.wish.identity and theirs.fitness.revision != own.fitness.revision:
            return theirs.fitness.revision > own.fitness.revision

        def place(heartbeat: Heartbeat) -> tuple[object, ...]:
            # A node that was cut off has taken every address, and the clients have been using the other holder.
            return heartbeat.fitness.order, heartbeat.was_alone, digest(self.address, heartbeat.node)

        return place(theirs) < place(own)

    def _stop_holding(self) -> None:
        self.is_holder = self.has_lost_a_clash = False
        self._silent_ticks = self._announcements_left = 0
