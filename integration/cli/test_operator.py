"""What an operator sees: drops, audit mode, status, metrics, doctor."""

import contextlib
import json
import re
import subprocess
import threading

import pytest
from scapy.layers.inet import TCP, UDP

from integration.lab import k3s, packets
from integration.lab.apiserver import ROOT
from integration.lab.cluster import answerer, blocked, eventually, reaches
from nodegate.demo.pods import installed
from nodegate.demo.traffic import connect
from tests import objects


@contextlib.contextmanager
def drops(lab, *flags):
    command = (installed("nodegate"), "drops", "--run-dir", lab.n1.run_dir, "-o", "json", *flags)
    with lab.n1.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        seen = []
        process.stderr.readline()  # It says that it is listening.

        def read():
            for line in process.stdout:
                seen.append(json.loads(line))

        reader = threading.Thread(target=read)
        reader.start()
        try:
            yield seen
        finally:
            process.kill()
            reader.join()


def test_each_kind_of_drop_is_named(lab):
    db, quiet, plain, unknown = lab.pod("db"), lab.pod("quiet"), lab.pod("plain"), lab.declare("unknown").wire()
    lab.policy("closed", {"app": "db"}, ingress=[])
    lab.policy("silent", {"app": "quiet"}, egress=[])
    lab.service("web", 80, backends=[plain], loadBalancerSourceRanges=["198.51.100.0/24"])
    header = packets.ip(plain.addresses[4], db.addresses[4])

    def first(cause, provoke):
        def attempt():
            provoke()
            return next((drop for drop in seen if drop["cause"] == cause), None)

        return eventually(attempt)

    with drops(lab) as seen, drops(lab, "-n", lab.namespace, "--pod", "quiet") as filtered:
        found = first("ingress", lambda: blocked(plain, db.addresses[6], 5432))
        assert (found["from"]["pod"], found["to"]["pod"], found["port"]) == (plain.key, db.key, 5432)
        assert found["policies"] == [lab.key("closed")]
        assert first("egress", lambda: blocked(quiet, plain.addresses[4], 53, "udp"))["policies"] == [lab.key("silent")]
        assert lab.key("web") in first("source_range", lambda: blocked(lab.client, lab.n1.addresses[4], 80))["detail"]
        assert first("unknown", lambda: blocked(plain, unknown.addresses[4]))["to"]["address"] == unknown.addresses[4]
        first("forged", lambda: packets.send(plain, packets.ip(quiet.addresses[4], db.addresses[4]) / UDP()))
        first("untracked", lambda: packets.send(plain, header / TCP(flags="SF")))
        first("not_addressed", lambda: packets.send(plain, packets.ip(plain.addresses[4], "224.0.0.1") / UDP()))
        assert eventually(lambda: filtered) and {drop["from"]["pod"] for drop in filtered} == {quiet.key}


def test_a_flood_is_counted_whole_and_reported_in_part(lab):
    db, bad = lab.pod("db"), lab.pod("bad")
    lab.policy("closed", {"app": "db"}, ingress=[])
    before = lab.n1.agent.metric('drops_total{cause="ingress"}')
    with drops(lab) as seen, connect(bad, db.addresses[4], 8080, "udp") as connection:
        assert reaches(db, bad.addresses[4])
        for _ in range(20000):
            connection.send(b".")
        eventually(lambda: lab.n1.agent.metric('drops_total{cause="ingress"}'), before + 20000)
        assert 0 < len(eventually(lambda: seen)) < 2000 and not lab.servers.heard


def test_audit_mode_reports_and_lets_through_until_it_is_turned_off(lab):
    db, bad = lab.pod("db", annotations={"nodegate.dev/audit": "true"}), lab.pod("bad")
    lab.policy("closed", {"app": "db"}, ingress=[])
    assert blocked(bad, db.addresses[4])

    def set_audit(value):
        lab.api.patch(objects.namespace(lab.namespace), {"metadata": {"labels": {"nodegate.dev/audit": value}}})
        lab.settle()

    set_audit("true")
    with drops(lab) as seen, packets.open_stream(bad, db.addresses[4]) as connection:
        eventually(lambda: any(drop["audit"] and drop["to"]["pod"] == db.key for drop in seen))
        assert "(audit)" in lab.command("status").stdout and lab.n1.agent.metric("audited_pods") == 2
        explained = lab.command("explain", *lab.flags, bad.addresses[4], db.key, "8080")
        assert explained.returncode == 1 and "audit mode" in explained.stdout
        set_audit(None)
        assert not packets.echoes(connection, 0.3)


def test_status_counts_connections_and_says_why_a_service_waits(lab):
    lab.service("a-serving", 80, backends=[lab.pod("web")])
    lab.service("b-empty", 81)
    lab.service("c-far", 82, backends=[lab.pod("far", lab.n2)], externalTrafficPolicy="Local")
    for address in (*lab.n1.addresses.values(), lab.n1.addresses[4]):
        assert reaches(lab.client, address, 80)
    serving, empty, far = json.loads(lab.command("status", "-o", "json").stdout)["services"]
    assert (serving["connections"], serving["backends"], serving["waiting"]) == (3, 1, None)
    assert "no ready endpoint" in empty["waiting"] and "no endpoint is on this node" in far["waiting"]
    assert lab.n1.agent.metric(f'service_connections_total{{service="{lab.key("a-serving")}"}}') == 3
    assert json.loads(lab.command("matrix", *lab.flags, "-o", "json").stdout)


def test_the_dashboard_and_alerts_use_exported_names(lab):
    exported = set(re.findall(r"^nodegate_\w+", lab.n1.agent.get("/metrics")[1], re.MULTILINE))
    exported |= set(re.findall(r"# TYPE (nodegate_\w+)", lab.n1.agent.get("/metrics")[1]))
    used = {
        name
        for path in (ROOT / "deploy/monitoring").iterdir()
        for name in re.findall(r"nodegate_\w+", path.read_text())
    }
    assert len(used) > 10 and used <= exported


def doctor(lab, *flags):
    done = lab.command("doctor", "-o", "json", *flags)
    assert "Traceback" not in done.stderr, done.stderr
    return {finding["check"]: finding for finding in json.loads(done.stdout)}


def test_doctor_finds_each_fault_and_none_on_a_sound_node(lab):
    assert {finding["state"] for finding in doctor(lab, *lab.flags).values()} == {"ok"}
    lab.n1.sysctl("ipv4/ip_forward=0")
    lab.n2.agent.stop()
    found = doctor(lab, *lab.flags, "--cni-conf-dir", lab.n1.folder)
    lab.n1.sysctl("ipv4/ip_forward=1")
    assert {name for name, finding in found.items() if finding["state"] != "ok" and finding["fix"]} == {
        "forwarding",
        "plugin",
        "peers",
    }
    assert "list pods" in doctor(lab, "--kubeconfig", lab.api.kubeconfig("nobody"))["RBAC"]["message"]


LEFTOVERS = """*filter
:FORWARD DROP
:KUBE-ROUTER-FORWARD -
:KUBE-POD-FW-ABC -
:KUBE-NWPLCY-DEFAULT -
:THEIRS -
-A FORWARD -m comment --comment "kube-router netpol" -j KUBE-ROUTER-FORWARD
-A FORWARD -m comment --comment "KUBE-ROUTER rule to explicitly ACCEPT traffic that comply" -m mark --mark 8 -j ACCEPT
-A FORWARD -j THEIRS
-A KUBE-ROUTER-FORWARD -d 10.42.1.0/24 -j KUBE-POD-FW-ABC
-A KUBE-POD-FW-ABC -m set --match-set KUBE-SRC-ABC src -j KUBE-NWPLCY-DEFAULT
-A KUBE-POD-FW-ABC -j DROP
COMMIT
"""


@pytest.mark.parametrize(("flavour", "by_hand"), [("nft", False), ("legacy", False), ("legacy", True)])
def test_kube_routers_leftovers_go_once_it_is_off_and_a_closed_firewall_still_passes_pods(lab, flavour, by_hand):
    lab.service("web", 80, backends=[lab.pod("web")])
    for name in ("KUBE-SRC-ABC", "theirs"):
        lab.n1.run("ipset", "-exist", "create", name, "hash:ip")
    if not by_hand:
        k3s.start_server(lab, lab.n2)
    lab.n1.run(f"iptables-{flavour}-restore", input=LEFTOVERS)
    try:
        assert blocked(lab.client, lab.n1.addresses[4], 80)
        if by_hand:
            found = doctor(lab)
            assert found["kube-router leftovers"]["state"] == "fault"
            assert "drop policy of chain FORWARD" in found["host firewall"]["message"]
            assert doctor(lab, "--fix", *lab.flags)["kube-router leftovers"]["state"] == "fixed"
        else:
            lab.restart_agents(nodes=[lab.n1])
            eventually(lambda: "KubeRouter" in lab.reasons(lab.n1.object), seconds=60)
            assert doctor(lab, "--fix", *lab.flags)["kube-router"]["state"] == "warning"
            assert "KUBE-POD-FW" in lab.n1.run(f"iptables-{flavour}-save")
            k3s.start_server(lab, lab.n2, "--disable-network-policy")
        eventually(lambda: answerer(lab.client, lab.n1.addresses[4], 80), "web", 60)
        eventually(lambda: "KUBE-" not in lab.n1.run(f"iptables-{flavour}-save"))
        assert "-j THEIRS" in lab.n1.run(f"iptables-{flavour}-save")
        eventually(lambda: lab.n1.run("ipset", "list", "-n").split(), ["theirs"])
    finally:
        lab.n1.run(f"iptables-{flavour}-restore", input="*filter\n:FORWARD ACCEPT\nCOMMIT\n")


def test_a_drop_policy_with_flannels_accept_rules_works(lab):
    lab.service("web", 80, backends=[lab.pod("web", lab.n2)])
    rules = "-A FORWARD -j FLANNEL-FWD\n" + "".join(f"-A FLANNEL-FWD -{end} 10.42.0.0/16 -j ACCEPT\n" for end in "sd")
    lab.n1.run("iptables-nft-restore", input=f"*filter\n:FORWARD DROP\n:FLANNEL-FWD -\n{rules}COMMIT\n")
    assert reaches(lab.client, lab.n1.addresses[4], 80) and doctor(lab)["host firewall"]["state"] == "ok"
    lab.n1.run("iptables-nft-restore", input="*filter\n:FORWARD ACCEPT\nCOMMIT\n")
