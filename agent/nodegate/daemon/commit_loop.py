"""Joins the plan to the kernel: events come in, and each burst of them goes out as one transaction.

A commit that fails is tried again each second, and an observer that fails keeps no other from running.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from nodegate.model import kinds
from nodegate.model.objects import Object
from nodegate.plan.node import NodePlan
from nodegate.support import failures, metrics
from nodegate.support.waiting import RETRY_SECONDS, Debounce
from nodegate_dataplane.nft.guard import Guard
from nodegate_dataplane.nft.notifications import TableWatch
from nodegate_dataplane.nft.writer import Commit, Writer

log = logging.getLogger(__name__)

_NAMED_CAUSES = 3


@contextlib.contextmanager
def _planning(what: str) -> Iterator[None]:
    """A planner that stops half-way leaves a plan that may allow too much. A new process starts from the truth."""
    try:
        yield
    except Exception:
        log.critical("planning %s failed, so the agent exits; the rules in the kernel stay", what, exc_info=True)
        failures.exit_at_once(1)


class CommitLoop:
    def __init__(self, plan: NodePlan, guard: Guard = Guard.NONE) -> None:
        self.plan = plan
        self.writer = Writer(plan.ruleset, guard)
        self.enforcing = asyncio.Event()
        self.problem = ""
        self.on_object: list[Callable[[kinds.Kind, Any, Any], None]] = []  # With the old and the new object.
        self.before_planning: list[Callable[[], None]] = []
        self.before_commit: list[Callable[[], None]] = []
        self.after_commit: list[Callable[[Commit | None], None]] = []
        self.after_repair: list[Callable[[], None]] = []
        self._watch = TableWatch(self.writer.nft.socket)
        self._started = self._tampered = False
        self._pending_since: float | None = None
        self._causes: list[str] = []
        self._waiting: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._retry = Debounce(self.flush, RETRY_SECONDS)
        self._failed_steps: dict[object, Callable[[], None]] = {}  # By observer: the call to make again.
        self._retry_steps = Debounce(self._run_failed_steps, RETRY_SECONDS)

    @property
    def follow_up_problem(self) -> str:
        """Until the steps after a commit are done, a flow that it forbids may go on."""
        return "a step that follows each commit has failed, and is being retried" if self._failed_steps else ""

    def sink(self, kind: kinds.Kind, key: str, new: Object | None) -> None:
        began = time.perf_counter()
        old = self.plan.cluster.stores[kind.name].get(key)
        with _planning(f"{kind.name} {key}"):
            has_changed = self.plan.apply(kind, key, new)
        if has_changed:
            if problem := getattr(new, "problem", ""):
                log.error("%s %s fails closed: %s", kind.name, key, problem)
            for observer in self.on_object:
                self._call_observer(observer, partial(observer, kind, old, new), f"a change of {kind.name} {key}")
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

    def stop(self) -> None:
        """Leave tables that need no owner."""
        if not self.enforcing.is_set():
            self.writer.make_inherited_tables_plain()
        elif self.writer.give_up_ownership():
            self.flush("the agent's end")

    def _notified(self) -> None:
        if self._watch.tampered():
            self._tampered = True
            self.writer.distrust()
            if self.plan.policy:  # The rules that have filled the cache may not have been ours.
                self.plan.policy.forget_verdicts()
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
        try:
            for step in self.before_planning:
                step()
            with _planning("the rules"):
                self.plan.settle()
            for step in self.before_commit:
                step()
            commit = self.writer.commit()
        except Exception as error:
            self._commit_failed(error)
            return False
        if commit:
            self._account(commit)
        repaired = bool(commit) and self._tampered
        self.problem, self._pending_since, self._causes, self._tampered = "", None, [], False
        self.enforcing.set()
        for observer in self.after_commit:
            # An empty commit must not take the place of the real one that an observer has yet to handle.
            if commit or observer not in self._failed_steps:
                self._follow_up(observer, partial(observer, commit))
        for step in self.after_repair if repaired else ():
            self._follow_up(step, step)
        for future, holds in self._waiting.items():
            if not future.done() and holds():
                future.set_result(None)
        return True

    def _commit_failed(self, error: Exception) -> None:
        metrics.FAILED_TRANSACTIONS.inc()
        problem = f"cannot apply the new rules, so the old ones stay: {error}"
        if problem != self.problem:
            is_bug = not isinstance(error, failures.ENVIRONMENT_ERRORS)
            log.error("%s", problem, exc_info=is_bug)
        self.problem = problem
        self._retry()

    def _call_observer(self, observer: object, call: Callable[[], None], occasion: str) -> bool:
        """Return whether it succeeded."""
        subject = str(id(observer))
        try:
            call()
        except Exception as error:
            failures.INTERNAL.failed("observer", f"a step after {occasion} failed", error, subject)
            return False
        failures.INTERNAL.resolved("observer", subject)
        return True

    def _follow_up(self, observer: object, call: Callable[[], None]) -> None:
        if not self._call_observer(observer, call, "a commit"):
            self._failed_steps[observer] = call
            self._retry_steps()

    def _run_failed_steps(self) -> None:
        failed, self._failed_steps = self._failed_steps, {}
        for observer, call in failed.items():
            self._follow_up(observer, call)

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
