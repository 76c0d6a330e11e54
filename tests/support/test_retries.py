"""Exceptions in tasks and timers, and Leases that vanish or are listed again."""

import asyncio

import pytest

from nodegate.daemon.supervisor import supervise
from nodegate.model.errors import Problem
from nodegate.support import waiting
from nodegate.support.failures import FailureLog


def test_a_failure_is_logged_once_until_it_is_resolved_and_counted_each_time(caplog):
    failures = FailureLog("write", "other")
    for _ in range(3):
        failures.failed("write", "cannot write", OSError("full"))
    assert failures.problems == caplog.messages == ["cannot write: full"]
    failures.resolved("write")
    assert failures.problems == []
    failures.failed("write", "cannot write", KeyError("a bug"))
    assert [bool(record.exc_info) for record in caplog.records] == [False, True]
    assert dict(failures.counts) == {"write": 4, "other": 0}


@pytest.mark.parametrize("error", [OSError("no descriptor"), KeyError("a bug"), Problem("cannot listen")])
def test_a_task_that_raises_is_started_again(error, caplog):
    errors, finished = [error], []

    async def run():
        if errors:
            raise errors.pop()
        finished.append(True)

    asyncio.run(supervise("sample", run, lambda: True))
    assert finished and "the sample task failed" in caplog.text


def test_a_fault_of_the_set_up_ends_the_agent():
    async def run():
        raise Problem("cannot listen")

    with pytest.raises(Problem):
        asyncio.run(supervise("sample", run, lambda: False))


def test_a_delayed_action_that_raises_is_run_again(monkeypatch):
    monkeypatch.setattr(waiting, "RETRY_SECONDS", 0)

    async def main():
        errors, done = [OSError("no descriptor")], asyncio.Event()

        def action():
            if errors:
                raise errors.pop()
            done.set()

        waiting.Debounce(action, 0)()
        await asyncio.wait_for(done.wait(), 10)

    asyncio.run(main())
