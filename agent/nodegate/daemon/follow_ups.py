"""Calls the consumers of `Changes`. One that fails keeps no other from running, and misses nothing."""

from collections.abc import Callable

from nodegate.plan.changes import Changes
from nodegate.support import failures
from nodegate.support.waiting import RETRY_SECONDS, Debounce

type Consumer = Callable[[Changes], None]


class FollowUps:
    def __init__(self) -> None:
        self._unhandled: dict[Consumer, Changes] = {}  # All that has changed since each consumer began to fail.
        self._retry_soon = Debounce(self._retry, RETRY_SECONDS)

    @property
    def problem(self) -> str:
        """Until the steps after a commit are done, a flow that it forbids may go on."""
        return "a step that follows each commit has failed, and is being retried" if self._unhandled else ""

    def hand_over(self, consumer: Consumer, changes: Changes) -> None:
        if earlier := self._unhandled.pop(consumer, None):
            changes = earlier.followed_by(changes)
        try:
            consumer(changes)
        except Exception as error:
            failures.INTERNAL.failed("observer", "a step after a commit failed", error, consumer.__qualname__)
            self._unhandled[consumer] = changes
            self._retry_soon()
        else:
            failures.INTERNAL.resolved("observer", consumer.__qualname__)

    def _retry(self) -> None:
        unhandled, self._unhandled = self._unhandled, {}
        for consumer, changes in unhandled.items():
            self.hand_over(consumer, changes)
