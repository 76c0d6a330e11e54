"""Watches that stall without a sign. Node n1 reaches the API server through a proxy that can stall one watch."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from integration.lab.cluster import answerer, blocked, eventually, reaches
from integration.lab.proxy import Fault, FaultyProxy
from integration.lab.sandboxes import ErrorCode
from nodegate.demo import traffic
from nodegate.model import names
from tests import objects

_PROXY_PORT = 7001


@pytest.fixture(scope="module")
def shared_proxy(shared_lab):
    proxy = FaultyProxy(shared_lab.api, _PROXY_PORT)
    yield proxy
    proxy.close()


@pytest.fixture
def proxy(lab, shared_proxy):
    lab.restart_agents("--kubeconfig", lab.api.kubeconfig("agent", _PROXY_PORT), nodes=[lab.n1])
    eventually(lambda: lab.n1.agent.status()["synced"])
    yield shared_proxy
    shared_proxy.set(None)


def stall(proxy, plural):
    eventually(lambda: proxy.stall_watch(plural))


def start(lab, sandbox):
    sandbox.add()
    lab.serve(sandbox, 8080)
    return sandbox


def test_a_policy_made_while_its_watch_stalls_applies_to_the_first_packet(lab, proxy):
    stall(proxy, "networkpolicies")
    lab.api.create(objects.policy(lab.key("deny"), {"app": "db"}, ingress=[]))
    db, web = lab.pod("db"), lab.pod("web")
    assert blocked(web, db.addresses[4])
    assert reaches(db, web.addresses[4])


def test_an_allowing_policy_deleted_while_its_watch_stalls_does_not_admit_to_a_new_pod(lab, proxy):
    lab.policy("deny", {"app": "db"}, ingress=[])
    allow = lab.policy("allow", {"app": "db"}, ingress=[{}])
    web = lab.pod("web")
    stall(proxy, "networkpolicies")
    lab.api.delete(allow)
    db = lab.pod("db")
    assert blocked(web, db.addresses[4])
    assert reaches(db, web.addresses[4])


def test_a_pod_relabelled_while_its_watch_stalls_starts_under_its_new_policies(lab, proxy):
    lab.policy("deny", {"tier": "secret"}, ingress=[])
    web, db = lab.pod("web"), lab.declare("db")
    lab.settle()
    stall(proxy, "pods")
    lab.api.patch(db.object, {"metadata": {"labels": {"tier": "secret"}}})
    start(lab, db)
    assert blocked(web, db.addresses[4])
    assert reaches(db, web.addresses[4])


def test_a_namespace_relabelled_while_its_watch_stalls_gives_a_new_pod_no_old_rights(lab, proxy):
    trusted = lab.add_namespace({"trusted": "yes"})
    lab.policy("db", {"app": "db"}, ingress=[{"from": [{"namespaceSelector": {"matchLabels": {"trusted": "yes"}}}]}])
    db = lab.pod("db")
    assert reaches(lab.pod(f"{trusted}/early"), db.addresses[4])
    late = lab.declare(f"{trusted}/late")
    lab.settle()
    stall(proxy, "namespaces")
    lab.api.patch(objects.namespace(trusted), {"metadata": {"labels": {"trusted": "no"}}})
    assert blocked(start(lab, late), db.addresses[4])


def test_many_pods_at_once_each_get_the_policy_made_just_before_them(lab, proxy):
    web = lab.pod("web")
    pods = [lab.declare(f"db-{number}").wire() for number in range(24)]
    lab.settle()
    stall(proxy, "networkpolicies")

    def isolate_and_add(pod):
        lab.api.create(objects.policy(pod.key, pod.object["metadata"]["labels"], ingress=[]))
        assert pod.call_nodegate("ADD").returncode == 0
        return blocked(web, pod.addresses[4])

    for pod in pods:
        lab.serve(pod, 8080)
    with ThreadPoolExecutor(12) as pool:
        assert all(list(pool.map(isolate_and_add, pods)))
    assert reaches(pods[0], web.addresses[4])


def test_a_difference_found_at_add_mends_the_watch_for_other_namespaces(lab, proxy):
    other = lab.add_namespace()
    web, db = lab.pod(f"{other}/web"), lab.pod(f"{other}/db")
    assert reaches(web, db.addresses[4])
    stall(proxy, "networkpolicies")
    lab.api.create(objects.policy(f"{other}/deny", {"app": "db"}, ingress=[]))
    lab.api.create(objects.policy(lab.key("deny"), ingress=[]))
    lab.pod("new")
    eventually(lambda: blocked(web, db.addresses[4]))
    assert "the server has a change that the watch did not deliver" in lab.n1.agent.log


def test_stalled_watches_of_every_kind_are_noticed_and_mended(lab, proxy):
    """Objects only change here, so that counting them cannot reveal the stall."""
    web, db, spare = lab.pod("web"), lab.pod("db"), lab.pod("spare")
    lab.policy("db", {"app": "db"}, ingress=[{}])
    service = lab.service("front", 80, backends=[web], families=["IPv4"])
    eventually(lambda: answerer(lab.client, lab.n1.addresses[4], 80), "web")
    assert reaches(web, db.addresses[4])
    plurals = ("networkpolicies", "pods", "namespaces", "nodes", "services", "endpointslices")
    log_start = len(lab.n1.agent.log)
    for plural in plurals:
        stall(proxy, plural)
    lab.api.put(objects.policy(lab.key("db"), {"app": "db"}, ingress=[]))
    lab.api.put(objects.endpoint_slice(service, 4, [(spare.addresses[4], "n1", {})], 8080))

    eventually(lambda: blocked(web, db.addresses[4]), seconds=40)
    eventually(lambda: answerer(lab.client, lab.n1.addresses[4], 80), "spare")
    for plural in plurals:
        eventually(lambda plural=plural: lab.n1.agent.metric(f'relists_total{{resource="{plural}"}}') > 0)
        assert f"the view of {plural} may be stale" in lab.n1.agent.log[log_start:]
    eventually(lambda: lab.n1.agent.status()["synced"])


def test_healthy_watches_cost_few_requests_and_no_list_of_everything(lab, proxy):
    lab.pod("web")
    time.sleep(2)  # The Leases are listed just after the agent is ready.
    proxy.targets.clear()
    log_start = len(lab.n1.agent.log)
    for number in range(45):
        lab.api.create(objects.policy(lab.key(f"p{number}"), {"app": "none"}))
        time.sleep(1)
    reads = [target for target in proxy.targets if "?" in target and "/leases" not in target]
    assert [target for target in reads if "watch=1" not in target and not target.endswith("?limit=1")] == []
    assert 12 <= len(reads) <= 36  # Six kinds, a watch and a check for each, in up to three periods.
    assert "may be stale" not in lab.n1.agent.log[log_start:]


def ask_n1(lab, pod):
    question = {"uid": pod.object["metadata"]["uid"], "addresses": [pod.addresses[4]]}
    with traffic.connect(lab.n2, lab.n1.addresses[4], names.PEER_PORT, seconds=20) as sock:
        sock.sendall(json.dumps(question).encode() + b"\n")
        return json.loads(sock.makefile().readline())["applied"]


def test_a_server_that_never_answers_is_reported_and_the_stale_agent_confirms_nothing(lab, proxy):
    agent, far, waiting = lab.n1.agent, lab.pod("far", lab.n2), lab.declare("waiting").wire()
    lab.settle()
    assert ask_n1(lab, far)
    proxy.set(Fault.BLACK_HOLE)
    assert json.loads(waiting.call_nodegate("ADD").stdout)["code"] == ErrorCode.TRY_AGAIN_LATER
    eventually(lambda: not agent.status()["synced"], seconds=40)
    assert not ask_n1(lab, far)
    assert any("may be stale" in problem for problem in agent.status()["problems"])
    assert agent.metric("synced") == 0 and agent.get("/readyz").status == 200

    proxy.set(None)
    eventually(lambda: ask_n1(lab, far))
    assert waiting.call_nodegate("ADD").returncode == 0
    assert agent.metric("synced") == 1


def test_a_new_pod_does_not_admit_an_address_that_was_reused_while_the_pods_watch_stalled(lab, proxy):
    lab.policy("db", {"app": "db"}, ingress=[{"from": [objects.pods(app="good")]}])
    good, friend = lab.pod("good", lab.n2), lab.pod("friend", lab.n2, {"app": "good"})
    lab.settle()
    stall(proxy, "pods")
    lab.remove(good)
    successor = lab.pod("successor", lab.n2, addresses=good.addresses.values())
    db = lab.pod("db")
    for address in db.addresses.values():
        assert blocked(successor, address)
        assert reaches(friend, address)
