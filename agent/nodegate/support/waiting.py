"""Small pieces of scheduling that several parts of the agent share."""

import asyncio
import contextlib
import random
from collections.abc import Callable, Coroutine
from typing import Any

RETRY_SECONDS = 1


class Debounce:
    """Runs an action once, some time after the first of any number of requests. One that raises is run again."""

    def __init__(self, action: Callable[[], object], delay: float) -> None:
        self._action, self._delay = action, delay
        self._timer: asyncio.TimerHandle | None = None

    def __call__(self) -> None:
        self._schedule(self._delay)

    def _schedule(self, delay: float) -> None:
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(delay, self.now)

    def now(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        try:
            self._action()
        except Exception:
            self._schedule(RETRY_SECONDS)
            raise


async def until_one_ends(*work: Coroutine[Any, Any, object]) -> None:
    """Run all until the first returns or raises, and then do as it did. The others are cancelled."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in ended:
        task.result()


async def wait_and_clear(event: asyncio.Event, timeout: float | None = None) -> None:
    """Wait for an event, or for the time to pass, and clear the event."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout)
    event.clear()


class Backoff:
    """Waits that grow, with jitter, so that many agents do not return at once."""

    def __init__(self, first: float = 0.1, longest: float = 5) -> None:
        self._first, self._longest, self._next = first, longest, first

    def reset(self) -> None:
        self._next = self._first

    async def wait(self, at_least: float = 0) -> None:
        await asyncio.sleep(max(at_least, self._next * random.uniform(0.7, 1)))
        self._next = min(self._next * 2, self._longest)
