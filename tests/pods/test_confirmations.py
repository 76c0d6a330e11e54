"""The record of which nodes may still give an address an earlier owner's rights."""

from msgspec.structs import replace

from nodegate.model import kinds
from nodegate.model.nets import parse_list
from nodegate.model.objects import Attachment
from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan
from nodegate.pods.confirmations import MAX_ADDRESSES_PER_NODE, Confirmations, shown_addresses
from tests import objects, planning

NOTHING = frozenset()


def overfill(confirmations, node, in_use=NOTHING):
    for number in range(MAX_ADDRESSES_PER_NODE + 1):
        confirmations.require(f"fd42::{number:x}", [node])
        confirmations.enforce_limit(in_use)


def test_a_checkpoint_clears_only_what_was_gone_before_it():
    confirmations = Confirmations({"gone": ["n2", "n3"], "shown": ["n2"], "reused": ["n2"]}, ["n2"])
    checkpoint = confirmations.checkpoint(frozenset(["shown"]))
    confirmations.require("later", ["n2"])
    confirmations.require("reused", ["n2"])
    assert confirmations.is_news("n2", checkpoint)
    assert confirmations.confirm_checkpoint("n2", checkpoint, NOTHING) == ["gone"]
    assert confirmations.by_address() == {"gone": {"n3"}, "shown": {"n2"}, "later": {"n2"}, "reused": {"n2"}}
    assert not confirmations.is_news("n2", checkpoint)


def test_a_node_that_becomes_tracked_is_unconfirmed_for_free_addresses_that_a_pod_still_shows():
    confirmations = Confirmations({})
    confirmations.confirm_checkpoint("n2", confirmations.checkpoint(frozenset(["free", "used"])), {"used"})
    assert confirmations.tracked_nodes == {"n2"}
    assert confirmations.by_address() == {"free": {"n2"}}


def test_past_the_limit_a_node_is_untracked_and_keeps_only_its_quarantines():
    confirmations = Confirmations({"quarantined": ["n2"], "free": ["n3"]}, ["n2", "n3"])
    overfill(confirmations, "n2", {"quarantined"})
    assert confirmations.by_address() == {"quarantined": {"n2"}, "free": {"n3"}}
    assert confirmations.tracked_nodes == {"n3"}


def test_a_checkpoint_from_before_something_was_forgotten_tracks_no_node():
    confirmations = Confirmations({})
    early = confirmations.checkpoint(NOTHING)
    overfill(confirmations, "n2")
    confirmations.confirm_checkpoint("n2", early, NOTHING)
    assert confirmations.tracked_nodes == set()
    confirmations.confirm_checkpoint("n2", confirmations.checkpoint(NOTHING), NOTHING)
    assert confirmations.tracked_nodes == {"n2"}


def test_a_removed_node_is_forgotten():
    confirmations = Confirmations({"a": ["n2", "n3"], "b": ["n3"]}, ["n2", "n3", "n4"])
    assert confirmations.forget_missing_nodes({"n2"}) == {"a", "b"}
    assert confirmations.by_address() == {"a": {"n2"}}
    assert confirmations.tracked_nodes == {"n2"}


def test_new_ranges_have_no_known_past():
    confirmations = Confirmations({}, ["n2"], parse_list(["10.42.1.0/24"]))
    confirmations.set_ranges(parse_list(["10.42.1.0/24"]))
    assert confirmations.tracked_nodes == {"n2"}
    confirmations.set_ranges(parse_list(["10.42.7.0/24"]))
    assert confirmations.tracked_nodes == set()


def test_a_freed_address_counts_as_shown_until_the_pods_condition_says_otherwise():
    plan = NodePlan(Settings("n1"))
    body = objects.pod("a/b", "n1")
    planning.apply(plan, body, objects.pod("a/adopted", "n1", addresses=["10.42.1.3"]))
    added = Attachment(
        sandbox="s", interface="", network="", pod=planning.read(body), addresses=("10.42.1.2",), order=1
    )
    released = replace(added, addresses=(), former=added.addresses)
    plan.directory.attach(released)
    assert shown_addresses(plan.directory) == {"10.42.1.2", "10.42.1.3"}
    body["status"] = {"conditions": [{"type": "nodegate.dev/addresses", "message": str(released.published)}]}
    planning.apply(plan, body)
    assert shown_addresses(plan.directory) == {"10.42.1.3"}


def test_the_nodes_with_isolated_pods_follow_pods_and_policies():
    plan, nodes = NodePlan(Settings("n1")), ("n1", "n2", "n3")
    planning.apply(plan, objects.pod("a/own", "n1", {"app": "db"}), objects.pod("a/db", "n2", {"app": "db"}))
    assert plan.dependents.with_isolated_pods(nodes) == set()
    planning.apply(plan, objects.policy("a/db", {"app": "db"}))
    assert plan.dependents.with_isolated_pods(nodes) == {"n2"}
    planning.apply(plan, objects.pod("a/replica", "n3", {"app": "db"}))
    plan.apply(kinds.POD, "a/db", None)
    assert plan.dependents.with_isolated_pods(nodes) == {"n3"}
