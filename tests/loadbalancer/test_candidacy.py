"""When an agent may lead."""

import random

import pytest

from nodegate.loadbalancer.candidacy import LEASE_SECONDS, Candidacy, Term
from nodegate.model.objects import Lease


def lease(holder, renewed="2001-01-01T00:00:00Z"):
    return Lease(key="a/leader", holder=holder, renewed=renewed, seconds=LEASE_SECONDS)


@pytest.mark.parametrize("latest", [None, lease(""), lease("n1")], ids=["deleted", "released", "our_own"])
def test_a_lease_that_names_no_other_node_may_be_taken_at_once(latest):
    candidacy = Candidacy("n1")
    candidacy.lease_seen(lease("n2"), now=0)
    assert candidacy.names_another_node
    assert candidacy.lease_seen(latest, now=1)
    assert not candidacy.names_another_node
    assert candidacy.seconds_until_vacant(now=1) == 0


def test_expiry_counts_from_when_a_renewal_was_first_seen_whatever_time_it_states():
    candidacy = Candidacy("n1")
    candidacy.lease_seen(lease("n2"), now=100)
    assert not candidacy.lease_seen(lease("n2"), now=110)
    assert candidacy.seconds_until_vacant(now=110) == 5
    candidacy.lease_seen(lease("n2", renewed="2999-01-01T00:00:00Z"), now=110)
    assert candidacy.seconds_until_vacant(now=124) == 1
    assert candidacy.seconds_until_vacant(now=126) == 0


def test_a_failed_renewal_is_retried_sooner_and_does_not_extend_the_term():
    term = Term(now=0)
    assert (term.seconds_to_next_renewal, term.ends_at) == (4, 10)
    term.renewal_failed()
    assert (term.seconds_to_next_renewal, term.ends_at) == (1, 10)
    term.renewed(sent_at=5)
    assert (term.seconds_to_next_renewal, term.ends_at) == (4, 15)


@pytest.mark.parametrize("seed", range(10))
def test_a_term_ends_before_another_agent_may_start_one(seed):
    rng, other, term = random.Random(seed), Candidacy("n2"), Term(now=0)
    other.lease_seen(lease("n1"), now=0)
    now = 0
    for _ in range(100):
        now += term.seconds_to_next_renewal
        if now >= term.ends_at:
            break
        is_stored, is_answered = rng.random() < 0.6, rng.random() < 0.8
        if is_stored:
            other.lease_seen(lease("n1", renewed=str(now)), now + rng.random())
        if is_stored and is_answered:
            term.renewed(sent_at=now)
        else:
            term.renewal_failed()
        assert other.seconds_until_vacant(term.ends_at) > 0
