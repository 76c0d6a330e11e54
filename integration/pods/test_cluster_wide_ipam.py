"""A network that ignores the nodes' pod CIDRs, and on which an address can move from node to node."""

import signal

import pytest

from integration.lab.cluster import blocked, eventually, reaches
from nodegate.demo.traffic import connect
from tests import objects
from tests.objects import pods

LAB = {"nodes": 3, "start": False}
JOB = {"role": "job"}


@pytest.fixture(scope="module", autouse=True)
def declare_the_next_nodes_ranges(shared_lab):
    """Each Node declares the ranges from which another really gives out addresses."""
    nodes = shared_lab.nodes
    for node, following in zip(nodes, nodes[1:] + nodes[:1], strict=True):
        shared_lab.api.delete(node.object)
        shared_lab.api.create(objects.node(node.name, following.pod_cidrs, node.addresses.values()))
    shared_lab.restart_agents()


def test_with_no_policy_a_first_packet_passes_the_gate_of_the_node_that_declares_its_range(lab):
    first, second, _ = lab.nodes
    server = lab.pod("server", first)
    lab.settle()
    answer = reaches(lab.pod("client", second, status=False), server.addresses[4])
    assert (answer.server, answer.resent) == ("server", 0)


def test_first_packets_get_the_right_verdict(lab):
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(**JOB)]}])
    db = lab.pod("db", lab.nodes[0])
    lab.settle()
    for node in lab.nodes:
        job = lab.pod(f"job-{node.name}", node, JOB, status=False)
        other = lab.pod(f"other-{node.name}", node, status=False)
        for address in db.addresses.values():
            answer = reaches(job, address)
            assert (answer.server, answer.resent) == ("db", 0)
            assert blocked(other, address)


def test_an_address_that_moves_to_another_node_has_no_rights_on_a_node_whose_agent_is_down(lab):
    server_node, old_node, new_node = lab.nodes
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(**JOB)]}])
    db, open_pod = lab.pod("db", server_node), lab.pod("open", server_node)
    lab.settle()
    old = lab.pod("old", old_node, JOB)
    lab.pod("neighbour", new_node, JOB)
    assert reaches(old, db.addresses[4])
    server_node.agent.stop(signal.SIGKILL)
    lab.remove(old)
    lab.settle()

    address = old.addresses[4]
    new = lab.declare("new", new_node).wire()
    new.ip(f"address add {address}/32 dev eth0")
    new.result["ips"] = [new.result["ips"][0] | {"address": f"{address}/32"}]
    new_node.ip(f"route add {address}/32 dev cni0")
    server_node.ip(f"route add {address}/32 via {new_node.networks[4]} dev flannel.1 onlink")
    assert new.call_nodegate("ADD").returncode == 0
    with connect(new, db.addresses[4], 8080, "udp", source=address) as sock:
        sock.send(b"leak")
    assert blocked(new, db.addresses[4], source=address)

    server_node.agent.start()
    eventually(lambda: reaches(new, open_pod.addresses[4], source=address).client, address)
    assert blocked(new, db.addresses[4], source=address)
    assert not lab.servers.heard_with(b"leak")
