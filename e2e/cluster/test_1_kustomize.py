"""An install from the kustomize folders, and what it does."""

import json

import pytest

from integration.lab import packets
from integration.lab.apiserver import Refused
from integration.lab.cluster import answerer, blocked, eventually
from integration.lab.virtual_ips import from_pool, holder
from tests import objects

from .installs import PROXY_NDP, apply_overlay, assert_doctor_is_content, inside_agent, wait_for_rollout
from .workloads import JOB, KUBELET_SECONDS, pods, run_job, template


def enforce(lab, node, *policy, **spec):
    def seen():
        return json.loads(inside_agent(lab, node, "nodegate", "status", "-o", "json"))["resourceVersions"]

    version = int(lab.policy(*policy, **spec)["metadata"]["resourceVersion"])
    eventually(lambda: seen()["networkpolicies"] >= version)


def test_one_apply_chains_the_plugin_and_lifts_the_taint(lab):
    apply_overlay(lab, "k3s")
    wait_for_rollout(lab)
    eventually(
        lambda: [lab.api.get(node.object)["spec"].get("taints") for node in lab.nodes], [None, None], KUBELET_SECONDS
    )
    assert_doctor_is_content(lab)
    assert inside_agent(lab, lab.n1, "sh", "-c", "command -v gcc cc || true") == ""


def test_a_deployment_answers_at_its_published_addresses(lab):
    labels = {"app": "web"}
    serve = template(labels, "exec nc -ll -p 8080 -e echo web 8080 someone", lab.n2)
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": serve}
    lab.api.create(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": objects.meta(lab.key("web")), "spec": spec}
    )
    lab.web = lab.api.create(objects.service(lab.key("web"), 80, selector=labels))
    eventually(lambda: len(lab.published(lab.web)), 4, KUBELET_SECONDS)
    for address in lab.published(lab.web):
        eventually(lambda address=address: answerer(lab.client, address, 80), "web", KUBELET_SECONDS)
    # kube-proxy would answer there too; our counter shows who did.
    assert all(node.agent.metric("service_connections_total") >= 2 for node in lab.nodes)


def test_a_pool_gives_virtual_ips_that_the_kernel_answers_for(lab):
    lab.api.create(objects.address_pool("lan", "192.168.50.200", "fd50::200"))
    lab.virtual = lab.api.create(objects.service(lab.key("virtual"), 80, selector={"app": "web"}, **from_pool("lan")))
    for address in eventually(lambda: lab.published(lab.virtual), ["192.168.50.200", "fd50::200"]):
        eventually(lambda address=address: answerer(lab.client, address, 80), "web")
    node = holder(lab, "fd50::200")
    assert node.run("cat", PROXY_NDP) != "0\n"
    assert json.loads(inside_agent(lab, node, "nodegate", "status", "-o", "json"))["problems"] == []


def test_an_agents_token_is_good_for_its_own_node_alone(lab):
    token = inside_agent(lab, lab.n1, "cat", "/var/run/secrets/kubernetes.io/serviceaccount/token")
    condition = {"conditions": [{"type": "nodegate.dev/addresses", "status": "True"}]}
    with pytest.raises(Refused, match="its own node"):
        lab.api.set_status(pods(lab, lab.namespace, "app=web")[0], condition, form="strategic-merge", token=token)


def test_a_job_under_deny_egress_leaks_nothing_even_after_the_conflist_is_rewritten(lab):
    lab.servers.serve(lab.client, "outside", 9000)
    enforce(lab, lab.n1, "quiet", {"role": "quiet"}, egress=[])
    lab.n1.machine.write_conflist({"type": "portmap", "capabilities": {"portMappings": True}})
    eventually(lambda: "portmap" in (lab.n1.machine.conf / "05-nodegate.conflist").read_text())
    with packets.Capture(lab.client) as capture:
        run_job(lab, "quiet", f"! nc -w 2 {lab.client.addresses[4]} 9000 -e true", {"role": "quiet"})
        assert not [frame for frame in capture.containing() if getattr(frame, "dport", 0) == 9000]
    assert lab.n1.agent.metric('drops_total{cause="egress"}') and not lab.n1.agent.metric("pods_without_add_total")


@pytest.mark.parametrize("hook", [0, 10])
def test_an_allowed_job_reaches_the_other_node_at_once(lab, hook):
    address = eventually(lambda: pods(lab, lab.namespace, "app=web")[0]["status"].get("podIP"), seconds=KUBELET_SECONDS)
    eventually(lambda: answerer(lab.n1, address, 8080), "web", KUBELET_SECONDS)
    for node in lab.nodes:
        enforce(lab, node, "web", {"app": "web"}, ingress=[{"from": [objects.pods(**JOB)]}])
    assert blocked(lab.n1, address)
    script = (
        f"nc -w 20 {address} 8080 | grep web && grep ^Tcp: /proc/net/snmp >/dev/termination-log && sleep {hook + 6}"
    )
    snmp_lines = run_job(
        lab, f"job-{hook}", script, lifecycle={"postStart": {"exec": {"command": ["sleep", str(hook)]}}}
    )
    names, values = snmp_lines.splitlines()
    counters = dict(zip(names.split(), values.split(), strict=True))
    assert counters["RetransSegs"] == "0"
    lab.api.delete(objects.policy(lab.key("web")))
    eventually(lambda: answerer(lab.n1, address, 8080), "web")
