"""Joins the plan to the kernel: objects come in one by one, and each burst of them goes out as one transaction.

A commit that fails is tried again each second. `pipeline` has all that happens before and after one.
"""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Callable
from typing import Protocol

from nodegate.model import kinds
from nodegate.model.objects import Object
from nodegate.plan.changes import Changes
from nodegate.plan.node import NodePlan
from nodegate.support import failures, metrics
from nodegate.support.waiting import RETRY_SECONDS, Debounce
from nodegate_dataplane.nft.guard import Guard
from nodegate_dataplane.nft.notifications import TableWatch
from nodegate_dataplane.nft.writer import Commit, Writer

log = logging.getLogger(__name__)

_CAUSES_IN_A_LOG_LINE = 3


class Steps(Protocol):
    """See `pipeline`."""

    def object_changed(self, kind: kinds.Kind, old: Object | None, new: Object | None) -> None: ...

    def plan_rules(self) -> None: ...

    def after_commit(self, changes: Changes) -> None: ...


class CommitLoop:
    def __init__(self, plan: NodePlan, guard: Guard = Guard.NONE) -> None:
        self.plan = plan
        self.writer = Writer(plan.ruleset, guard)
        self.enforcing = asyncio.Event()  # Set by the first commit.
        self.problem = ""  # Why the last commit failed.
        self._steps: Steps | None = None  # None until `start`.
        self._table_watch = TableWatch(self.writer.nft.socket)
        self._was_tampered_with = False
        self._pending_since: float | None = None
        self._causes: list[str] = []
        self._waiters: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._retry_soon = Debounce(self._retry, RETRY_SECONDS)

    def take_object(self, kind: kinds.Kind, key: str, new: Object | None) -> None:
        """The sink of the agent's source."""
        arrived = time.perf_counter()
        old = self.plan.cluster.stores[kind.name].get(key)
        with failures.exiting_on_error(f"planning {kind.name} {key}"):
            has_changed = self.plan.apply(kind, key, new)
        if not has_changed:
            return
        if problem := getattr(new, "problem", ""):
            log.error("%s %s fails closed: %s", kind.name, key, problem)
        if self._steps:
            self._steps.object_changed(kind, old, new)
        self.schedule(f"{kind.name} {key}", arrived)

    def start(self, steps: Steps) -> None:
        """Nothing is written before this, so that a partial view never replaces working rules."""
        self._steps = steps
        asyncio.get_running_loop().add_reader(self._table_watch.socket, self._read_notifications)
        self.commit_now("start")

    def stop(self) -> None:
        """Leave tables that need no owner."""
        if not self.enforcing.is_set():
            self.writer.make_inherited_tables_plain()
        elif self.writer.give_up_ownership():
            self.commit_now("the agent's end")

    def schedule(self, cause: str, since: float | None = None) -> None:
        """Commit at the event loop's next turn. `cause` is for the log."""
        if not self._steps:
            return
        if len(self._causes) <= _CAUSES_IN_A_LOG_LINE and cause not in self._causes:
            self._causes.append(cause)
        if self._pending_since is None:
            self._pending_since = since or time.perf_counter()
            asyncio.get_running_loop().call_soon(self._commit_if_pending)

    def commit_now(self, cause: str) -> bool:
        """Return whether the kernel holds all that is planned."""
        self.schedule(cause)
        return self._commit()

    async def until_committed(self, is_true: Callable[[], bool]) -> None:
        """Return once the kernel holds a plan of which `is_true` is true."""
        if self.enforcing.is_set() and self._pending_since is None and is_true():
            return
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters[future] = is_true
        try:
            await future
        finally:
            del self._waiters[future]

    def _read_notifications(self) -> None:
        if self._table_watch.tampered():
            self._was_tampered_with = True
            self.writer.distrust()
            if self.plan.policy:  # The rules that have filled the verdict cache may not have been ours.
                self.plan.policy.forget_verdicts()
            self.commit_now("another program's change")

    def _commit_if_pending(self) -> None:
        if self._pending_since is None:
            return
        if self.problem:
            self._retry_soon()
        else:
            self._commit()

    def _retry(self) -> None:
        if self._pending_since is not None:
            self._commit()

    def _commit(self) -> bool:
        assert self._steps
        try:
            self._steps.plan_rules()
            commit = self.writer.commit()
        except Exception as error:
            self._commit_failed(error)
            return False
        changes = self.plan.take_changes()
        if commit:
            self._count_and_log(commit)
            changes = dataclasses.replace(
                changes, rules_written=True, tables_rebuilt=commit.rebuilt, tampering_repaired=self._was_tampered_with
            )
        self.problem, self._pending_since, self._causes, self._was_tampered_with = "", None, [], False
        self.enforcing.set()
        self._steps.after_commit(changes)
        for future, is_true in self._waiters.items():
            if not future.done() and is_true():
                future.set_result(None)
        return True

    def _commit_failed(self, error: Exception) -> None:
        metrics.FAILED_TRANSACTIONS.inc()
        problem = f"cannot apply the new rules, so the old ones stay: {error}"
        if problem != self.problem:
            is_bug = not isinstance(error, failures.ENVIRONMENT_ERRORS)
            log.error("%s", problem, exc_info=is_bug)
        self.problem = problem
        self._retry_soon()

    def _count_and_log(self, commit: Commit) -> None:
        seconds = time.perf_counter() - (self._pending_since or 0)
        metrics.APPLY.observe(seconds)
        metrics.TRANSACTIONS.inc()
        metrics.REBUILDS.inc(commit.rebuilt)
        metrics.REPAIRS.inc(self._was_tampered_with)
        causes = ", ".join(self._causes[:_CAUSES_IN_A_LOG_LINE])
        if len(self._causes) > _CAUSES_IN_A_LOG_LINE:
            causes += " and more"
        delta = commit.delta
        log.info(
            "applied %s: +%d -%d elements, %d chains, %.1f ms",
            causes,
            sum(map(len, delta.added.values())),
            sum(map(len, delta.removed.values())),
            len(delta.chains) + len(delta.old_chains),
            seconds * 1000,
        )
