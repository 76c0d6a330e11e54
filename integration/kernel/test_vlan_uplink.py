"""Nodes whose uplink is a VLAN."""

from integration.lab.cluster import answerer, eventually
from integration.lab.kernel import needs_vlans
from integration.lab.network import VlanNetwork
from integration.lab.virtual_ips import holder, holders, link_down, served
from integration.loadbalancer.test_lb_traffic import test_cluster_policy_answers_on_every_node_and_masquerades  # noqa: F401

pytestmark = needs_vlans
LAB = {"network": VlanNetwork, "flags": ("--address-pool=lan=192.168.50.200/32,fd50::200/128",)}


def test_a_virtual_ip_is_answered_on_the_vlan_moves_and_outlasts_the_agents(lab):
    _, addresses = served(lab, backends=[lab.pod("web")])

    def assert_served():
        for address in addresses:
            eventually(lambda address=address: answerer(lab.client, address, 80), "web")

    assert len(addresses) == 2
    assert_served()
    with link_down(lab, lab.n2):
        for address in addresses:
            eventually(lambda address=address: holders(lab, address), [lab.n1])
        assert_served()
    for address in addresses:
        holder(lab, address)
    for node in lab.nodes:
        node.agent.stop()
    lab.client.ip("neighbour flush all")
    assert_served()
