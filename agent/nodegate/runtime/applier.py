"""Joins the plan to the kernel: events come in, and each burst of them goes out as one transaction."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

from nodegate.model import kinds
from nodegate.model.objects import Object
from nodegate.plan.node import NodePlan
from nodegate.waiting import Soon
from nodegate_dataplane import conntrack, epoch
from nodegate_dataplane.errors import KernelError
from nodegate_dataplane.notifications import TableWatch
from nodegate_dataplane.writer import Commit, Writer

from . import metrics

log = logging.getLogger(__name__)

_NAMED_CAUSES = 3


def clear_lap(lap: int) -> None:
    conntrack.clear_marks(lap, epoch.LAP_MASK, epoch.MASK)


class Applier:
    def __init__(self, plan: NodePlan) -> None:
        self.plan = plan
        self.writer = Writer(plan.ruleset, plan.stamped, clear_lap)
        self.enforcing = asyncio.Event()
        self.problem = ""
        self.on_object: list[Callable[[kinds.Kind, Any, Any], None]] = []  # With the old and the new object.
        self.before_planning: list[Callable[[], None]] = []
        self.after_commit: list[Callable[[Commit | None], None]] = []
        self.after_repair: list[Callable[[], None]] = []
        self._watch = TableWatch(self.writer.ports)
        self._started = self._tampered = False
        self._pending_since: float | None = None
        self._causes: list[str] = []
        self._waiting: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._retry = Soon(self.flush, 1)

    def sink(self, kind: kinds.Kind, key: str, new: Object | None) -> None:
        began = time.perf_counter()
        old = self.plan.cluster.stores[kind.name].get(key)
        if self.plan.apply(kind, key, new):
            if problem := getattr(new, "problem", ""):
                log.error("%s %s fails closed: %s", kind.name, key, problem)
            for observer in self.on_object:
                observer(kind, old, new)
            self.schedule(f"{kind.name} {key}", began)

    def schedule(self, cause: str, since: float = 0) -> None:
        if not self._started:
            return
        if len(self._causes) <= _NAMED_CAUSES and cause not in self._causes:
            self._causes.append(cause)
        if self._pending_since is None:
            self._pending_since = since or time.perf_counter()
            asyncio.get_running_loop().call_soon(self._flush_if_pending)

    def start(self) -> None:
        """Nothing is written before this, so that a partial view never replaces working rules."""
        self._started = True
        asyncio.get_running_loop().add_reader(self._watch.socket, self._notified)
        self.flush("start")

    def _notified(self) -> None:
        if self._watch.tampered():
            self._tampered = True
            self.writer.distrust()
            self.flush("another program's change")

    def _flush_if_pending(self) -> None:
        if self._pending_since is not None and self.problem:
            self._retry()
        elif self._pending_since is not None:
            self.flush()

    def flush(self, cause: str = "retry") -> bool:
        """Commit now, and return whether the kernel holds all that is planned."""
        if self._pending_since is None or cause != "retry":
            self.schedule(cause)
        for step in self.before_planning:
            step()
        self.plan.settle()
        try:
            commit = self.writer.commit()
        except (KernelError, OSError) as error:
            metrics.FAILED_TRANSACTIONS.inc()
            if str(error) != self.problem:
                log.error("the kernel refuses the new rules, so the old ones stay: %s", error)
            self.problem = str(error)
            self._retry()
            return False
        if commit:
            self._account(commit)
        repaired = bool(commit) and self._tampered
        self.problem, self._pending_since, self._causes, self._tampered = "", None, [], False
        self.enforcing.set()
        for observer in self.after_commit:
            observer(commit)
        for step in self.after_repair if repaired else ():
            step()
        for future, holds in self._waiting.items():
            if not future.done() and holds():
                future.set_result(None)
        return True

    def _account(self, commit: Commit) -> None:
        took = time.perf_counter() - (self._pending_since or 0)
        metrics.APPLY.observe(took)
        metrics.TRANSACTIONS.inc()
        metrics.REBUILDS.inc(commit.rebuilt)
        metrics.REPAIRS.inc(self._tampered)
        delta = commit.delta
        log.info(
            "applied %s: +%d -%d elements, %d chains, %.1f ms",
            ", ".join(self._causes[:_NAMED_CAUSES]) + " and more" * (len(self._causes) > _NAMED_CAUSES),
            sum(map(len, delta.added.values())),
            sum(map(len, delta.removed.values())),
            len(delta.chains) + len(delta.old_chains),
            took * 1000,
        )

    async def until_committed(self, holds: Callable[[], bool]) -> None:
        """Return once the kernel holds a plan of which `holds` is true."""
        if self.enforcing.is_set() and self._pending_since is None and holds():
            return
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[future] = holds
        try:
            await future
        finally:
            del self._waiting[future]
