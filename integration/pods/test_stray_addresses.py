"""A pod whose status shows an address outside its node's pod CIDRs affects no other pod."""

import pytest

from integration.lab.cluster import blocked, reaches
from tests import objects
from tests.objects import pods

UNASSIGNED = "10.42.200.7"  # In the cluster's range, and in no node's.


def declare_out_of_range(lab, name, node, address, labels=None):
    """Declare a pod whose status shows an address that its node cannot have given out."""
    out_of_range = lab.declare(name, node, labels)
    lab.api.set_status(out_of_range.object, objects.pod_status([address]))
    lab.settle()
    return out_of_range


def give_address(pod, address):
    """Make an address work in a pod that has another, as if the main plugin had given it out."""
    pod.ip(f"address add {address}/32 dev eth0")
    pod.node.ip(f"route replace {address}/32 dev cni0")


@pytest.mark.parametrize(("where", "address"), [("n1", UNASSIGNED), ("n2", "10.42.1.200")])
def test_the_gate_stays_on(lab, where, address):
    target, unknown = lab.pod("target", lab.n2), lab.declare("unknown").wire()
    assert reaches(lab.pod("witness", lab.n2), target.addresses[4])
    declare_out_of_range(lab, "stray", getattr(lab, where), address)
    for target_address in target.addresses.values():
        assert blocked(unknown, target_address)


def test_the_claims_of_the_nodes_other_pods_are_still_checked(lab):
    server, trusted = lab.pod("server"), lab.pod("trusted", lab.n2)
    lab.client.ip(f"route replace {lab.n1.pod_cidrs[0]} via {lab.n1.addresses[4]}")
    assert reaches(lab.client, server.addresses[4])
    lab.policy("server", {"app": "server"}, ingress=[{"from": [pods(app="trusted")]}])
    declare_out_of_range(lab, "stray", lab.n2, UNASSIGNED)
    forger = lab.declare("forger", lab.n2, {"app": "trusted"})
    claim = f"addresses={lab.client.addresses[4]} sandbox=s order=1"
    condition = {"type": "nodegate.dev/addresses", "status": "True", "message": claim}
    lab.api.set_status(forger.object, {"conditions": [condition]})
    lab.settle()
    assert reaches(trusted, server.addresses[4])
    assert blocked(lab.client, server.addresses[4])


def test_a_pod_out_of_range_neither_takes_nor_lends_rights_at_another_pods_address(lab):
    server = lab.pod("server")
    good, bad = lab.pod("good", lab.n2), lab.pod("bad", lab.n2)
    lab.policy("server", {"app": "server"}, ingress=[{"from": [pods(app="good")]}])
    lab.policy("quiet", {"app": "quiet"}, ingress=[], egress=[])
    declare_out_of_range(lab, "quiet", lab.n1, good.addresses[4])
    declare_out_of_range(lab, "second-good", lab.n1, bad.addresses[4], {"app": "good"})
    assert reaches(good, server.addresses[4])
    assert blocked(bad, server.addresses[4])


def test_a_local_pod_out_of_range_is_isolated_at_its_address_and_is_no_peer(lab):
    server, open_pod, friend = lab.pod("server"), lab.pod("open"), lab.pod("friend")
    lab.policy("server", {"app": "server"}, ingress=[{"from": [pods(app="stray")]}])
    lab.policy("stray", {"app": "stray"}, ingress=[{"from": [pods(app="friend")], "ports": [{"port": "web"}]}])
    out_of_range = lab.declare("stray", ports=[{"name": "web", "containerPort": 8080}]).wire()
    give_address(out_of_range, UNASSIGNED)
    lab.serve(out_of_range, 8080)
    lab.api.set_status(out_of_range.object, objects.pod_status([UNASSIGNED]))
    lab.settle()
    assert reaches(friend, UNASSIGNED)
    assert blocked(open_pod, UNASSIGNED)
    assert reaches(out_of_range, open_pod.addresses[4], source=UNASSIGNED)
    assert blocked(out_of_range, server.addresses[4], source=UNASSIGNED)


def test_each_agent_names_the_pod_once(lab):
    out_of_range = declare_out_of_range(lab, "stray", lab.n2, UNASSIGNED)
    lab.api.patch(out_of_range.object, {"metadata": {"labels": {"changed": "yes"}}})
    lab.settle()
    for node in lab.nodes:
        assert (
            node.agent.log.count(f"pod {out_of_range.key} shows {UNASSIGNED}, outside the pod CIDRs of its node n2")
            == 1
        )
