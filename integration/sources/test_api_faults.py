"""Faults of the API server, and what the agent's own identity may write there."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from integration.lab import packets
from integration.lab.apiserver import Refused
from integration.lab.churn import verdicts_hold
from integration.lab.cluster import answerer, blocked, eventually, reaches
from integration.lab.proxy import Fault, FaultyProxy
from integration.lab.sandboxes import ErrorCode
from tests import objects


@pytest.fixture(scope="module")
def proxies(shared_lab):
    found = {node.name: FaultyProxy(shared_lab.api, 7000 + node.number) for node in shared_lab.nodes}
    yield found
    for proxy in found.values():
        proxy.close()


def through_proxy(lab, node):
    lab.restart_agents("--kubeconfig", lab.api.kubeconfig("agent", 7000 + node.number), nodes=[node])


def test_each_refusal_is_survived_without_a_flood_of_retries(lab, proxies):
    through_proxy(lab, lab.n1)
    with verdicts_hold(lab) as (db, _, bad):
        for status in (410, 429, 403, 500):
            doomed = lab.policy("doomed", {"app": "bad"}, ingress=[])
            proxies["n1"].set(status)
            began = time.monotonic()
            eventually(lambda: not lab.n1.agent.status()["synced"])
            lab.api.delete(doomed)
            pod = lab.declare(f"pod-{status}").wire()
            assert json.loads(pod.call_nodegate("ADD").stdout)["code"] == ErrorCode.TRY_AGAIN_LATER
            assert blocked(db, bad.addresses[4]) and lab.n1.agent.get("/healthz").status == 200
            time.sleep(0.5)
            assert proxies["n1"].requests < 50 + 10 * (time.monotonic() - began)
            proxies["n1"].set(None)
            assert pod.call_nodegate("ADD").returncode == 0
            eventually(lambda: answerer(db, bad.addresses[4], 8080), "bad")
            eventually(lambda: lab.n1.agent.status()["synced"])


def test_a_leader_in_a_black_hole_is_replaced_and_catches_up(lab, proxies):
    for node in lab.nodes:
        through_proxy(lab, node)
    leader = eventually(lambda: lab.n1.agent.status()["leader"])
    cut_off, other = sorted(lab.nodes, key=lambda node: node.name != leader)
    with verdicts_hold(lab):
        proxies[leader].set(Fault.BLACK_HOLE)
        service = lab.api.create(objects.service(lab.key("new"), 81, families=["IPv4"]))
        eventually(lambda: lab.published(service), [other.addresses[4]], 60)
        eventually(lambda: not cut_off.agent.status()["synced"])
        proxies[leader].set(None)
        eventually(lambda: len(lab.published(service)), 2, 60)


def test_with_the_api_server_down_a_starting_agent_leaves_the_rules_alone(lab):
    with verdicts_hold(lab):
        pod, before = lab.declare("pod").wire(), packets.rules(lab.n1)
        lab.api.stop()
        try:
            lab.n1.agent.stop()
            lab.n1.agent.launch()
            eventually(lambda: "cannot reach the API server" in lab.n1.agent.get("/readyz").body)
            assert lab.n1.agent.get("/healthz").status == 200 and packets.rules(lab.n1) == before
            assert json.loads(pod.call_nodegate("STATUS", cniVersion="1.1.0").stdout)["code"] == ErrorCode.NOT_AVAILABLE
        finally:
            lab.api.start()
        lab.n1.agent.wait_ready()
        assert reaches(lab.n2, lab.pod("after").addresses[4])
        lab.settle()


def test_a_rotated_token_is_read_again(lab):
    lab.n1.agent.stop()
    lab.n1.agent.flags = ("--kubeconfig", lab.api.kubeconfig("revoked", name="rotating"))
    lab.n1.agent.launch()
    eventually(lambda: "401" in lab.n1.agent.get("/readyz").body)
    lab.api.kubeconfig("rotated", name="rotating")
    lab.n1.agent.wait_ready()


def test_with_no_agent_add_waits_and_fails_and_the_admission_policy_limits_agents(lab):
    """The two share a test so that the plugin's 30 seconds are not idle."""
    pod, service = lab.declare("pod").wire(), lab.service("web", 80, type="ClusterIP")
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": objects.meta("kube-system/theirs")}
    lab.api.put(lease)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(pod.call_nodegate, "ADD", runDir=str(lab.n1.folder / "nobody"))
        for body, change, subresource in (
            (pod.object, {"metadata": {"labels": {"role": "admin"}}}, "/status"),
            (pod.object, {"status": objects.pod_status(["10.42.1.99"])}, "/status"),
            (pod.object, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, "/status"),
            (service, {"metadata": {"finalizers": ["example.com/stay"]}}, "/status"),
            (service, {"spec": {"type": "NodePort"}}, ""),
            (lab.n1.object, {"spec": {"unschedulable": True}}, ""),
            (lab.n1.object, {"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}}, ""),
            (lease, {"spec": {"holderIdentity": "me"}}, ""),
        ):
            with pytest.raises(Refused, match=r"an agent may|forbidden"):
                lab.api.patch(body, change, subresource, token="agent")
        answer = json.loads(waiting.result().stdout)
    assert answer["code"] == ErrorCode.TRY_AGAIN_LATER and "uninstall" in answer["msg"]
