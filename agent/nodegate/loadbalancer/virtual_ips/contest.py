"""One node's view of one layer-2 network: the other agents on it, and a `Watcher` for each address. It does no I/O."""

import contextlib
from collections.abc import Container

import msgspec

from nodegate.model import nets

from .failover import Moment, Peer, Steps, Watcher, Wish
from .heartbeat import Fitness, Heartbeat

_TICKS_BETWEEN_HEARTBEATS = 2
_TICKS_BETWEEN_IDLE_HEARTBEATS = 10  # Of an agent that holds nothing.
_ABSENT_TICKS = 15
_FORGOTTEN_TICKS = 36000
_MOST_PEERS = 1024  # Anything on the network can send a heartbeat.
_LATELY_TICKS = 30
_LEAST_TICKS_BETWEEN_CHECKS = 10
_UNWANTED_TICKS = 100
_MOST_UNWANTED = 4096

_UNWANTED = Wish(identity=None)


class Contest:
    """`assigned` has every address that some Service has or is offered, on any network."""

    def __init__(self, cluster_tag: bytes, node_id: str, fitness: Fitness, assigned: Container[str]) -> None:
        self.watchers: dict[str, Watcher] = {}
        self._assigned = assigned
        self._peers: dict[str, Peer] = {}
        self._moment = Moment(Heartbeat(cluster_tag, node_id, fitness, True, 0, {}), self._peers)
        self._clashes_lost = 0
        # Each is the number of a tick.
        self._next_heartbeat = self._busy_until = self._last_alone = 0
        self._unwanted_since: dict[str, int] = {}
        self._checks_everything = False

    @property
    def held(self) -> set[str]:
        return {address for address, watcher in self.watchers.items() if watcher.is_holder}

    @property
    def distrusted(self) -> set[str]:
        return {address for address, watcher in self.watchers.items() if watcher.is_distrusted}

    @property
    def is_cut_off(self) -> bool:
        """With one other agent, there is no telling which of the two has been cut off."""
        return len(self._peers) > 1 and self._last_alone == self._moment.now

    @property
    def is_over(self) -> bool:
        return not self.watchers and self._moment.now >= self._busy_until

    def wish(self, address: str, wish: Wish, *, is_holder: bool = False) -> None:
        self._unwanted_since.pop(address, None)
        if address in self.watchers:
            self.watchers[address].change_wish(wish)
        else:
            self.watchers[address] = Watcher(address, wish, is_holder=is_holder)

    def withdraw(self, address: str) -> None:
        """An address that no Service has is watched for a while, since a node may not know that, or have no agent."""
        if address in self.watchers:
            self.watchers[address].change_wish(_UNWANTED)
            self._unwanted_since.setdefault(address, self._moment.now)

    def heard_answer(self, address: str, mac: str) -> None:
        if watcher := self.watchers.get(address):
            if watcher.is_holder and watcher.answering_mac != mac:
                self._checks_everything = True  # A machine that returns with one of our addresses may have more.
            watcher.heard_answer(mac)

    def heard_heartbeat(self, mac: str, heartbeat: Heartbeat) -> None:
        own = self._moment.own
        if heartbeat.cluster != own.cluster or heartbeat.node == own.node:
            return
        if heartbeat.node not in self._peers and len(self._peers) >= _MOST_PEERS:
            return
        peer = self._note_peer(mac, heartbeat)
        is_behind = heartbeat.fitness.revision < own.fitness.revision
        for address, identity in heartbeat.holdings.items():
            if is_behind and address not in self.watchers and address not in self._assigned:
                self._watch_unwanted(address)
            if address in self.watchers:
                self.watchers[address].heard_holder(peer, identity, own)

    def evicted(self, address: str) -> None:
        if address in self.watchers:
            self.watchers[address].evicted()
            self._become_busy()

    def tick(self, fitness: Fitness, *, has_link: bool) -> Steps:
        moment, steps = self._moment, Steps()
        moment.now += 1
        self._clashes_lost += any(watcher.has_lost_a_clash for watcher in self.watchers.values())
        if not has_link:
            for watcher in self.watchers.values():
                watcher.tick_without_link(steps)
        else:
            for watcher in self.watchers.values():
                watcher.tick(moment, steps)
            self._check_for_second_holders(steps)
        self._forget_unwanted()
        if all(moment.now - peer.heard_at > _ABSENT_TICKS for peer in self._peers.values()):
            self._last_alone = moment.now
        if steps.take or steps.release:
            self._become_busy()
        if moment.now >= self._next_heartbeat:
            steps.heartbeat = self._heartbeat(fitness)
        return steps

    def _watch_unwanted(self, address: str) -> None:
        with contextlib.suppress(ValueError):  # A heartbeat may hold any text.
            if nets.canonical(address) == address and len(self._unwanted_since) < _MOST_UNWANTED:
                self.wish(address, _UNWANTED)
                self.withdraw(address)

    def _note_peer(self, mac: str, heartbeat: Heartbeat) -> Peer:
        now = self._moment.now
        peer = self._peers.get(heartbeat.node)
        is_back = peer is None or now - peer.heard_at > _ABSENT_TICKS
        if is_back or (peer and peer.heartbeat.clashes_lost != heartbeat.clashes_lost):
            # Some clients may have been sending to that node.
            for watcher in self.watchers.values():
                if watcher.is_holder:
                    watcher.announce_again()
            self._next_heartbeat = now
        if peer is None:
            peer = self._peers[heartbeat.node] = Peer(mac, heartbeat, now)
        peer.mac, peer.heartbeat, peer.heard_at = mac, heartbeat, now
        return peer

    def _check_for_second_holders(self, steps: Steps) -> None:
        """A machine with no agent sends no heartbeat. So a holder probes too: one address a tick, in turn."""
        held = [address for address, watcher in self.watchers.items() if watcher.is_holder]
        turn = self._moment.now % max(len(held), _LEAST_TICKS_BETWEEN_CHECKS)
        steps.probe += held if self._checks_everything else held[turn : turn + 1]
        self._checks_everything = False

    def _forget_unwanted(self) -> None:
        for address, since in list(self._unwanted_since.items()):
            if self._moment.now - since > _UNWANTED_TICKS or address in self._assigned:
                del self._unwanted_since[address], self.watchers[address]

    def _become_busy(self) -> None:
        """Send a heartbeat at once, and for a while as often as a holder does, so that others see that we are here."""
        self._next_heartbeat = self._moment.now
        self._busy_until = self._moment.now + _LATELY_TICKS

    def _heartbeat(self, fitness: Fitness) -> Heartbeat:
        moment = self._moment
        holdings = {
            address: watcher.wish.identity or "" for address, watcher in self.watchers.items() if watcher.is_holder
        }
        is_busy = holdings or moment.now < self._busy_until
        self._next_heartbeat = moment.now + (_TICKS_BETWEEN_HEARTBEATS if is_busy else _TICKS_BETWEEN_IDLE_HEARTBEATS)
        for node in [node for node, peer in self._peers.items() if moment.now - peer.heard_at > _FORGOTTEN_TICKS]:
            del self._peers[node]
        moment.own = msgspec.structs.replace(
            moment.own,
            fitness=fitness,
            was_alone=moment.now - self._last_alone < _LATELY_TICKS,
            clashes_lost=self._clashes_lost,
            holdings=holdings,
        )
        return moment.own
