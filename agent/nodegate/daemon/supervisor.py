"""Keeps the agent's long-running tasks alive, and reports exceptions that reach the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from nodegate.model.errors import Problem
from nodegate.support import failures
from nodegate.support.waiting import Backoff

_HEALTHY_AFTER_SECONDS = 10


async def supervise(name: str, run: Callable[[], Awaitable[None]], has_started: Callable[[], bool]) -> None:
    """Call `run` until it returns. Before `has_started`, a Problem is a fault of the set-up, and is raised."""
    loop, backoff = asyncio.get_running_loop(), Backoff(0.5)

    def recovered() -> None:
        failures.INTERNAL.resolved("task", name)
        backoff.reset()

    while True:
        timer = loop.call_later(_HEALTHY_AFTER_SECONDS, recovered)
        try:
            await run()
        except Exception as error:
            if isinstance(error, Problem) and not has_started():
                raise
            failures.INTERNAL.failed("task", f"the {name} task failed, and is started again", error, name)
        else:
            recovered()
            return
        finally:
            timer.cancel()
        await backoff.wait()


def report_loop_exception(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """The event loop's exception handler. The loop tells of no success, so a failure is listed for a fixed time."""
    error = context.get("exception") or Problem("no exception was given")
    subject = type(error).__name__
    failures.INTERNAL.failed("callback", context["message"], error, subject)
    loop.call_later(_HEALTHY_AFTER_SECONDS, failures.INTERNAL.resolved, "callback", subject)
