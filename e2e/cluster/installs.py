"""Ways to install nodegate, and to look at what is installed."""

import json
import os
import tempfile
from pathlib import Path

from integration.lab.apiserver import ROOT
from integration.lab.cluster import TEST_PEER_WAIT, eventually
from integration.lab.helm import helm
from tests.deploy.chart import CHART

from .workloads import KUBELET_SECONDS, pods, run_job

AGENTS = "app.kubernetes.io/name=nodegate"
PROXY_NDP = "/proc/sys/net/ipv6/conf/eth0/proxy_ndp"


def apply_overlay(lab, overlay):
    """As `kubectl apply -k`, but with a long peer wait."""
    variable = {"name": "NODEGATE_PEER_WAIT", "value": str(TEST_PEER_WAIT)}
    patch = [{"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": variable}]
    with tempfile.TemporaryDirectory() as folder:
        kustomization = {
            "resources": [os.path.relpath(ROOT / "deploy" / overlay, folder)],  # kustomize refuses an absolute path.
            "patches": [{"target": {"kind": "DaemonSet"}, "patch": json.dumps(patch)}],
        }
        Path(folder, "kustomization.yaml").write_text(json.dumps(kustomization))
        lab.api.kubectl("apply", "-k", folder)


def apply_chart(lab, *flags, release="nodegate", namespace="kube-system"):
    """Install or upgrade, with a long peer wait."""
    values = ("--set", f"agent.peerWait={TEST_PEER_WAIT}")
    return helm(lab.api, "upgrade", "--install", release, CHART, "--namespace", namespace, *values, *flags)


def wait_for_rollout(lab, namespace="kube-system", name="nodegate"):
    """`kubectl rollout status` would also be content with no pod at all, as before the kubelets have started."""

    def is_done():
        found = lab.api.call("GET", f"/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}")
        fields = ("observedGeneration", "updatedNumberScheduled", "numberAvailable")
        return [found["status"].get(field) for field in fields] == [found["metadata"]["generation"], 2, 2]

    eventually(is_done, seconds=2 * KUBELET_SECONDS)


def agent_pods(lab, namespace="kube-system"):
    """Return them by their node's name."""
    return {pod["spec"]["nodeName"]: pod for pod in pods(lab, namespace, AGENTS)}


def inside_agent(lab, node, *command, namespace="kube-system"):
    name = agent_pods(lab, namespace)[node.name]["metadata"]["name"]
    return lab.api.kubectl("exec", "-n", namespace, name, "--", *command)


def assert_doctor_is_content(lab, namespace="kube-system"):
    findings = json.loads(inside_agent(lab, lab.n1, "nodegate", "doctor", "-o", "json", namespace=namespace))
    assert {finding["state"] for finding in findings} == {"ok"}, findings


def assert_clean(lab):
    for node in lab.nodes:
        assert [path.name for path in node.machine.conf.iterdir()] == ["10-flannel.conflist"]
        assert not list(node.machine.bin.glob("*nodegate*")) and not list(node.machine.lib.iterdir())
        assert "nodegate" not in node.run("nft", "list", "tables") and "clsact" not in node.run("tc", "qdisc")
        assert node.run("cat", PROXY_NDP) == "0\n" and node.run("ip", "neighbour", "show", "proxy") == ""
    run_job(lab, "unpoliced", f"nc {lab.client.addresses[4]} 9000 -e true", {"role": "quiet"})
