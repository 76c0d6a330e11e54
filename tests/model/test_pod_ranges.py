"""When the nodes' pod CIDRs are trusted, and what a pod owns outside them."""

import pytest

from nodegate.model import kinds
from nodegate.model.objects import Attachment
from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan
from tests import objects, planning

NODES = ("n1", "n2", "n3", "n4")


@pytest.fixture
def plan():
    """Node nN has the range 10.42.N.0/24, and n1 is this node."""
    plan = NodePlan(Settings("n1"))
    for name in NODES:
        planning.apply(plan, objects.node(name, [f"10.42.{name[1]}.0/24"], [f"192.168.50.{name[1]}"]))
    return plan


def show(plan, name, node, *addresses):
    planning.apply(plan, objects.pod(f"a/{name}", node, addresses=addresses))


def attach(plan, name, address, sandbox="s"):
    pod = planning.read(objects.pod(f"a/{name}", "n1"))
    plan.directory.attach(Attachment(sandbox=sandbox, interface="", network="", pod=pod, addresses=(address,), order=1))


def trusted_nodes(plan):
    return tuple(node for node in NODES if plan.directory.pod_ranges(node))


def owners(plan):
    return {address: owner.pod.name for address, owner in plan.directory.owners.items()}


@pytest.mark.parametrize("node", ["n1", "n2"])
@pytest.mark.parametrize("address", ["10.42.3.5", "10.42.3.9", "192.168.50.3"])
def test_one_stray_takes_nothing_that_belongs_to_another_node(plan, node, address):
    show(plan, "owner", "n3", "10.42.3.5")
    show(plan, "stray", node, address)
    assert owners(plan) == {"10.42.3.5": "owner"}
    assert trusted_nodes(plan) == NODES
    assert [pod.name for pod in plan.directory.ranges.stray_pods()] == ["stray"]


def test_a_stray_address_is_owned_by_a_local_pod_alone(plan):
    show(plan, "local", "n1", "10.99.0.1")
    show(plan, "remote", "n2", "10.99.0.2")
    assert owners(plan) == {"10.99.0.1": "local"}
    assert plan.directory.local["10.99.0.1"].is_stray
    planning.apply(plan, objects.node("n5", ["10.99.0.0/24"]))
    assert owners(plan) == {}


def test_an_attachment_made_from_status_proves_nothing(plan):
    show(plan, "owner", "n2", "10.42.2.5")
    attach(plan, "adopted", "10.42.2.5", sandbox="")
    assert owners(plan) == {"10.42.2.5": "owner"}
    assert trusted_nodes(plan) == NODES


def test_ranges_say_nothing_about_another_family(plan):
    show(plan, "dual", "n2", "10.42.2.5", "fd42::5")
    assert owners(plan) == {"10.42.2.5": "dual", "fd42::5": "dual"}


def test_a_node_loses_trust_with_two_pods_outside_and_none_inside(plan):
    show(plan, "first", "n2", "10.99.0.1")
    show(plan, "second", "n2", "10.99.0.2")
    assert trusted_nodes(plan) == ("n1", "n3", "n4")
    assert owners(plan) == {"10.99.0.1": "first", "10.99.0.2": "second"}
    assert plan.directory.ranges.stray_pods() == []
    show(plan, "inside", "n2", "10.42.2.5")
    assert trusted_nodes(plan) == NODES
    assert owners(plan) == {"10.42.2.5": "inside"}


def test_adds_outside_this_nodes_ranges_end_all_trust(plan):
    show(plan, "remote", "n2", "10.99.0.2")
    attach(plan, "local", "10.99.0.1")
    assert trusted_nodes(plan) == ()
    assert owners(plan) == {"10.99.0.1": "local", "10.99.0.2": "remote"}


def test_an_add_inside_outweighs_this_nodes_statuses(plan):
    show(plan, "first", "n1", "10.99.0.1")
    show(plan, "second", "n1", "10.99.0.2")
    assert trusted_nodes(plan) == ()
    attach(plan, "added", "10.42.1.5")
    assert trusted_nodes(plan) == NODES


def test_a_node_that_is_in_its_range_by_chance_follows_the_other_nodes(plan):
    show(plan, "lucky", "n1", "10.42.1.5")
    attach(plan, "lucky", "10.42.1.5")
    show(plan, "alone", "n4", "10.99.4.1")
    for node in ("n2", "n3"):
        assert "10.99.4.1" not in owners(plan)
        show(plan, f"first-{node}", node, f"10.99.{node[1]}.1")
        show(plan, f"second-{node}", node, f"10.99.{node[1]}.2")
    assert owners(plan)["10.99.4.1"] == "alone"


def test_our_range_counts_as_shared_only_while_other_nodes_take_addresses_from_it(plan):
    show(plan, "far", "n2", "10.42.1.70")
    assert plan.directory.own_ranges()
    show(plan, "other", "n2", "10.99.0.1")
    assert not plan.directory.own_ranges()
    plan.apply(kinds.POD, "a/far", None)
    attach(plan, "local", "10.99.0.2")
    assert plan.directory.own_ranges()


def test_only_the_first_pod_in_another_nodes_range_has_to_wait_for_that_node(plan):
    show(plan, "remote", "n2", "10.99.0.1")
    attach(plan, "first", "10.42.2.5")
    assert plan.directory.ranges.nodes_dropping_as_unknown(("10.42.2.5",)) == {"n2"}
    attach(plan, "second", "10.42.2.6")
    assert plan.directory.ranges.nodes_dropping_as_unknown(("10.42.2.6",)) == set()
