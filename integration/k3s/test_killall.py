"""k3s-killall.sh and k3s-uninstall.sh kill the agent and leave its rules. The host must work without it afterwards."""

import json
import shutil
import signal

import pytest
import yaml
from scapy.layers.inet import UDP

from integration.lab import k3s, packets
from integration.lab.agents import LabAgent
from integration.lab.cluster import answerer, blocked, eventually, reaches
from integration.lab.neighbours import chain, foreign_table
from integration.lab.network import LabNetwork
from integration.lab.sandboxes import LabSandbox
from integration.lab.servers import LabServers
from tests import objects

ONLY_A_FAR_NETWORK = ["198.51.100.0/24", "2001:db8::/32"]


@pytest.fixture
def node():
    """A node whose cluster has the pods web, on port 80, and locked, on port 443 and closed to all."""
    network = LabNetwork()
    node = network.add_node()
    node.client, node.servers = network.add_client(), LabServers()
    cluster = [
        objects.node(node.name, node.pod_cidrs, node.addresses.values()),
        *(objects.pod(f"old/{name}", node.name, {"app": name}) for name in ("web", "locked")),
        objects.policy("old/locked", {"app": "locked"}, ingress=[], egress=[]),
        objects.service("old/web", 80, selector={"app": "web"}),
        objects.service("old/locked", 443, selector={"app": "locked"}, loadBalancerSourceRanges=ONLY_A_FAR_NETWORK),
    ]
    (node.folder / "cluster.yaml").write_text(yaml.safe_dump_all(cluster))
    node.agent = LabAgent(node, "--manifests", node.folder / "cluster.yaml")
    yield node
    node.agent.stop()
    node.servers.close()
    network.close()


def serving(node, sandbox):
    node.servers.serve(sandbox, sandbox.key, 8080)
    node.servers.serve(sandbox, sandbox.key, 8080, "udp")
    return sandbox


def start_old_pods(node):
    locked, web = (serving(node, LabSandbox(node, f"old/{name}").add()) for name in ("locked", "web"))
    for version, address in node.addresses.items():
        eventually(lambda address=address: answerer(node.client, address, 80), "old/web")
        assert blocked(web, locked.addresses[version]) and blocked(node.client, address, 443)
    return locked, web


def assert_a_new_cluster_works(node):
    """Its first two pods get the old pods' addresses. Its own NAT rules stand for ServiceLB's host ports."""
    first, second, third = (serving(node, LabSandbox(node, f"new/{name}").wire()) for name in "abc")
    node.servers.serve(node.client, "outside", 8080)
    to_first = f"ip daddr {node.addresses[4]} tcp dport {{ 80, 443 }} dnat ip to {first.addresses[4]}:8080"
    with foreign_table(node, chain("prerouting", -100, to_first, kind="nat")):
        for version in (4, 6):
            for client, server in ((first, second), (second, third), (third, first), (node, third)):
                assert reaches(client, server.addresses[version]).server == server.key
            assert reaches(first, node.client.addresses[version]).server == "outside"
        assert [reaches(node.client, node.addresses[4], port).server for port in (80, 443)] == ["new/a", "new/a"]


@pytest.mark.parametrize("flags", [(), ("--flush-guard=twin",), ("--policy=off",)], ids=str)
def test_a_new_cluster_works_under_the_old_ones_rules(node, flags):
    node.agent.flags += flags
    node.agent.start()
    if "--policy=off" in flags:
        LabSandbox(node, "old/web").add()
        node.agent.status()
    else:
        start_old_pods(node)
    k3s.killall(node)
    assert_a_new_cluster_works(node)
    assert "table inet nodegate" in node.run("nft", "list", "tables")


def test_it_works_on_a_node_that_had_no_pod(node):
    node.agent.start()
    k3s.killall(node)
    assert_a_new_cluster_works(node)


def test_the_ports_of_services_return_to_the_host_with_no_new_cluster(node):
    node.agent.start()
    start_old_pods(node)
    k3s.killall(node)
    node.servers.serve(node, "host", 80)
    for address in node.addresses.values():
        assert reaches(node.client, address, 80).server == reaches(node, address, 80).server == "host"


def test_nothing_lapses_while_the_pod_bridge_is_the_same(node):
    node.agent.start()
    locked, web = start_old_pods(node)
    node.agent.stop(signal.SIGKILL)
    node.ip("link add docker0 type bridge", "link set docker0 up")
    stranger = serving(node, LabSandbox(node, "old/unknown").wire())
    packets.send(stranger, packets.ip(locked.addresses[4], web.addresses[4]) / UDP(dport=8080) / b"forged")
    for version, address in node.addresses.items():
        assert reaches(node.client, address, 80).server == "old/web" and blocked(node.client, address, 443)
        assert blocked(web, locked.addresses[version]) and blocked(stranger, web.addresses[version])
    assert not node.servers.heard_with(b"forged")


@pytest.mark.parametrize("had_pods", [True, False])
def test_an_agent_that_returns_enforces_again(node, had_pods):
    node.agent.start()
    if had_pods:
        start_old_pods(node)
    k3s.killall(node)
    assert reaches(node, serving(node, LabSandbox(node, "new/pod").wire()).addresses[4])
    k3s.killall(node)
    node.agent.start()
    assert blocked(node.client, node.addresses[4], 443)
    start_old_pods(node)


def test_a_running_agent_follows_a_new_pod_bridge(node):
    node.agent.start()
    for pod in start_old_pods(node):
        pod.delete()
    node.ip("link delete cni0")
    _locked, web = start_old_pods(node)
    assert blocked(LabSandbox(node, "old/unknown").wire(), web.addresses[4])


def test_one_command_that_outlasts_k3s_removes_the_rest(node, tmp_path):
    data, lib = tmp_path / "rancher", tmp_path / "lib"
    for folder in (data / "net.d", data / "cni"):
        folder.mkdir(parents=True)
    (data / "cni/flannel").touch()
    network = {"name": "cbr0", "cniVersion": "1.0.0", "plugins": [{"type": "flannel"}]}
    (data / "net.d/10-flannel.conflist").write_text(json.dumps(network))
    node.agent.flags += ("--cni-conf-dir", data / "net.d", "--cni-bin-dir", data / "cni", "--lib-dir", lib)
    node.agent.start()
    start_old_pods(node)
    eventually((lib / "nodegate-unchain").exists)
    k3s.killall(node)
    shutil.rmtree(data)
    assert "is removed" in node.run(lib / "nodegate-unchain")
    assert "nodegate" not in node.run("nft", "list", "ruleset")
    assert [*lib.iterdir(), *node.run_dir.iterdir()] == []
