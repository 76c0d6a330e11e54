"""Clears conntrack, affinity and MAC entries after a commit, in threads, because each sweep walks a kernel table.

A sweep that fails is tried again until it succeeds.
"""

import asyncio
import logging
import socket
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from nodegate.loadbalancer.planner import LoadBalancerPlanner
from nodegate.model import nets
from nodegate.model.directory import Owner
from nodegate.model.objects import Port
from nodegate.policy.compiler import interfaces, untracked
from nodegate.rules.sets import BALANCED
from nodegate.services import maps, stale_backends, stale_flows
from nodegate.support import metrics
from nodegate.support.waiting import Backoff
from nodegate_dataplane import netlink
from nodegate_dataplane.netlink import conntrack
from nodegate_dataplane.netlink.conntrack import Flow
from nodegate_dataplane.nft import elements
from nodegate_dataplane.nft.writer import Commit

from .commit_loop import CommitLoop
from .old_marks import OldMarks

log = logging.getLogger(__name__)

_UNKNOWN = ""  # In place of an address: all that the gate holds back.
_IFNAMSIZ = 16


class Sweeper:
    def __init__(self, commits: CommitLoop) -> None:
        self.after_sweep: list[Callable[[], None]] = []
        self._commits, self._plan = commits, commits.plan
        # An ADD can wait for the first, so the balancer's long sweeps have their own.
        self._for_pods, self._for_services = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._vacated: set[str] = set()
        self._pending: dict[str, asyncio.Task[None]] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._gated_ranges: tuple[nets.Range, ...] | None = None  # None until the first commit.
        self._old_marks: OldMarks | None = None
        self._plan.address_observers.append(self._address_changed)
        commits.before_planning.append(self._look_for_old_marks)
        commits.after_commit.append(self._committed)
        commits.after_repair.append(self._sweep_everything)

    def sweep_address(self, address: str) -> None:
        """After the next commit."""
        self._vacated.add(address)

    async def cleared(self, addresses: Iterable[str]) -> None:
        if pending := [self._pending[address] for address in (*addresses, _UNKNOWN) if address in self._pending]:
            await asyncio.wait(pending)

    def _look_for_old_marks(self) -> None:
        if self._gated_ranges is None and not self._old_marks:
            self._old_marks = OldMarks.find(self._commits.writer)

    def _address_changed(self, address: str, old: Owner | None) -> None:
        if self._plan.policy and self._commits.enforcing.is_set() and self._plan.directory.was_vacated(address, old):
            self._vacated.add(address)
            self._plan.policy.set_vacated(address, True)

    def _committed(self, commit: Commit | None) -> None:
        balancer, ranges = self._plan.balancer, self._plan.directory.own_ranges()
        if self._vacated:
            self._forget_macs_of_lost_ports()
            self._forget_untracked_requests(self._vacated.__contains__)
        while self._vacated:
            address = self._vacated.pop()
            self._track(address, partial(conntrack.of_address, address))
        is_first = self._gated_ranges is None
        # A sweep that ran during a rebuild may have read tables that were not filled yet.
        if is_first or (commit and commit.rebuilt):
            self._sweep_everything()
        elif ranges != self._gated_ranges:
            self._sweep_unknown_pods()
        self._gated_ranges = ranges
        if balancer and balancer.frontends.before:
            before, now = balancer.frontends.before, balancer.frontends.by_key
            balancer.frontends.before = {}
            if not is_first and (places := stale_backends.datagram_places(before, now)):
                changed = {place: now.get(place) for place in places}
                finding = partial(stale_flows.of_lost_backends, changed, balancer.answering, None)
                self._start(self._delete_unless_served(balancer, finding))
            if unstuck := stale_backends.unstuck(before, now):
                self._start(self._unstick(unstuck.__contains__))

    def _sweep_everything(self) -> None:
        """For when changes may have gone unseen: at the start, and after the rules were missing."""
        old_marks, self._old_marks = self._old_marks, None
        self._sweep_unknown_pods()
        self._forget_macs_of_lost_ports()
        directory = self._plan.directory
        ranges = directory.own_ranges()
        self._forget_untracked_requests(lambda address: address not in directory.local and nets.within(address, ranges))
        if balancer := self._plan.balancer:

            def was_balanced(flow: Flow) -> bool:
                return flow.has_label(BALANCED) or bool(old_marks and old_marks.was_balanced(flow))

            now = dict(balancer.frontends.by_key)
            finding = partial(stale_flows.of_lost_backends, now, balancer.answering, was_balanced)
            self._start(self._delete_unless_served(balancer, finding))
            right = stale_backends.may_stick(now.values())
            self._start(self._unstick(lambda stuck: stuck not in right))
        if old_marks:
            self._start(self._in_thread(self._for_services, old_marks.clear))

    def _sweep_unknown_pods(self) -> None:
        directory = self._plan.directory
        if self._plan.policy and (ranges := directory.own_ranges()):
            self._track(_UNKNOWN, partial(stale_flows.of_unknown_pods, ranges, frozenset(directory.local)))

    def _forget_macs_of_lost_ports(self) -> None:
        """So that a VM may come back behind another pod with the same MAC."""
        writer = self._commits.writer
        present = {attachment.host_interface for attachment in self._plan.directory.attachments.values()}
        keys = [element.key for element in elements.read(writer.reader, interfaces.OTHER_MACS_BY_PORT.id)]
        if lost := [key for key in keys if key[:_IFNAMSIZ].rstrip(b"\0").decode() not in present]:
            writer.forget(interfaces.OTHER_MACS.id, [key[_IFNAMSIZ : _IFNAMSIZ + 6] for key in lost])
            writer.forget(interfaces.OTHER_MACS_BY_PORT.id, lost)

    def _forget_untracked_requests(self, is_vacated: Callable[[str], bool]) -> None:
        """These entries do for untracked packets what conntrack's do for the others."""
        writer = self._commits.writer
        for version, requests in untracked.REQUESTS_SEEN.items():
            keys = [element.key for element in elements.read(writer.reader, requests.id)]
            if stale := [key for key in keys if any(map(is_vacated, untracked.addresses_in(key, version)))]:
                writer.forget(requests.id, stale)

    def _track(self, address: str, finding: Callable[[], Iterable[Flow]]) -> None:
        async def sweep() -> None:
            await self._delete(self._for_pods, finding)
            if self._pending.get(address) is task:
                del self._pending[address]
                if self._plan.policy and address != _UNKNOWN and address not in self._vacated:
                    self._plan.policy.set_vacated(address, False)
                    self._commits.schedule(f"the end of the flows of {address}")

        task = self._pending[address] = self._start(sweep())

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)  # The loop keeps only a weak reference.
        task.add_done_callback(self._running.discard)
        return task

    async def _in_thread[Result](self, worker: ThreadPoolExecutor, work: Callable[[], Result]) -> Result:
        backoff, has_failed = Backoff(longest=1), False
        while True:
            try:
                return await asyncio.get_running_loop().run_in_executor(worker, work)
            except Exception as error:
                if not has_failed:
                    log.warning("cannot clear stale connections, and will keep trying: %r", error)
                has_failed = True
            await backoff.wait()

    async def _delete(self, worker: ThreadPoolExecutor, finding: Callable[[], Iterable[Flow]]) -> None:
        metrics.FLOWS_DELETED.inc(await self._in_thread(worker, lambda: conntrack.delete(finding())))
        for step in self.after_sweep:
            step()

    async def _delete_unless_served(self, balancer: LoadBalancerPlanner, finding: Callable[[], Iterable[Flow]]) -> None:
        """`finding` works on a snapshot, so it also finds the flows to a backend that has come since."""
        found = await self._in_thread(self._for_services, lambda: list(finding()))
        now = balancer.frontends.by_key
        stale = [flow for flow in found if not stale_flows.is_served(flow, now, balancer.answering)]
        await self._delete(self._for_services, lambda: stale)

    async def _unstick(self, is_stale: Callable[[stale_backends.AffinityEntry], bool]) -> None:
        for version in nets.VERSIONS:
            keys = await self._in_thread(self._for_services, partial(_stale_affinity, version, is_stale))
            # Only the writer's socket may write, and that belongs to this thread.
            for affinity_map in (maps.AFFINITY_ADDRESS[version], maps.AFFINITY_PORT[version]) if keys else ():
                self._commits.writer.forget(affinity_map.id, keys)


def _stale_affinity(version: int, is_stale: Callable[[stale_backends.AffinityEntry], bool]) -> list[bytes]:
    with netlink.Netlink(netlink.NETFILTER) as link:
        backend_ports = {e.key: int.from_bytes(e.data[:2]) for e in elements.read(link, maps.AFFINITY_PORT[version].id)}
        entries = elements.read(link, maps.AFFINITY_ADDRESS[version].id)
    stale = []
    for key, packed_address, *_ in entries:
        port = Port(elements.PROTOCOL_NAMES[key[8]], int.from_bytes(key[12:14]))
        if is_stale((port, socket.inet_ntop(conntrack.FAMILIES[version], packed_address), backend_ports.get(key, 0))):
            stale.append(key)
    return stale
