"""The leader's view of the agents' Leases."""

import pytest

from nodegate.loadbalancer.node_reports import EVERY_SERVICE, NOTHING, Affected, NodeReports
from nodegate.loadbalancer.report import Report
from nodegate.model.objects import Lease

HOLDS_A = Report(holds=frozenset({"AAAAAAAA"}))


def lease(renewed_at=0, report='{"holds": "AAAAAAAA"}'):
    return Lease(key="l", holder="n1", renewed=f"1970-01-01T00:00:{renewed_at:02}Z", seconds=120, report=report)


class View(NodeReports):
    def __init__(self, now=0):
        self.now = now
        super().__init__(lambda: self.now, lambda: self.now)

    def report_at(self, now):
        self.now = now
        self.expire()
        return self.reports["n1"]


@pytest.mark.parametrize("later", [None, lease()], ids=["deleted", "listed_again"])
def test_a_report_counts_until_its_lease_would_have_expired(later):
    view = View()
    view.lease_changed(lease())
    view.now = 100
    assert view.lease_changed(later) == NOTHING
    assert view.report_at(119) == HOLDS_A
    assert view.report_at(121) is None


def test_a_node_that_comes_expires_or_returns_affects_every_service_and_a_renewal_none():
    view = View()
    assert view.lease_changed(lease()) == EVERY_SERVICE
    view.now = 100
    assert view.lease_changed(lease(renewed_at=1)) == NOTHING
    assert view.report_at(219) == HOLDS_A
    view.now = 221
    assert (view.expire(), view.expire()) == (EVERY_SERVICE, NOTHING)
    assert view.lease_changed(lease(renewed_at=2)) == EVERY_SERVICE
    assert view.reports == {"n1": HOLDS_A}


def test_a_new_report_affects_only_the_claims_that_differ():
    view = View()
    view.lease_changed(lease(report='{"holds": "AAAAAAAABBBBBBBB", "refuses": {"C": "one", "D": "same"}}'))
    new = lease(report='{"holds": "AAAAAAAA", "refuses": {"C": "other", "D": "same"}}')
    assert view.lease_changed(new) == Affected(claim_ids=frozenset({"BBBBBBBB", "C"}))


def test_a_lease_that_looks_old_reports_nothing_until_it_is_renewed():
    view = View(now=1000)
    view.lease_changed(lease())
    assert view.report_at(1001) == Report()
    view.lease_changed(lease(renewed_at=1))
    assert view.report_at(1002) == HOLDS_A


def test_time_without_a_watch_does_not_count():
    view = View()
    view.lease_changed(lease())
    view.now = 500
    view.postpone_expiry()
    assert view.report_at(619) == HOLDS_A
    assert view.report_at(621) is None


@pytest.mark.parametrize(("first_seen", "silent_after"), [(0, 22), (5, 22), (50, 62)])
def test_an_agent_is_silent_long_before_its_lease_expires_but_always_gets_time_to_renew(first_seen, silent_after):
    view = View(now=first_seen)
    view.lease_changed(lease())
    assert view.report_at(silent_after) == HOLDS_A and not view.is_silent("n1")
    assert view.report_at(silent_after + 1) == HOLDS_A and view.is_silent("n1")
    assert view.lease_changed(lease(renewed_at=1)) == EVERY_SERVICE and not view.is_silent("n1")
