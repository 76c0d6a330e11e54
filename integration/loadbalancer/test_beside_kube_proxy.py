"""The traffic tests again, with real kube-proxy on both nodes; and policy on the paths that kube-proxy makes."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from integration.lab.cluster import TEST_PEER_WAIT, Lab, answerer, blocked, eventually, reaches
from integration.loadbalancer.test_lb_traffic import *  # noqa: F403
from nodegate.demo.isolation import plugin_folder
from nodegate.demo.traffic import connect
from tests.objects import block, pods

del test_backends_get_even_shares  # noqa: F821


@pytest.fixture(scope="module", params=["iptables", "nftables"])
def shared_lab(request):
    lab = Lab(peer_wait=TEST_PEER_WAIT)
    for node in lab.nodes:
        lab.start_kube_proxy(node, request.param, "--iptables-min-sync-period=50ms", "--nodeport-addresses=primary")
    for node in lab.nodes:
        eventually(lambda node=node: "10.43.0.1" in node.run("nft", "list", "ruleset"), seconds=90)
    yield lab
    lab.close()


def test_policy_sees_through_cluster_ips_node_ports_and_host_ports(lab):
    db, good, bad = lab.pod("db"), lab.pod("good"), lab.pod("bad")
    service = lab.service("db", 80, backends=[db], type="NodePort", externalTrafficPolicy="Local")
    mapping = {"portMappings": [{"hostPort": 8099, "containerPort": 8080, "protocol": "tcp"}]}
    portmap = {"type": "portmap", "runtimeConfig": mapping}
    assert db.call(plugin_folder() / "portmap", "ADD", portmap).returncode == 0
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(app="good"), block(f"{lab.client.addresses[4]}/32")]}])
    node_port = service["spec"]["ports"][0]["nodePort"]
    for address, port, allowed, denied in (
        *((cluster_ip, 80, good, bad) for cluster_ip in service["spec"]["clusterIPs"]),
        (lab.n1.addresses[4], node_port, lab.client, lab.stranger),
        (lab.n1.addresses[4], 8099, lab.client, lab.stranger),
    ):
        eventually(partial(answerer, allowed, address, port), "db")
        assert blocked(denied, address, port)
    db.call(plugin_folder() / "portmap", "DEL", portmap)


def test_two_dns_queries_at_once_from_one_socket_are_both_answered(lab):
    client = lab.pod("client")
    address = lab.service("dns", "53/UDP", backends=[lab.pod("dns", lab.n2)], type="ClusterIP")["spec"]["clusterIP"]
    lab.policy(
        "dns", {"app": "client"}, egress=[{"to": [pods(app="dns")], "ports": [{"port": 8080, "protocol": "UDP"}]}]
    )
    eventually(lambda: answerer(client, address, 53, "udp"), "dns")
    assert reaches(client, address, 53, "udp")
    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            with connect(client, address, 53, "udp", 10) as sock:
                list(pool.map(sock.send, (b"A", b"AAAA")))
                assert {sock.recv(99).split(b"\n", 1)[-1] for _ in range(2)} == {b"A", b"AAAA"}
