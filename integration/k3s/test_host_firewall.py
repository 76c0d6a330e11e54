"""A host firewall that drops by default. On k3s, kube-router's accepts let pods through it, and nodegate's must too."""

import json
import shutil

import pytest

from integration.lab import k3s
from integration.lab.cluster import answerer, blocked, eventually, reaches
from integration.lab.neighbours import foreign_table

API_PORT, OTHER_PORT = 6443, 10250
# As on Oracle Cloud's images: flannel appends its accept, behind the rule that rejects.
CLOSED = """*filter
:INPUT DROP
:FORWARD ACCEPT
:FLANNEL-FWD -
-A INPUT -i lo -j ACCEPT
-A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT
-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT
-A FORWARD -j DROP
-A FORWARD -j FLANNEL-FWD
-A FLANNEL-FWD -s 10.42.0.0/16 -j ACCEPT
COMMIT
"""
KUBE_ROUTER = """*filter
:KUBE-ROUTER-INPUT -
-I INPUT -m comment --comment "KUBE-ROUTER rule" -m mark --mark 0x20000/0x20000 -j ACCEPT
-I INPUT -j KUBE-ROUTER-INPUT
-A KUBE-ROUTER-INPUT -s 10.42.1.0/24 -j MARK --or-mark 0x20000
COMMIT
"""


@pytest.fixture(params=["nft", "legacy"])
def flavour(request, lab):
    """Of iptables on n1, which has just booted with the firewall closed."""
    for node in lab.nodes:
        for port in (API_PORT, OTHER_PORT):
            lab.servers.serve(node, node.name, port)
    lab.n1.run(f"iptables-{request.param}-restore", input=CLOSED)
    yield request.param
    lab.n1.agent.stop()
    lab.n1.run(f"iptables-{request.param}-restore", input="*filter\n:INPUT ACCEPT\n:FORWARD ACCEPT\nCOMMIT\n")


def reboot(lab, flavour, *flags):
    lab.n1.agent.stop()
    lab.n1.run(f"iptables-{flavour}-restore", input=CLOSED)
    shutil.rmtree(lab.n1.run_dir)
    lab.restart_agents(*flags, nodes=[lab.n1])


def host_firewall(lab):
    findings = json.loads(lab.command("doctor", "-o", "json", "--fix", *lab.flags).stdout)
    return [finding["state"] for finding in findings if finding["check"] == "host firewall"]


def test_pods_keep_what_kube_router_let_through_after_k3s_strips_it_and_after_a_reboot(lab, flavour, tmp_path):
    pod, node = lab.pod("client"), lab.n1.addresses[4]
    k3s.start_server(lab, lab.n1)
    lab.n1.run(f"iptables-{flavour}-restore", "--noflush", input=KUBE_ROUTER)
    lab.restart_agents("--lib-dir", tmp_path, nodes=[lab.n1])
    eventually((tmp_path / "kube-router-seen").exists, seconds=60)
    k3s.strip_iptables(lab.n1, flavour)
    assert blocked(pod, node, API_PORT)
    k3s.start_server(lab, lab.n1, "--disable-network-policy")
    eventually(lambda: answerer(pod, node, OTHER_PORT), "n1", 60)
    reboot(lab, flavour, "--lib-dir", tmp_path)
    eventually(lambda: [answerer(pod, node, port) for port in (API_PORT, OTHER_PORT)], ["n1", "n1"], 60)
    assert reaches(pod, lab.n2.addresses[4], API_PORT) and blocked(lab.client, node, API_PORT)
    k3s.strip_iptables(lab.n1, flavour)  # It writes our rules back in iptables' own form.
    assert host_firewall(lab) == ["ok"]
    assert lab.n1.run(f"iptables-{flavour}-save").count("nodegate") == 3

    silent = lab.policy("silent", {"app": "client"}, egress=[])
    assert blocked(pod, node, API_PORT)

    # The steps of docs/k3s.md that keep pods out of the host again.
    lab.api.delete(silent)
    for program in (f"iptables-{flavour}", f"ip6tables-{flavour}"):
        lab.n1.run("sh", "-c", f"{program}-save | grep -v 'nodegate: pod traffic' | {program}-restore")
    (tmp_path / "kube-router-seen").unlink()
    lab.restart_agents("--lib-dir", tmp_path, nodes=[lab.n1])
    eventually(lambda: answerer(pod, node, API_PORT), "n1", 60)
    assert blocked(pod, node, OTHER_PORT)


def test_where_kube_router_was_never_seen_pods_get_only_the_api_server(lab, flavour):
    pod = lab.pod("client")
    assert host_firewall(lab) == ["warning", "warning"]
    assert "nodegate" not in lab.n1.run(f"iptables-{flavour}-save")
    for node in lab.nodes:
        k3s.start_server(lab, node, "--disable-network-policy")
    reboot(lab, flavour)
    for node in lab.nodes:
        eventually(lambda node=node: answerer(pod, node.addresses[4], API_PORT), node.name, 60)
        assert blocked(pod, node.addresses[4], OTHER_PORT)
    assert blocked(lab.client, lab.n1.addresses[4], API_PORT)
    saved = lab.n1.run(f"iptables-{flavour}-save").count("nodegate")
    k3s.strip_iptables(lab.n1, flavour)
    assert host_firewall(lab) == ["warning", "warning"]
    assert lab.n1.run(f"iptables-{flavour}-save").count("nodegate") == saved

    # iptables-save before 1.8.8 leaves the port out of a rule that nft has written.
    widened = lab.n1.run(f"iptables-{flavour}-save").replace(f"-m tcp --dport {API_PORT}", "")
    lab.n1.run(f"iptables-{flavour}-restore", input=widened)
    assert reaches(pod, lab.n1.addresses[4], OTHER_PORT)
    host_firewall(lab)
    assert reaches(pod, lab.n1.addresses[4], API_PORT) and blocked(pod, lab.n1.addresses[4], OTHER_PORT)


def test_a_table_that_kube_router_never_touched_is_left_alone(lab):
    k3s.start_server(lab, lab.n1, "--disable-network-policy")
    with foreign_table(lab.n1, "chain forward { type filter hook forward priority 0; policy drop; }"):
        assert host_firewall(lab) == ["warning"]
        assert "nodegate" not in lab.n1.run("nft", "list table inet theirs")
