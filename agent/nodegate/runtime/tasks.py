"""Small pieces of scheduling that several parts of the agent share."""

import asyncio
import contextlib
from collections.abc import Callable


class Soon:
    """Runs an action once, some time after the first of any number of requests."""

    def __init__(self, action: Callable[[], object], delay: float) -> None:
        self._action, self._delay = action, delay
        self._timer: asyncio.TimerHandle | None = None

    def __call__(self) -> None:
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(self._delay, self.now)

    def now(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._action()


async def woken(event: asyncio.Event, timeout: float | None = None) -> None:
    """Wait for an event, or for the time to pass, and clear the event."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout)
    event.clear()
