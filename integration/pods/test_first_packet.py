"""The promise: a pod's first packet gets the right verdict on every node, with its status withheld."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from integration.lab.cluster import blocked, eventually, reaches
from nodegate.demo.traffic import connect
from tests.objects import pods

PEER_PORT = 9781
JOB = {"role": "job"}


def send_denied(pod, target):
    for address in target.addresses.values():
        with connect(pod, address, 8080, "udp") as sock:
            sock.send(b"leak")


def leaks(lab, witness, target):
    """What the target has heard, once a later packet has come through."""
    assert all(reaches(witness, address, protocol="udp") for address in target.addresses.values())
    return lab.servers.heard_with(b"leak")


def run_jobs(lab, count, at_once, job):
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(job, range(count)))


def test_200_pods_under_deny_egress_leak_nothing(lab):
    target = lab.pod("target", lab.n2)
    lab.policy("quiet", JOB, egress=[])

    def job(number):
        pod = lab.declare(f"job-{number}", labels=JOB, last_host=12).add()
        send_denied(pod, target)
        lab.remove(pod)

    run_jobs(lab, 200, 10, job)
    assert leaks(lab, lab.pod("witness"), target) == []


def test_without_the_plugin_and_the_gate_the_same_pod_leaks(lab):
    target, witness = lab.pod("target", lab.n2), lab.pod("witness")
    lab.policy("quiet", JOB, egress=[])
    send_denied(lab.declare("gated", labels=JOB).wire(), target)
    assert leaks(lab, witness, target) == []
    lab.n1.agent.stop()
    lab.n1.run("nft", "flush chain inet nodegate check_known_pods")
    send_denied(lab.declare("ungated", labels=JOB).wire(), target)
    assert eventually(lambda: leaks(lab, witness, target))


@pytest.mark.parametrize(("where", "at_once", "pool"), [("n1", 4, 250), ("n2", 1, 4), ("n2", 10, 13)])
def test_200_jobs_connect_on_their_first_syn_and_their_successors_inherit_nothing(lab, where, at_once, pool):
    db = lab.pod("db", getattr(lab, where))
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(**JOB)]}])

    def job(number):
        pod = lab.declare(f"job-{number}", labels=JOB, last_host=pool).add()
        answers = [reaches(pod, address) for address in db.addresses.values()]
        lab.remove(pod)
        if number % 2 and where == "n2":
            other = lab.declare(f"other-{number}", last_host=pool).add()
            send_denied(other, db)
            lab.remove(other)
        assert all(answers)
        return any(answer.resent for answer in answers)

    eventually(lambda: lab.n1.agent.status()["skippedPeers"], [])
    retried = sum(run_jobs(lab, 200, at_once, job))
    assert retried == 0, f"{retried} of 200 jobs needed a second SYN"
    assert leaks(lab, db.node, db) == []


def test_add_waits_for_a_slow_node_for_as_long_as_the_peer_wait_allows(lab):
    db = lab.pod("db", lab.n2)
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(**JOB)]}])
    job = lab.declare("job", labels=JOB).wire()
    lab.settle()
    # The node answers questions but hears nothing from the API server, for longer than one question lasts.
    stall = "table inet stall { chain input { type filter hook input priority 0; tcp sport 6443 drop; }; }"
    lab.n2.run("nft", stall)
    recovery = threading.Timer(2.5, lab.n2.run, ("nft", "delete table inet stall"))
    recovery.start()
    added = job.call_nodegate("ADD")
    answer = reaches(job, db.addresses[4])
    recovery.join()
    assert added.returncode == 0
    assert (answer.server, answer.resent) == ("db", 0)


@pytest.mark.parametrize("seconds", ["0", "21", "nan"])
def test_a_peer_wait_out_of_range_is_refused(lab, seconds):
    refused = lab.command("agent", "--node-name", "n1", "--peer-wait", seconds)
    assert refused.returncode == 2 and "--peer-wait must be from 0.1 to 20 seconds" in refused.stderr


def test_a_pod_that_no_other_node_depends_on_costs_no_write(lab):
    lab.pod("db")
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(**JOB)]}])
    job = lab.pod("job", labels=JOB, status=False, addresses=("10.42.1.240", "fd42:0:0:1::f0"))
    lab.settle()
    assert lab.api.get(job.object) == job.object


def test_a_dependency_that_appears_before_status_is_published_then(lab):
    db, job = lab.pod("db", lab.n2), lab.pod("job", labels=JOB, status=False)
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(**JOB)]}])
    assert reaches(job, db.addresses[4])


@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_a_reused_address_is_quarantined_from_an_unconfirmed_node(lab, how):
    lab.restart_agents("--peer-wait=1", nodes=[lab.n1])
    db, open_pod = lab.pod("db", lab.n2), lab.pod("open", lab.n2)
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(**JOB)]}])
    old = lab.pod("old", labels=JOB)
    assert reaches(old, db.addresses[4])
    eventually(lambda: lab.n1.agent.status()["skippedPeers"], [])
    timeouts = lab.n1.agent.metric('peer_waits_total{result="timeout"}')
    if how == "killed":
        lab.n2.agent.stop(signal.SIGKILL)
    else:
        lab.n2.agent.process.send_signal(signal.SIGSTOP)
    lab.remove(old)
    new = lab.pod("new", addresses=old.addresses.values())
    for number in range(4):
        lab.pod(f"job-{number}", labels=JOB)
    assert lab.n1.agent.metric('peer_waits_total{result="timeout"}') < timeouts + 5
    assert lab.n1.agent.status()["skippedPeers"] == ["n2"]
    assert all(blocked(new, address) for address in db.addresses.values())
    lab.restart_agents(nodes=[lab.n1])
    assert all(blocked(new, address) for address in db.addresses.values())
    assert lab.n1.agent.status()["drops"]["held"]
    lab.restart_agents(nodes=[lab.n2])
    assert all(reaches(new, address) for address in open_pod.addresses.values())
    assert all(blocked(new, address) for address in db.addresses.values())


def test_the_peer_port_answers_nodes_alone(lab):
    def answer(netns, question):
        with connect(netns, lab.n1.addresses[4], PEER_PORT, seconds=10) as sock:
            try:
                sock.sendall(question)
                return sock.recv(100)
            except ConnectionError:
                return b""

    assert answer(lab.n2, b"{}\n") == b'{"applied":true}\n'
    assert answer(lab.n2, b'{"uid":"x","addresses":["10.42.2.9"]}\n') == b'{"applied":false}\n'
    assert answer(lab.client, b"{}\n") == answer(lab.n2, b"x" * 5000) == answer(lab.n2, b"[\n") == b""


@pytest.mark.parametrize("ending", ["sandbox", "object"])
def test_a_pod_that_ends_during_its_add_gets_no_healthy_node_skipped(lab, ending):
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(**JOB)]}])
    lab.pod("db", lab.n2)
    lab.restart_agents("--peer-wait", "3", nodes=[lab.n1])
    job = lab.declare("job", labels=JOB).wire()
    lab.settle()
    logged_before = len(lab.n1.agent.log)
    lab.n2.agent.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(job.call_nodegate, "ADD")
        eventually(lambda: lab.api.get(job.object)["status"].get("conditions"))
        if ending == "sandbox":
            job.call_nodegate("DEL")
            eventually(lambda: lab.api.get(job.object)["status"]["conditions"][0]["status"], "False")
        else:
            lab.api.delete(job.object)
        # Listing afresh, n2 never sees the sandbox that it is asked about.
        lab.n2.agent.stop(signal.SIGKILL)
        lab.n2.agent.start()
        adding.result()
    assert "is not waited for" not in lab.n1.agent.log[logged_before:]
