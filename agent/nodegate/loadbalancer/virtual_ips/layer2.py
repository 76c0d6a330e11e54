"""Runs one interface's `Contest`: feeds it what the network says, and carries out its steps."""

import itertools
import logging
import time
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from nodegate.model import nets
from nodegate.support import failures
from nodegate_dataplane.layer2 import responder
from nodegate_dataplane.layer2.segment import Segment
from nodegate_dataplane.netlink.links import Link
from nodegate_dataplane.nft.library import Nft, Rejected

from . import heartbeat
from .contest import Contest
from .failover import Steps
from .heartbeat import Fitness
from .standing import Layer2, Standing

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.15  # At the kernel's table, for evictions and for its loss.
_TICKS_BETWEEN_REPAIRS = 20


class Surroundings(NamedTuple):
    """What is the same for all of a node's interfaces."""

    cluster_tag: bytes
    node_id: str
    nft: Nft
    host_root: Path


class Layer2Interface:
    def __init__(self, link: Link, surroundings: Surroundings, fitness: Fitness, assigned: Container[str]) -> None:
        self.link = link
        self.contest = Contest(surroundings.cluster_tag, surroundings.node_id, fitness, assigned)
        self._surroundings = surroundings
        self._segment = Segment(link)
        self._responder = responder.Responder(link, surroundings.cluster_tag, surroundings.nft, surroundings.host_root)
        self._held: dict[str, float] = {}  # With the time at which each was taken.
        self._in_kernel: set[str] | None = None  # None until the kernel's table has been built, and after a failure.
        self._is_cut_off = False
        self._next_look = 0.0
        self._ticks = itertools.count()
        self._states: dict[str, tuple[Layer2, bool]] = {}  # With whether each address is distrusted.

    def standing(self, address: str, *, is_on_link: bool) -> Standing:
        watcher = self.contest.watchers[address]
        return Standing(
            layer2=watcher.state,
            detail=watcher.answering_mac if watcher.state is Layer2.TAKEN else "",
            interface=self.link.name,
            is_on_link=is_on_link,
            since=self._held.get(address, 0),
            is_cut_off=watcher.is_holder and self._is_cut_off,
            cause=watcher.cause if watcher.is_holder else None,
        )

    def close(self) -> None:
        self._segment.close()
        failures.INTERNAL.resolved("virtual_ips", self.link.name)
        responder.remove(self._surroundings.nft.socket, self.link.number)

    def tick(self, fitness: Fitness, own_macs: Container[str]) -> bool:
        """Return whether the standing of any address has changed."""
        number = next(self._ticks)
        # This comes first, or an agent that was frozen would answer old questions about addresses that it has lost.
        if self._held and time.monotonic() >= self._next_look:
            self._look_at_kernel()
        # An agent sends its heartbeat before its announcements, so in this order no announcement comes unexplained.
        for address, mac in self._segment.read_claims(self._held):
            if mac not in own_macs:
                self.contest.heard_answer(address, mac)
        for mac, payload in self._segment.read_heartbeats():
            if heard := heartbeat.decode(payload):
                self.contest.heard_heartbeat(mac, heard)
        steps = self.contest.tick(fitness, has_link=self.link.has_carrier)
        has_changed = self._follow_states()
        is_repair_due = number % _TICKS_BETWEEN_REPAIRS == 0
        if has_changed or is_repair_due:
            self._write_kernel(repair=is_repair_due)
        self._send(steps)
        return has_changed

    def _look_at_kernel(self) -> None:
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        if self._in_kernel is not None and not self._responder.exists():  # As after `nft flush ruleset`.
            self._in_kernel = None
            self._write_kernel(repair=True)
        for address in self._responder.evicted() & self._held.keys():
            log.warning("another node has evicted this one from %s", address)
            self.contest.evicted(address)
            del self._held[address]

    def _follow_states(self) -> bool:
        states = {address: (watcher.state, watcher.is_distrusted) for address, watcher in self.contest.watchers.items()}
        if states == self._states and self._is_cut_off == self.contest.is_cut_off:
            return False
        self._states, self._is_cut_off = states, self.contest.is_cut_off
        held, now = self.contest.held, round(time.time(), 1)
        for address in sorted(held ^ self._held.keys()):
            verb = "now answers" if address in held else "no longer answers"
            log.info("this node %s for %s on %s", verb, address, self.link.name)
        self._held = {address: self._held.get(address, now) for address in held}
        return True

    def _write_kernel(self, *, repair: bool) -> None:
        """Where this fails, the agent still answers by itself, so the addresses are at risk only when it stops."""
        held = set(self._held)
        in_kernel, self._in_kernel = self._in_kernel, None
        try:
            if in_kernel is None or (repair and not self._responder.exists()):
                if not repair:
                    return
                self._responder.build(held)
                in_kernel = held
            self._responder.change(added=held - in_kernel, removed=in_kernel - held)
            # An eviction from an address that we have held all along is news, and must stay until it is read.
            evicted, distrusted = self._responder.evicted(), self.contest.distrusted
            self._responder.change_evictions(
                added=distrusted - evicted, removed=evicted - distrusted - (held & in_kernel)
            )
            if repair:
                self._responder.mend_proxies(held)
            self._in_kernel = held
            if any(nets.version(address) == 6 for address in self.contest.watchers):
                self._responder.enable_proxies()
        except (OSError, Rejected) as error:
            summary = f"the virtual IPs on {self.link.name} will not be answered while the agent is down"
            failures.INTERNAL.failed("virtual_ips", summary, error, self.link.name)
        else:
            failures.INTERNAL.resolved("virtual_ips", self.link.name)

    def _send(self, steps: Steps) -> None:
        if steps.heartbeat:
            for payload in heartbeat.encode(steps.heartbeat):
                self._segment.send_heartbeat(payload)
        for address in steps.announce:
            self._segment.announce(address)
        for address, mac in steps.evict:
            self._segment.evict(address, mac, self._surroundings.cluster_tag)
        for address in steps.probe:
            self._segment.probe(address)
