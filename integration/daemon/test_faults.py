"""Faults of the agent, its run directory and the kernel's state. KILLS makes a longer run."""

import json
import os
import random
import signal
import time

import pytest

from integration.lab import packets
from integration.lab.churn import Churn, verdicts_hold
from integration.lab.cluster import blocked, eventually, reaches
from integration.lab.sandboxes import ErrorCode
from nodegate.demo.traffic import connect
from tests.objects import pods


def test_kills_under_churn_change_no_verdict_and_leave_the_right_rules(lab):
    rng, agent = random.Random(2), lab.n1.agent
    with verdicts_hold(lab), packets.Repeating(Churn(lab).step, 0.05) as churn:
        for number in range(int(os.environ.get("KILLS", "10"))):
            if number % 3:
                agent.wait_ready()
            time.sleep(rng.random() * 0.7)
            agent.stop(signal.SIGKILL)
            agent.launch()
        agent.wait_ready()
    assert set(churn.results) == {None}
    lab.settle()
    eventually(lambda: not any(pod["heldFor"] for pod in agent.status()["pods"]))
    lab.settle()
    survived = packets.rules(lab.n1)
    agent.stop()
    lab.n1.run("nft", "delete table inet nodegate; delete table bridge nodegate")
    agent.start()
    assert packets.rules(lab.n1) == survived


@pytest.mark.parametrize(
    "damage",
    [
        "flush ruleset",
        "delete table bridge nodegate",
        "flush map inet nodegate ingress_requests4",
        "flush chain inet nodegate random_of_1_all_node4",
        "insert rule inet nodegate forward_ingress accept",
        "add table inet nodegate { flags dormant; }",
    ],
)
def test_without_a_guard_damage_is_repaired_and_flows_opened_meanwhile_are_cut(lab, damage):
    lab.restart_agents("--flush-guard", "off", nodes=[lab.n1])
    lab.policy("db", {"app": "db"}, ingress=[])
    db, bad = lab.pod("db"), lab.pod("bad")
    lab.service("web", 80, backends=[bad])
    before, repairs = packets.rules(lab.n1), lab.n1.agent.metric("repairs_total")
    lab.n1.agent.process.send_signal(signal.SIGSTOP)
    lab.n1.run("nft", damage)
    with connect(bad, db.addresses[4], 8080, "udp") as sneaked:
        packets.echoes(sneaked, 0.3)
        lab.n1.agent.process.send_signal(signal.SIGCONT)
        eventually(lambda: lab.n1.agent.metric("repairs_total"), repairs + 1)
        assert packets.rules(lab.n1) == before
        heard = len(lab.servers.heard)
        sneaked.send(b"late")
        time.sleep(0.2)
        assert b"late" not in [datagram.payload for datagram in lab.servers.heard[heard:]]
    if damage == "flush ruleset":
        lab.n1.masquerade()


def test_other_programs_tables_are_neither_touched_nor_a_cause_of_work(lab):
    repairs = lab.n1.agent.metric("repairs_total")
    with packets.Repeating(Churn(lab).step) as churn:
        for number in range(30):
            lab.n1.run("nft", f"add table inet theirs; add chain inet theirs c{number}")
        eventually(lambda: len(churn.results) > 2)
    assert lab.n1.run("nft", "list table inet theirs").count("chain") == 30
    assert lab.n1.agent.metric("repairs_total") == repairs


def test_bridge_netfilter_is_turned_on_again(lab):
    lab.policy("db", {"app": "db"}, ingress=[])
    db, bad = lab.pod("db"), lab.pod("bad")
    lab.n1.sysctl("bridge/bridge-nf-call-iptables=0", "bridge/bridge-nf-call-ip6tables=0")
    assert all(blocked(bad, address) for address in db.addresses.values())
    lab.n1.ip("link set cni0 type bridge nf_call_iptables 0 nf_call_ip6tables 0")
    eventually(lambda: all(blocked(bad, address) for address in db.addresses.values()))


@pytest.mark.parametrize("same_folder", [True, False])
def test_a_second_agent_is_refused(lab, same_folder):
    folder = lab.n1.run_dir if same_folder else lab.n1.folder / "second"
    done = lab.command("agent", "--node-name", "n1", "--run-dir", folder, *lab.flags)
    assert done.returncode == 2 and "another agent" in done.stderr and "Traceback" not in done.stderr
    assert lab.n1.agent.status()["ready"]


def test_a_damaged_or_cleared_run_directory_changes_no_verdict(lab):
    with verdicts_hold(lab) as (db, good, _):
        lab.settle()
        lab.n1.agent.stop()
        damaged_contents = (b"", b"\xff{", b'{"format": 1, "value": 5}')
        for number, path in enumerate((lab.n1.run_dir / "state").iterdir()):
            path.write_bytes(damaged_contents[number % len(damaged_contents)])
        lab.n1.agent.start()
        assert "is damaged" in lab.n1.agent.log
        lab.n1.run_dir.rename(lab.n1.folder / "cleared")
        assert reaches(lab.pod("later", labels={"app": "good"}), db.addresses[4]) and reaches(good, db.addresses[4])
        lab.restart_agents(nodes=[lab.n1])


def test_a_full_run_directory_refuses_add_until_there_is_room(lab):
    state = lab.n1.run_dir / "state"
    lab.n1.run("mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", state)
    try:
        lab.n1.attempt("dd", "if=/dev/zero", f"of={state}/filler", "bs=4k")
        pod = lab.declare("pod").wire()
        answer = json.loads(pod.call_nodegate("ADD").stdout)
        assert answer["code"] == ErrorCode.TRY_AGAIN_LATER and "No space" in answer["msg"]
        (state / "filler").unlink()
        assert pod.call_nodegate("ADD").returncode == 0
    finally:
        lab.n1.run("umount", "-l", state)


def test_an_add_outranks_one_that_was_made_before_the_clock_jumped_back(lab):
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(app="good")]}])
    db, old = lab.pod("db", lab.n2), lab.declare("old")
    message = f"addresses=10.42.1.200,fd42:0:0:1::c8 sandbox=s order={(time.time_ns() + 10**17) // 1000}"
    lab.api.set_status(
        old.object, {"conditions": [{"type": "nodegate.dev/addresses", "status": "True", "message": message}]}
    )
    lab.sandboxes.remove(old)
    lab.settle()
    assert reaches(lab.pod("good", addresses=("10.42.1.200", "fd42:0:0:1::c8")), db.addresses[4])
