"""Real kube-proxy in IPVS mode. IPVS takes a packet from the input hook, and sends it on through output."""

from functools import partial

import pytest

from integration.lab import packets
from integration.lab.cluster import TEST_PEER_WAIT, Lab, answerer, eventually, reaches
from integration.lab.kernel import needs_ipvs
from integration.lab.virtual_ips import from_pool, holder, served
from integration.loadbalancer.test_beside_kube_proxy import (  # noqa: F401
    test_policy_sees_through_cluster_ips_node_ports_and_host_ports,
    test_two_dns_queries_at_once_from_one_socket_are_both_answered,
)
from integration.loadbalancer.test_lb_traffic import test_cluster_policy_answers_on_every_node_and_masquerades  # noqa: F401
from nodegate.demo.traffic import Failure
from tests.objects import pods

pytestmark = needs_ipvs


@pytest.fixture(scope="module")
def shared_lab():
    lab = Lab(peer_wait=TEST_PEER_WAIT, flags=("--ip-mode=Proxy", "--address-pool=lan=192.168.50.200/32"))
    for node in lab.nodes:
        lab.start_kube_proxy(node, "ipvs", "--ipvs-min-sync-period=1s")
    for node in lab.nodes:
        eventually(lambda node=node: "10.43.0.1" in ipvs_addresses(node), seconds=90)
    yield lab
    lab.close()


def ipvs_addresses(node):
    words = node.attempt("ip", "-brief", "address", "show", "kube-ipvs0").stdout.split()
    return {word.partition("/")[0] for word in words[2:]}


def is_admitted_by_kube_proxy(node, address):
    """A new ClusterIP answers before it is in this ipset, and may be rejected for a moment in between."""
    name = "KUBE-6-CLUSTER-IP" if ":" in address else "KUBE-CLUSTER-IP"
    return f"{address},tcp:80" in node.run("ipset", "list", name)


def test_both_ends_policies_apply_to_the_backend_of_a_cluster_ip(lab):
    client, near, far = lab.pod("client"), lab.pod("near"), lab.pod("far", lab.n2)
    services = {pod: lab.service(pod.name, 80, backends=[pod], type="ClusterIP") for pod in (near, far)}
    for backend, service in services.items():
        addresses = service["spec"]["clusterIPs"]
        only_the_backend = [{"to": [pods(app=backend.name)], "ports": [{"port": 8080}]}]
        lab.policy("out", {"app": "client"}, egress=only_the_backend, ingress=[])
        lab.policy("in", {"app": backend.name}, ingress=[{"from": [pods(app="client")]}], egress=[])
        for address in addresses:
            eventually(partial(is_admitted_by_kube_proxy, lab.n1, address))
            eventually(partial(answerer, client, address, 80), backend.name)
        with packets.open_stream(client, addresses[0], 80) as stream:
            assert packets.echoes(stream)
            lab.policy("out", {"app": "client"}, egress=[{"ports": [{"port": 80}]}])
            assert not packets.echoes(stream, 0.3)
        assert [answerer(client, address, 80) for address in addresses] == [Failure.SILENT] * 2
        lab.policy("out", {"app": "client"}, egress=only_the_backend)
        lab.policy("in", {"app": backend.name}, ingress=[])
        assert [answerer(client, address, 80) for address in addresses] == [Failure.SILENT] * 2
        assert reaches(backend.node, addresses[0], 80).server == backend.name


def test_kube_proxy_takes_neither_a_virtual_ip_nor_a_nodes_address(lab):
    web = lab.pod("web")
    on_nodes = lab.service("on-nodes", 81, backends=[web])
    eventually(lambda: lab.published(on_nodes))
    _, (address,) = served(lab, backends=[web], families=["IPv4"], **from_pool("lan"))
    # Once kube-proxy has a later Service, it has seen the status of these two.
    later = lab.service("later", 82, backends=[web], type="ClusterIP")["spec"]["clusterIP"]
    for node in lab.nodes:
        eventually(lambda node=node: later in ipvs_addresses(node))
        assert not ipvs_addresses(node) & {address, lab.n1.addresses[4], lab.n2.addresses[4]}
    holder(lab, address)
    eventually(lambda: answerer(lab.client, address, 80), "web")
