"""Clears conntrack and affinity entries after a commit, in threads, because each sweep walks a kernel table."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from nodegate.lb import lanes, leftovers
from nodegate.lb.frontends import Frontend, Place
from nodegate.model import nets
from nodegate.model.directory import Holder
from nodegate.model.kernel_names import BALANCED
from nodegate.model.objects import Port
from nodegate_dataplane import conntrack, epoch, links
from nodegate_dataplane.elements import PROTOCOL_NUMBERS, Elements
from nodegate_dataplane.writer import Commit

from . import metrics
from .applier import Applier, clear_lap

log = logging.getLogger(__name__)

_PROTOCOL_NAMES = {number: name for name, number in PROTOCOL_NUMBERS.items()}
_UNKNOWN = ""  # In place of an address: all that the gate holds back.


class Sweeper:
    def __init__(self, applier: Applier) -> None:
        self.after_sweep: list[Callable[[], None]] = []
        self._applier, self._plan = applier, applier.plan
        # An ADD can wait for the first, so the balancer's long sweeps have their own.
        self._for_pods, self._for_services = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._elements = Elements()
        applier.writer.ports.add(self._elements.port)
        self._vacated: set[str] = set()
        self._pending: dict[str, asyncio.Future[None]] = {}
        self._lap = 0
        self._plan.address_observers.append(self._address_changed)
        applier.after_commit.append(self._committed)
        applier.after_repair.append(self._sweep_everything)

    def sweep_address(self, address: str) -> None:
        """After the next commit."""
        self._vacated.add(address)

    async def cleared(self, addresses: Iterable[str]) -> None:
        if pending := [self._pending[each] for each in (*addresses, _UNKNOWN) if each in self._pending]:
            await asyncio.wait(pending)

    def _address_changed(self, address: str, old: Holder | None) -> None:
        if self._plan.policy and self._applier.enforcing.is_set() and self._plan.directory.was_vacated(address, old):
            self._vacated.add(address)

    def _committed(self, _: Commit | None) -> None:
        balancer, is_first = self._plan.balancer, not self._lap
        if self._lap != epoch.lap(current := self._applier.writer.epoch):
            self._lap = epoch.lap(current)
            self._run(self._for_services, partial(clear_lap, epoch.next_lap(current)))
        while self._vacated:
            address = self._vacated.pop()
            self._track(address, partial(_delete, conntrack.of_address(address)))
        if is_first:
            self._sweep_everything()
        if balancer and balancer.programmed.before:
            before, now = balancer.programmed.before, balancer.programmed.at
            balancer.programmed.before = {}
            if not is_first and (places := leftovers.datagram_places(before, now)):
                self._run(self._for_services, partial(_delete, _stale_flows(places, now, balancer.answering)))
            if unstuck := leftovers.unstuck(before, now):
                self._run(self._for_services, partial(self._unstick, unstuck.__contains__))

    def _sweep_everything(self) -> None:
        """For when changes may have gone unseen: at the start, and after the rules were missing."""
        directory, balancer = self._plan.directory, self._plan.balancer
        if self._plan.policy and (ranges := directory.own_ranges()):
            self._track(_UNKNOWN, partial(_delete, _unknown_flows(ranges, set(directory.local))))
        if balancer:
            now = balancer.programmed.at
            self._run(self._for_services, partial(_delete, _stale_flows(None, now, balancer.answering)))
            right = leftovers.may_stick(now.values())
            self._run(self._for_services, partial(self._unstick, lambda each: each not in right))

    def _track(self, address: str, work: Callable[[], None]) -> None:
        future = self._pending[address] = self._run(self._for_pods, work)
        future.add_done_callback(lambda _: self._pending.get(address) is future and self._pending.pop(address))

    def _run(self, worker: ThreadPoolExecutor, work: Callable[[], None]) -> asyncio.Future[None]:
        def finished(future: asyncio.Future[None]) -> None:
            if not future.cancelled() and (error := future.exception()):
                log.warning("cannot clear stale connections: %r", error)
            for step in self.after_sweep:
                step()

        future = asyncio.get_running_loop().run_in_executor(worker, work)
        future.add_done_callback(finished)
        return future

    def _unstick(self, is_stale: Callable[[leftovers.Stuck], bool]) -> None:
        for version, family in conntrack.FAMILIES.items():
            maps = lanes.STUCK_ADDRESS[version].id, lanes.STUCK_PORT[version].id
            ports = {each.key: int.from_bytes(each.data[:2]) for each in self._elements.read(maps[1])}
            for key, address, *_ in self._elements.read(maps[0]):
                port = Port(_PROTOCOL_NAMES[key[8]], int.from_bytes(key[12:14]))
                if is_stale((port, socket.inet_ntop(family, address), ports.get(key, 0))):
                    for name in maps:
                        with contextlib.suppress(FileNotFoundError):  # It expired meanwhile.
                            self._elements.delete(name, [key])


def _delete(flows: Iterable[conntrack.Flow]) -> None:
    metrics.FLOWS_DELETED.inc(conntrack.delete(flows))


def _unknown_flows(ranges: tuple[nets.Range, ...], known: set[str]) -> Iterator[conntrack.Flow]:
    known |= {each.address for each in links.addresses()}
    yield from conntrack.involving(lambda address: address not in known and nets.within(address, ranges))


def _stale_flows(
    places: list[Place] | None, now: Mapping[Place, Frontend], answering: frozenset[str]
) -> Iterator[conntrack.Flow]:
    """UDP and SCTP flows that go to no present backend, at these places or else at any."""
    for version in nets.VERSIONS:
        for protocol in ("udp", "sctp"):
            ports = {p.port.number for p in places or () if (p.version, p.port.protocol) == (version, protocol)}
            if places and not ports:
                continue
            for flow in conntrack.to_ports(version, PROTOCOL_NUMBERS[protocol], ports):
                first, reply = flow.original, flow.reply
                port = Port(protocol, first.destination_port)
                frontend = now.get(Place(version, first.destination, port))
                if not frontend and first.destination in answering:
                    frontend = now.get(Place(version, "", port))
                ours = bool(conntrack.mark_of(flow) & BALANCED)
                if leftovers.is_stale(frontend, (reply.source, reply.source_port), ours=ours):
                    yield flow
