"""Failures that the agent retries. Each is counted every time, logged once, and listed until its work succeeds."""

import contextlib
import logging
import os
from collections import Counter
from collections.abc import Iterator
from typing import NoReturn

from nodegate.model.errors import Problem
from nodegate_dataplane.errors import KernelError

log = logging.getLogger(__name__)

# These come from outside the agent, and their text says enough. Any other exception is a bug, and gets a traceback.
ENVIRONMENT_ERRORS = (OSError, KernelError, Problem)


class FailureLog:
    """An `activity` is one of a few fixed names, fit for a metric's label. A `subject` is what it was working on."""

    def __init__(self, *activities: str) -> None:
        self.counts = Counter(dict.fromkeys(activities, 0))
        self._unresolved: dict[tuple[str, str], str] = {}

    def failed(self, activity: str, summary: str, error: BaseException, subject: str = "") -> None:
        self.counts[activity] += 1
        is_first = (activity, subject) not in self._unresolved
        self._unresolved[activity, subject] = f"{summary}: {error}"
        if is_first and isinstance(error, ENVIRONMENT_ERRORS):
            log.warning("%s: %s", summary, error)
        elif is_first:
            log.error("%s", summary, exc_info=error)

    def resolved(self, activity: str, subject: str = "") -> None:
        """The work has succeeded, or is no longer needed. Its next failure is logged again."""
        self._unresolved.pop((activity, subject), None)

    @property
    def problems(self) -> list[str]:
        """One line for each activity, however many subjects it fails on."""
        by_activity = {activity: text for (activity, _), text in self._unresolved.items()}
        return list(by_activity.values())


API_WRITES = FailureLog("pod_condition", "service_status", "pool_status", "node_lease", "election", "taint", "event")
INTERNAL = FailureLog("task", "callback", "observer", "request", "virtual_ips")


def exit_at_once(code: int) -> NoReturn:
    """The agent must survive being killed at any moment, so it has no need of an orderly end."""
    logging.shutdown()
    os._exit(code)


@contextlib.contextmanager
def exiting_on_error(activity: str) -> Iterator[None]:
    """A planner that stops half-way leaves a plan that may allow too much. A new process plans everything afresh."""
    try:
        yield
    except Exception:
        log.critical("%s failed, so the agent exits; the rules in the kernel stay", activity, exc_info=True)
        exit_at_once(1)
