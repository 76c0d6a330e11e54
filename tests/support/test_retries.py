"""Exceptions in tasks and timers, and Leases that vanish or are listed again."""

import asyncio

import pytest

from nodegate.daemon.supervisor import supervise
from nodegate.loadbalancer import node_reports
from nodegate.model import kinds
from nodegate.model.errors import Problem
from nodegate.model.objects import Lease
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


@pytest.mark.parametrize("is_deleted", [True, False], ids=["deleted", "listed_again"])
def test_a_report_counts_until_its_lease_would_have_expired(monkeypatch, is_deleted):
    lease = Lease(key="a/n1", holder="n1", renewed="", seconds=120, report='{"refuses": {"token": "taken"}}')
    leases = node_reports.NodeReports(lambda _: None)

    def report_at(seconds):
        monkeypatch.setattr(node_reports.time, "monotonic", lambda: seconds)
        leases.expire()
        return leases.reports.get("n1")

    report_at(0)
    leases.sink(kinds.LEASE, lease.key, lease)
    report_at(100)
    leases.sink(kinds.LEASE, lease.key, None if is_deleted else lease)
    assert report_at(119).refuses == {"token": "taken"}
    assert report_at(121) is None
