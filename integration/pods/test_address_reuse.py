"""An address's next owner has none of the previous owner's rights, whatever this node remembers about it."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from integration.lab.cluster import blocked, eventually, reaches
from tests.objects import pods

JOB = {"role": "job"}
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
N2_LEASE = f"{LEASES}/nodegate-node-n2"


@pytest.fixture
def db(lab):
    """On n2, and open to jobs alone."""
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(**JOB)]}])
    eventually(lambda: lab.n1.agent.status()["skippedPeers"], [])
    eventually(lambda: "nodegate-node-n2" in lab.api.call("GET", LEASES, raw=True).decode())
    return lab.pod("db", lab.n2)


def lose_state(node):
    """What a reboot does to the agent: it ends, and its rules and run directory go."""
    node.agent.stop(signal.SIGKILL)
    shutil.rmtree(node.run_dir)
    for family in ("inet", "bridge"):
        node.attempt("nft", "delete", "table", family, "nodegate")


def stored(node, name):
    path = node.run_dir / f"state/{name}.json"
    return json.loads(path.read_text())["value"] if path.exists() else {}


def unconfirmed_nodes(node):
    """By address: the nodes that have yet to confirm that they know of its change of owner."""
    return stored(node, "creditors")


def wait_until_n2_is_tracked(lab):
    eventually(lambda: stored(lab.n1, "tracked-nodes").get("nodes"), ["n2"], seconds=10)


def assert_has_no_rights(lab, pod, db):
    """Before and after n2's agent returns. Only then may the pod reach n2's other pods."""
    for address in db.addresses.values():
        assert blocked(pod, address)
    lab.n2.agent.start()
    open_pod = lab.pod("open", lab.n2)
    for version in (4, 6):
        assert reaches(pod, open_pod.addresses[version])
        assert blocked(pod, db.addresses[version])


def test_after_a_reboot_a_reused_address_has_no_rights_on_a_node_whose_agent_is_down(lab, db):
    old = lab.pod("old", labels=JOB)
    assert reaches(old, db.addresses[4])
    lab.n2.agent.stop(signal.SIGKILL)
    lose_state(lab.n1)
    lab.remove(old)
    lab.n1.agent.start()
    assert_has_no_rights(lab, lab.pod("new", addresses=old.addresses.values()), db)


@pytest.mark.parametrize("had_add", [True, False])
def test_a_pod_that_ends_while_both_agents_are_down_leaves_no_rights(lab, db, had_add):
    lab.pod("first", labels=JOB)
    old = lab.declare("old", labels=JOB)
    lab.show_status(old.add() if had_add else old.wire())
    lab.settle()
    assert reaches(old, db.addresses[4])
    lab.n2.agent.stop(signal.SIGKILL)
    lab.n1.agent.stop(signal.SIGKILL)
    lab.remove(old)
    lab.n1.agent.start()
    assert_has_no_rights(lab, lab.pod("new", addresses=old.addresses.values()), db)


def test_after_a_reboot_only_the_first_pod_costs_a_write(lab, db):
    open_pod = lab.pod("open", lab.n2)
    lose_state(lab.n1)
    lab.n1.agent.start()
    answer = reaches(lab.pod("first", status=False), open_pod.addresses[4])
    assert (answer.server, answer.resent) == ("open", 0)
    wait_until_n2_is_tracked(lab)
    second = lab.pod("second", status=False)
    lab.settle()
    assert lab.api.get(second.object) == second.object


def test_a_restart_alone_quarantines_no_unused_address(lab, db):
    open_pod = lab.pod("open", lab.n2)
    lab.pod("job", labels=JOB)
    wait_until_n2_is_tracked(lab)
    lab.n2.agent.stop(signal.SIGKILL)
    lab.restart_agents(nodes=[lab.n1])
    assert reaches(lab.pod("new"), open_pod.addresses[4])


@pytest.mark.parametrize("peer_port", ["reject with tcp reset", "drop"])
def test_a_node_with_no_agent_costs_no_first_packet(lab, db, peer_port):
    open_pod = lab.pod("open", lab.n2)
    lose_state(lab.n2)
    lab.api.call("DELETE", N2_LEASE)
    lose_state(lab.n1)
    lab.restart_agents("--peer-wait=4", nodes=[lab.n1])
    rule = f"tcp dport 9781 {peer_port}"
    lab.n2.run("nft", f"table inet host {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}")

    def start_and_connect(number):
        return reaches(lab.declare(f"pod-{number}").add(), open_pod.addresses[4])

    try:
        with ThreadPoolExecutor() as pool:
            answers = list(pool.map(start_and_connect, range(4)))
    finally:
        lab.n2.run("nft", "delete table inet host")
    assert [(answer.server, answer.resent) for answer in answers] == [("open", 0)] * 4


def come_and_go(lab, count):
    """Jobs, each on an IPv6 address that no pod had before. Return the size of `unconfirmed_nodes` after each."""

    def job(number):
        pod = lab.declare(f"job-{number}", labels=JOB).wire()
        # The lab's pool would come round after 250 addresses; a real /64 never does.
        pod.result["ips"][1]["address"] = f"fd42:0:0:1::1:{number:x}/64"
        assert pod.call_nodegate("ADD").returncode == 0
        lab.remove(pod)
        return len(unconfirmed_nodes(lab.n1))

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(job, range(count)))


def test_the_record_of_unconfirmed_nodes_stays_small_while_500_pods_come_and_go(lab, db):
    assert max(come_and_go(lab, 500)) < 100


def test_the_record_of_unconfirmed_nodes_is_bounded_while_a_node_is_down_and_forgets_no_rights(lab, db):
    old = lab.pod("old", labels=JOB)
    assert reaches(old, db.addresses[4])
    lab.n2.agent.stop(signal.SIGKILL)
    lab.remove(old)
    assert max(come_and_go(lab, 170)) < 280
    assert old.addresses[6] not in unconfirmed_nodes(lab.n1)
    assert_has_no_rights(lab, lab.pod("new", addresses=old.addresses.values()), db)
