"""Another program reloads its firewall with `flush ruleset`, under each kind of guard."""

import contextlib
import json
import random
import signal
import socket
import time

import pytest
from scapy.layers.inet import UDP

from integration.lab import packets
from integration.lab.agents import LabAgent
from integration.lab.cluster import blocked, eventually, reaches
from integration.lab.network import LabNetwork
from integration.lab.programs import GENERATIONS, NFT_1_0, NFT_1_1, needs_owned_tables, needs_twin, our_tables
from integration.lab.sandboxes import LabSandbox
from integration.lab.servers import LabServers
from nodegate.demo.pods import installed
from nodegate.demo.traffic import connect, probe
from nodegate.observe.doctor.facts import Facts
from nodegate.observe.doctor.guard_checks import saved_rulesets
from nodegate_dataplane.nft.guard import host_nft_obstacle
from tests import objects

LAB = {"nodes": 1, "flags": ("--address-pool=lan=192.168.50.200/32",)}
GUARDS = pytest.mark.parametrize(
    "guard", [pytest.param("auto", marks=needs_owned_tables), pytest.param("twin", marks=needs_twin)]
)
RELOAD = "flush ruleset\ntable inet filter {\nchain input { type filter hook input priority 0; }\n}\n"


def reload_firewall(node, times):
    for _ in range(times):
        node.run("nft", "-f", "-", input=RELOAD)
        eventually(lambda: node.attempt("nft", "list chain inet nodegate forward").returncode == 0)


@contextlib.contextmanager
def throughout(**actions):
    """Repeats each action while the block runs. Every result must be true."""
    with contextlib.ExitStack() as stack:
        running = {name: stack.enter_context(packets.Repeating(action, 0.001)) for name, action in actions.items()}
        yield
        counts = {name: len(repeating.results) for name, repeating in running.items()}
        eventually(lambda: all(len(running[name].results) > count for name, count in counts.items()))
    assert {name: set(repeating.results) for name, repeating in running.items()} == {name: {True} for name in actions}


@pytest.fixture
def lone_node():
    network = LabNetwork()
    node = network.add_node()
    node.client, node.servers, node.agent = network.add_client(), LabServers(), LabAgent(node)
    yield node
    node.agent.stop()
    node.servers.close()
    network.close()


def start_with_services(node, count, *flags):
    rule = {"from": [objects.pods(app="good")]}
    items = [objects.pod(f"a/{name}", labels={"app": name}) for name in ("db", "good", "bad", "web")]
    items += [objects.node("n1", node.pod_cidrs), objects.policy("a/db", {"app": "db"}, ingress=[rule])]
    items.append(objects.service("a/web", 80, selector={"app": "web"}))
    for number in range(1, count):
        service = objects.service(f"a/s{number}", 10000 + number, families=["IPv4"])
        items += service, objects.endpoint_slice(service, 4, [("10.42.9.9", "far")])
    path = node.folder / "all.json"
    path.write_text(json.dumps({"kind": "List", "items": items}))
    node.agent.flags = ("--manifests", path, *flags)
    node.agent.start()


@GUARDS
@pytest.mark.parametrize("services", [50, 5000])
def test_a_flush_leaks_nothing_and_resets_nothing(lone_node, guard, services):
    node = lone_node
    start_with_services(node, services, "--flush-guard", guard)
    db, good, bad, web = (LabSandbox(node, f"a/{name}").add() for name in ("db", "good", "bad", "web"))
    node.servers.serve(db, "db", 8080, "udp")
    node.servers.serve(db, "db", 8080)
    node.servers.serve(web, "web", 8080)
    forged = bytes(packets.ip(good.addresses[4], db.addresses[4]) / UDP(sport=5, dport=8080) / b"leak")
    with (
        packets.open_stream(node.client, node.addresses[4], 80) as balanced,
        packets.open_stream(good, db.addresses[6]) as allowed,
        connect(bad, db.addresses[4], 8080, "udp") as denied,
        bad.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw,
        throughout(
            balanced=lambda: packets.echoes(balanced, 30),
            allowed=lambda: packets.echoes(allowed, 30),
            new=lambda: reaches(node.client, node.addresses[6], 80).server == "web",
            denied=lambda: denied.send(b"leak") > 0,
            forged=lambda: raw.sendto(forged, (db.addresses[4], 0)) > 0,
        ),
    ):
        reload_firewall(node, 10 if services == 50 else 3)
    assert reaches(good, db.addresses[4], protocol="udp")
    assert node.servers.heard_with(b"leak") == []


@GUARDS
def test_flushes_that_interrupt_the_repair_reset_nothing(lone_node, guard):
    node = lone_node
    start_with_services(node, 50, "--flush-guard", guard)
    node.servers.serve(LabSandbox(node, "a/web").add(), "web", 8080)
    pauses = random.Random(1)
    with (
        packets.open_stream(node.client, node.addresses[4], 80) as balanced,
        throughout(balanced=lambda: packets.echoes(balanced, 30)),
    ):
        for _ in range(100):
            node.run("nft", "flush ruleset")
            time.sleep(pauses.uniform(0, 0.1))


@GUARDS
def test_a_flush_opens_no_cut_flow_source_range_or_host_port_and_keeps_affinity(lab, guard):
    lab.restart_agents("--flush-guard", guard)
    db, cut, backends = lab.pod("db"), lab.pod("cut"), [lab.pod(f"web-{number}") for number in range(8)]
    from_pool = {"annotations": {"nodegate.dev/address-pool": "lan"}, "families": ["IPv4"]}
    ranges = [f"{lab.client.addresses[4]}/32"]
    lab.service(
        "web", "80/UDP", backends=backends, sessionAffinity="ClientIP", loadBalancerSourceRanges=ranges, **from_pool
    )
    lab.servers.serve(lab.n1, "host", 5353, "udp")
    first = eventually(lambda: probe(lab.client, "192.168.50.200", 80, "udp", 0.5)).server
    with (
        packets.open_stream(cut, db.addresses[4], protocol="udp") as forbidden,
        connect(lab.stranger, "192.168.50.200", 80, "udp") as outside_the_ranges,
        connect(lab.client, "192.168.50.200", 5353, "udp") as to_the_host,
    ):
        lab.policy("db", {"app": "db"}, ingress=[])
        sockets = (forbidden, outside_the_ranges, to_the_host)
        with throughout(
            denied=lambda: all(sock.send(b"leak") for sock in sockets),
            sticky=lambda: reaches(lab.client, "192.168.50.200", 80, "udp").server == first,
        ):
            reload_firewall(lab.n1, 10)
    assert reaches(lab.n1, db.addresses[4], protocol="udp")
    assert lab.servers.heard_with(b"leak") == []


@GUARDS
def test_restarts_keep_affinity_counters_and_verdicts(lab, guard):
    lab.restart_agents("--flush-guard", guard)
    lab.policy("db", {"app": "db"}, ingress=[])
    db, bad, backends = lab.pod("db"), lab.pod("bad"), [lab.pod(f"web-{number}") for number in range(8)]
    lab.service("web", 80, backends=backends, sessionAffinity="ClientIP")
    first = reaches(lab.client, lab.n1.addresses[6], 80).server
    assert blocked(bad, db.addresses[6], protocol="udp")
    counted = lab.n1.agent.status()["drops"]["ingress"]
    lab.restart_agents("--flush-guard", guard)
    assert lab.n1.agent.status()["drops"]["ingress"] == counted > 0

    def reaches_the_same_backend_at_once():
        answer = reaches(lab.client, lab.n1.addresses[6], 80)
        return answer.server == first and answer.resent == 0

    with (
        connect(bad, db.addresses[4], 8080, "udp") as denied,
        throughout(
            denied=lambda: denied.send(b"leak") > 0,
            sticky=reaches_the_same_backend_at_once,
        ),
    ):
        for how in (signal.SIGTERM, signal.SIGKILL) * 2:
            lab.n1.agent.stop(how)
            lab.n1.agent.start()
        lab.restart_agents("--flush-guard", "off")
    assert reaches(lab.n1, db.addresses[4], protocol="udp")
    assert lab.servers.heard_with(b"leak") == []


def test_the_hosts_json_is_valid_while_the_agent_runs_and_after_it_has_stopped(lone_node):
    start_with_services(lone_node, 3)
    LabSandbox(lone_node, "a/db").add()
    for _ in ("running", "stopped"):
        for generation in GENERATIONS:
            listed = json.loads(lone_node.run(generation.nft, "-j", "list ruleset"))["nftables"]
            assert [entry["table"]["name"] for entry in listed if "table" in entry].count("nodegate") == 2
        lone_node.agent.stop()


def test_the_flag_turns_the_guard_off(lone_node):
    start_with_services(lone_node, 3, "--flush-guard", "off")
    lone_node.agent.process.send_signal(signal.SIGSTOP)
    lone_node.run("nft", "flush ruleset")
    assert our_tables(lone_node) == []
    lone_node.agent.process.send_signal(signal.SIGCONT)
    assert lone_node.agent.status()["flushGuard"] == {"kind": "none", "reason": "--flush-guard is off"}


@GUARDS
def test_uninstall_removes_what_a_killed_agent_has_left(lone_node, guard):
    start_with_services(lone_node, 3, "--flush-guard", guard)
    LabSandbox(lone_node, "a/db").add()
    lone_node.agent.stop(signal.SIGKILL)
    assert our_tables(lone_node) == ["table bridge nodegate", "table inet nodegate"]
    lone_node.run(installed("nodegate"), "uninstall", "--run-dir", lone_node.run_dir)
    assert our_tables(lone_node) == []


@pytest.mark.parametrize("path", ["nftables.conf", "sysconfig/nftables.conf", "nftables.d/saved.nft"])
def test_doctor_names_a_saved_ruleset_that_contains_our_tables(lone_node, tmp_path, path):
    def finding():
        flags = ("--run-dir", lone_node.run_dir, "--host-root", tmp_path, "-o", "json")
        findings = json.loads(lone_node.attempt(installed("nodegate"), "doctor", *flags).stdout)
        return next(found for found in findings if found["check"] == "saved ruleset")

    start_with_services(lone_node, 3)
    saved = tmp_path / "etc" / path
    saved.parent.mkdir(parents=True)
    saved.write_text(f"# table inet nodegate {{ is not saved here\n{RELOAD}")
    assert finding()["state"] == "ok"
    saved.write_text(lone_node.run("nft", "list ruleset"))
    assert finding()["state"] == "fault" and f"/etc/{path}" in finding()["message"]


def test_a_twin_is_chosen_only_for_a_host_whose_nft_can_list_it(tmp_path):
    assert "cannot be examined" in host_nft_obstacle(tmp_path)
    (tmp_path / "usr/lib").mkdir(parents=True)
    assert host_nft_obstacle(tmp_path) == ""  # It has no nft.
    assert "older than 1.1" in host_nft_obstacle(NFT_1_0.nft.parents[2])
    assert host_nft_obstacle(NFT_1_1.nft.parents[2]) == ""


@pytest.mark.parametrize("way", ["include", "relative include", "absolute link", "other name"])
def test_doctor_finds_a_saved_ruleset_that_is_loaded_from_elsewhere(tmp_path, way):
    (tmp_path / "etc/firewall").mkdir(parents=True)
    saved = "nftables-rules.conf" if way == "other name" else "firewall/saved.nft"
    (tmp_path / "etc" / saved).write_text("table inet nodegate {\n}\n")
    loaded = tmp_path / "etc/nftables.conf"
    if way == "absolute link":
        loaded.symlink_to(f"/etc/{saved}")
    elif way != "other name":
        pattern = "/etc/firewall/*.nft" if way == "include" else "firewall/saved.nft"
        loaded.write_text(f'include "/etc/nftables.conf"\ninclude "{pattern}"\n')
    finding = saved_rulesets(Facts(host_root=str(tmp_path)))
    assert finding.state == "fault" and f"/etc/{saved}" in finding.message
