"""The image and deploy/, under real kubelet, containerd and kube-proxy. The tests tell one story, in order."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from integration.lab import packets
from integration.lab.apiserver import ROOT, Refused
from integration.lab.cluster import TEST_PEER_WAIT, Lab, answerer, blocked, eventually, reaches
from integration.lab.virtual_ips import from_pool, holder
from nodegate.model.errors import Problem
from tests import objects

from .machines import BIN, Machine

KUBELET_SECONDS = 180  # For anything that waits on a kubelet.
CONTROLLERS = "daemonset,deployment,replicaset,job,endpointslice,root-ca-cert-publisher,garbagecollector"
PROXY_NDP = "/proc/sys/net/ipv6/conf/eth0/proxy_ndp"
JOB = {"role": "job"}
DAEMONSET = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": objects.meta("kube-system/nodegate")}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    lab, machines = Lab(start=False), []
    try:
        lab.api.start_controller(
            "kube-controller-manager", f"--controllers={CONTROLLERS}", f"--root-ca-file={lab.api.crt}"
        )
        lab.api.start_controller("kube-scheduler")
        for node in lab.nodes:
            lab.api.patch(
                node.object, {"spec": {"taints": [{"key": "nodegate.dev/not-ready", "effect": "NoSchedule"}]}}
            )
            lab.start_kube_proxy(node, "iptables")
            node.machine = Machine(node, lab.api, tmp_path_factory.mktemp(node.name))
            machines.append(node.machine)
        yield lab
    finally:
        for machine in machines:
            machine.close()
        lab.close()


@pytest.fixture
def lab(cluster):
    yield cluster
    print(cluster.api.kubectl("get", "pods,events", "-A")[-4000:], cluster.n1.machine.logs())


def template(labels, script, node=None, **container):
    container = {"name": "main", "image": "localhost/busybox:test", "command": ["sh", "-c", script], **container}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": False}
    spec["nodeSelector"] = {"kubernetes.io/hostname": node.name} if node else {}
    return {"metadata": {"labels": labels}, "spec": spec}


def pods(lab, namespace, selector):
    listed = lab.api.call("GET", f"/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")["items"]
    return [pod | {"apiVersion": "v1", "kind": "Pod"} for pod in listed]


def run_job(lab, name, script, labels=JOB, **container):
    spec = {"backoffLimit": 0, "template": template(labels, script, lab.n1, **container)}
    spec["template"]["spec"]["restartPolicy"] = "Never"
    job = lab.api.create(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": objects.meta(lab.key(name)), "spec": spec}
    )
    status = eventually(lambda: {"succeeded", "failed"} & lab.api.get(job)["status"].keys(), seconds=KUBELET_SECONDS)
    assert status == {"succeeded"}
    state = pods(lab, lab.namespace, f"job-name={name}")[0]["status"]["containerStatuses"][0]["state"]
    lab.api.call("DELETE", f"/apis/batch/v1/namespaces/{lab.namespace}/jobs/{name}?propagationPolicy=Background")
    eventually(lambda: pods(lab, lab.namespace, f"job-name={name}"), [], KUBELET_SECONDS)
    return state["terminated"].get("message", "")


def apply_with_a_long_peer_wait(lab, overlay):
    variable = {"name": "NODEGATE_PEER_WAIT", "value": str(TEST_PEER_WAIT)}
    patch = [{"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": variable}]
    with tempfile.TemporaryDirectory() as folder:
        kustomization = {
            "resources": [os.path.relpath(ROOT / "deploy" / overlay, folder)],  # kustomize refuses an absolute path.
            "patches": [{"target": {"kind": "DaemonSet"}, "patch": json.dumps(patch)}],
        }
        Path(folder, "kustomization.yaml").write_text(json.dumps(kustomization))
        lab.api.kubectl("apply", "-k", folder)


def roll_out(lab, overlay):
    apply_with_a_long_peer_wait(lab, overlay)

    def is_done():
        found = lab.api.get(DAEMONSET)
        counts = [
            found["status"].get(field) for field in ("observedGeneration", "updatedNumberScheduled", "numberAvailable")
        ]
        return counts == [found["metadata"]["generation"], 2, 2]

    eventually(is_done, seconds=2 * KUBELET_SECONDS)


def agent_pod(lab, node):
    return next(
        pod for pod in pods(lab, "kube-system", "app.kubernetes.io/name") if pod["spec"]["nodeName"] == node.name
    )


def inside_agent(lab, node, *command):
    return lab.api.kubectl("exec", "-n", "kube-system", agent_pod(lab, node)["metadata"]["name"], "--", *command)


def enforce(lab, node, *policy, **spec):
    def seen():
        return json.loads(inside_agent(lab, node, "nodegate", "status", "-o", "json"))["resourceVersions"]

    version = int(lab.policy(*policy, **spec)["metadata"]["resourceVersion"])
    eventually(lambda: seen()["networkpolicies"] >= version)


def assert_clean(lab):
    for node in lab.nodes:
        assert [path.name for path in node.machine.conf.iterdir()] == ["10-flannel.conflist"]
        assert not list(node.machine.bin.glob("*nodegate*"))
        assert "nodegate" not in node.run("nft", "list", "tables") and "clsact" not in node.run("tc", "qdisc")
        assert node.run("cat", PROXY_NDP) == "0\n" and node.run("ip", "neighbour", "show", "proxy") == ""
    run_job(lab, "unpoliced", f"nc {lab.client.addresses[4]} 9000 -e true", {"role": "quiet"})


def delete_daemonset(lab):
    lab.api.kubectl("delete", "-k", ROOT / "deploy/k3s")
    eventually(lambda: pods(lab, "kube-system", "app.kubernetes.io/name"), [], KUBELET_SECONDS)


def test_one_apply_chains_the_plugin_and_lifts_the_taint(lab):
    roll_out(lab, "k3s")
    eventually(
        lambda: [lab.api.get(node.object)["spec"].get("taints") for node in lab.nodes], [None, None], KUBELET_SECONDS
    )
    findings = json.loads(inside_agent(lab, lab.n1, "nodegate", "doctor", "-o", "json"))
    assert {finding["state"] for finding in findings} == {"ok"}, findings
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


def test_a_rolling_upgrade_fails_no_request_and_leaves_status_alone(lab):
    before = lab.api.get(lab.web)
    with packets.Repeating(
        lambda: [reaches(lab.client, node.addresses[4], 80).server for node in lab.nodes], 0.05
    ) as requests:
        roll_out(lab, "k3s-fast-path")
        eventually(lambda: [node.agent.metric("fast_path_loaded") for node in lab.nodes], [1, 1], KUBELET_SECONDS)
    assert len(requests.results) > 5 and all(answers == ["web", "web"] for answers in requests.results)
    assert lab.api.get(lab.web) == before
    run_job(lab, "after-upgrade", "true")


def test_uninstall_leaves_pods_starting_and_stopping(lab):
    roll_out(lab, "uninstall/k3s")
    delete_daemonset(lab)
    assert_clean(lab)


def test_the_host_can_recover_when_the_daemonset_was_deleted_first(lab):
    roll_out(lab, "k3s")
    delete_daemonset(lab)
    stuck = lab.api.create(
        objects.pod(lab.key("stuck")) | template({}, "sleep 999", lab.n1) | {"metadata": objects.meta(lab.key("stuck"))}
    )
    unchain = f"/var/lib/{BIN}/nodegate-unchain"
    eventually(lambda: any(unchain in event["message"] for event in lab.api.events(stuck)), seconds=KUBELET_SECONDS)

    def unchained(node):
        try:
            return node.machine.run(unchain)
        except Problem as error:
            assert "still running" in str(error)
            return False

    for node in lab.nodes:
        eventually(lambda node=node: unchained(node))
    eventually(lambda: lab.api.get(stuck)["status"]["phase"], "Running", KUBELET_SECONDS)
    assert_clean(lab)
