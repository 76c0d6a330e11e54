"""Deletes the conntrack and affinity entries that a commit has left wrong.

A *sweep* walks a kernel table, so it runs in a thread. One that fails is tried again until it succeeds.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from nodegate.loadbalancer.planner import LoadBalancerPlanner
from nodegate.model import nets
from nodegate.plan.changes import Changes
from nodegate.plan.node import NodePlan
from nodegate.rules.sets import BALANCED
from nodegate.services import affinity_entries, maps, stale_backends, stale_flows
from nodegate.services.stale_backends import AffinityEntry
from nodegate.support import metrics
from nodegate.support.waiting import Backoff
from nodegate_dataplane.netlink import conntrack
from nodegate_dataplane.netlink.conntrack import Flow

from .commit_loop import CommitLoop
from .old_marks import OldMarks

log = logging.getLogger(__name__)

type FindFlows = Callable[[], Iterable[Flow]]


class Sweeper:
    """`after_sweep` is called whenever conntrack entries may have been deleted."""

    def __init__(self, plan: NodePlan, commits: CommitLoop, after_sweep: Callable[[], None] = lambda: None) -> None:
        self._plan, self._commits, self._after_sweep = plan, commits, after_sweep
        # An ADD may wait for a sweep of its addresses, so the long sweeps of Services have a thread of their own.
        self._pod_thread, self._service_thread = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._address_sweeps: dict[str, asyncio.Task[None]] = {}  # The latest for each address, until it ends.
        self._unowned_sweep: asyncio.Task[None] | None = None  # The latest for all the addresses that no pod owns.
        self._service_sweeps: set[asyncio.Task[None]] = set()  # Those of changed frontends, until they end.
        self._tasks: set[asyncio.Task[None]] = set()  # The event loop keeps only a weak reference to a task.
        self._old_marks: OldMarks | None = None

    def look_for_old_marks(self) -> None:
        """Call before the first commit, while the last agent's rules are still in the kernel."""
        self._old_marks = self._old_marks or OldMarks.find(self._commits.writer)

    def after_commit(self, changes: Changes) -> None:
        """This only starts tasks, so it cannot fail half-way."""
        for address in changes.addresses_to_clear:
            self._address_sweeps[address] = self._start(self._sweep_address(address))
        if changes.pod_ranges_changed or changes.may_have_missed_something:
            self._sweep_unowned_addresses()
        if balancer := self._plan.balancer:
            if changes.may_have_missed_something:
                self._sweep_all_frontends(balancer)
            if changes.frontends_before:
                self._sweep_changed_frontends(balancer, changes)
        if self._old_marks:
            self._start(self._in_thread(self._service_thread, self._old_marks.clear))
            self._old_marks = None

    async def until_cleared(self, addresses: Iterable[str]) -> None:
        """Return once no sweep that could delete a flow of these addresses is under way."""
        sweeps = (*map(self._address_sweeps.get, addresses), self._unowned_sweep)
        if unfinished := [sweep for sweep in sweeps if sweep and not sweep.done()]:
            await asyncio.wait(unfinished)

    def after_service_sweeps(self, action: Callable[[], None]) -> None:
        """Call `action` once no flow is left of the frontends that have changed so far. That may be at once."""
        if self._service_sweeps:
            asyncio.gather(*self._service_sweeps).add_done_callback(lambda _sweeps: action())
        else:
            action()

    async def _sweep_address(self, address: str) -> None:
        await self._delete(self._pod_thread, partial(conntrack.of_address, address))
        if self._address_sweeps.get(address) is asyncio.current_task():
            del self._address_sweeps[address]
            if self._plan.flows_were_cleared(address):
                self._commits.schedule(f"the end of the flows of {address}")

    def _sweep_unowned_addresses(self) -> None:
        directory = self._plan.directory
        if self._plan.policy and (ranges := directory.own_ranges()):
            find = partial(stale_flows.of_unknown_pods, ranges, frozenset(directory.local))
            self._unowned_sweep = self._start(self._delete(self._pod_thread, find))

    def _sweep_all_frontends(self, balancer: LoadBalancerPlanner) -> None:
        old_marks = self._old_marks

        def was_balanced(flow: Flow) -> bool:
            return flow.has_label(BALANCED) or bool(old_marks and old_marks.was_balanced(flow))

        frontends = dict(balancer.frontends.by_key)
        find = partial(stale_flows.of_lost_backends, frontends, balancer.node_addresses, was_balanced)
        self._start(self._delete_unless_served(balancer, find))
        valid = stale_backends.valid_affinity(frontends.values())
        self._start(self._delete_affinity(lambda entry: entry not in valid))

    def _sweep_changed_frontends(self, balancer: LoadBalancerPlanner, changes: Changes) -> None:
        before, now = changes.frontends_before, balancer.frontends.by_key
        # At the first commit every frontend is new, and all of them are being swept already.
        if not changes.is_first_commit and (keys := stale_backends.frontends_with_stale_flows(before, now)):
            frontends = {key: now.get(key) for key in keys}
            find = partial(stale_flows.of_lost_backends, frontends, balancer.node_addresses, None)
            sweep = self._start(self._delete_unless_served(balancer, find))
            self._service_sweeps.add(sweep)
            sweep.add_done_callback(self._service_sweeps.discard)
        if stale := stale_backends.stale_affinity(before, now):
            self._start(self._delete_affinity(lambda entry: entry in stale))

    async def _delete_unless_served(self, balancer: LoadBalancerPlanner, find: FindFlows) -> None:
        """`find` works on a snapshot, so it also finds the flows to a backend that has come since."""
        found = await self._in_thread(self._service_thread, lambda: list(find()))
        frontends = balancer.frontends.by_key
        stale = [flow for flow in found if not stale_flows.is_served(flow, frontends, balancer.node_addresses)]
        await self._delete(self._service_thread, lambda: stale)

    async def _delete(self, thread: ThreadPoolExecutor, find: FindFlows) -> None:
        metrics.FLOWS_DELETED.inc(await self._in_thread(thread, lambda: conntrack.delete(find())))
        self._after_sweep()

    async def _delete_affinity(self, is_stale: Callable[[AffinityEntry], bool]) -> None:
        for version in nets.VERSIONS:
            keys = await self._in_thread(self._service_thread, partial(affinity_entries.find_keys, version, is_stale))
            if keys:
                # Only the writer's socket may write, and that belongs to the event loop's thread.
                self._commits.writer.forget(maps.AFFINITY_ADDRESS[version].id, keys)
                self._commits.writer.forget(maps.AFFINITY_PORT[version].id, keys)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _in_thread[Result](self, thread: ThreadPoolExecutor, work: Callable[[], Result]) -> Result:
        backoff, has_failed = Backoff(longest=1), False
        while True:
            try:
                return await asyncio.get_running_loop().run_in_executor(thread, work)
            except Exception as error:
                if not has_failed:
                    log.warning("cannot clear stale connections, and will keep trying: %r", error)
                has_failed = True
            await backoff.wait()
