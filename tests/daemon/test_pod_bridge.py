"""Which bridge the rules lapse with."""

import types

import pytest

from nodegate.daemon.pod_bridge import PodBridgeFollower
from nodegate.model.objects import Attachment
from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan
from nodegate.rules.lapse import PodBridge
from nodegate_dataplane.netlink.links import Address, Link
from tests import objects, planning


def chosen(bridges, pods_on=()):
    """`bridges` has each one's address by its name. `pods_on` has each pod's bridge, or "" for a routed pod."""
    plan = NodePlan(Settings("n1"))
    planning.apply(plan, objects.node("n1", ["10.42.1.0/24"], ["192.0.2.1"]))
    for number, bridge in enumerate(pods_on, start=2):
        body = objects.pod(f"a/pod{number}", "n1")
        planning.apply(plan, body)
        wiring = {"addresses": (f"10.42.1.{number}",), "host_interface": f"veth{number}", "bridge": bridge}
        plan.directory.attach(
            Attachment(sandbox="s", interface="eth0", network="n", pod=planning.read(body), order=1, **wiring)
        )
    links = {number: Link(number, name, "bridge", "", 0, True, True, True) for number, name in enumerate(bridges, 7)}
    host = types.SimpleNamespace(
        links=links,
        addresses={number: Address(number, bridges[link.name], 24, False) for number, link in links.items()},
        named=lambda name: name in bridges,
    )
    PodBridgeFollower(plan, host, writer=None).plan()
    return plan.pod_bridge


def test_it_is_the_bridge_that_has_every_pod():
    bridges = {"cbr0": "10.42.1.1", "docker0": "172.17.0.1"}
    assert chosen(bridges) == chosen(bridges, ["cbr0"]) == PodBridge("cbr0", 7, ("10.42.1.1",))


def test_a_node_with_no_pod_awaits_flannels_bridge():
    assert chosen({"docker0": "172.17.0.1"}) == PodBridge("cni0")


@pytest.mark.parametrize(
    ("bridges", "pods_on"),
    [
        ({}, [""]),
        ({"cni0": "10.42.1.1"}, ["cni0", ""]),
        ({"cni0": "10.42.1.1", "second": "172.17.0.1"}, ["cni0", "second"]),
        ({"cni0": "10.88.0.1"}, []),  # Another container runtime's.
        ({'a"b': "10.42.1.1"}, []),
    ],
)
def test_otherwise_nothing_lapses(bridges, pods_on):
    assert chosen(bridges, pods_on) is None
