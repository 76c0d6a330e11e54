"""The install moves to the chart, which upgrades it and removes it. Then the chart installs under other names."""

import pytest

from integration.lab.cluster import eventually
from integration.lab.helm import helm
from tests import objects

from .installs import agent_pods, apply_chart, assert_clean, assert_doctor_is_content, wait_for_rollout
from .workloads import KUBELET_SECONDS, no_request_fails, run_job

CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "addresspools.nodegate.dev"},
}
KINDS = (
    "daemonsets,jobs,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,leases,"
    "validatingadmissionpolicies,validatingadmissionpolicybindings"
)
EDGE = {"release": "edge", "namespace": "net"}


def agent_uids(lab):
    return {pod["metadata"]["uid"] for pod in agent_pods(lab).values()}


def leftovers(lab):
    names = lab.api.kubectl("get", KINDS, "--all-namespaces", "-o", "name").split()
    # Every lab has the identity for agents that systemd runs.
    return [name for name in names if "nodegate" in name and not name.endswith("nodegate-host")]


def test_the_chart_takes_over_and_restarts_no_agent(lab):
    before = agent_uids(lab)
    with no_request_fails(lab):
        apply_chart(lab, "--take-ownership", "--server-side=false")
        wait_for_rollout(lab)
    assert agent_uids(lab) == before


def test_an_upgrade_renews_the_crd_and_fails_no_request(lab):
    current = lab.api.get(CRD)["spec"]
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/priority"
    lab.api.patch(CRD, [{"op": "remove", "path": field}], form="json")
    with no_request_fails(lab):
        apply_chart(lab, "--set", "fastPath=true,pools.spare.addresses={192.168.50.210},pools.spare.priority=7")
        wait_for_rollout(lab)
        eventually(lambda: [node.agent.metric("fast_path_loaded") for node in lab.nodes], [1, 1], KUBELET_SECONDS)
    assert lab.api.get(CRD)["spec"] == current
    assert lab.api.get(objects.address_pool("spare"))["spec"]["priority"] == 7
    run_job(lab, "after-upgrade", "true")


@pytest.fixture
def dead_node(lab):
    """A Node with no kubelet, as the node controller would show it."""
    node = lab.api.create(objects.node("dead", (), ()))
    lab.api.patch(node, {"metadata": {"labels": {"kubernetes.io/os": "linux"}}})
    lab.api.set_status(node, {"allocatable": {"pods": "9"}, "conditions": [{"type": "Ready", "status": "Unknown"}]})
    yield node
    lab.api.delete(node)
    lab.api.call("DELETE", "/api/v1/namespaces/kube-system/pods?fieldSelector=spec.nodeName=dead&gracePeriodSeconds=0")


def test_uninstall_cleans_cordoned_and_tainted_nodes_and_names_a_dead_one(lab, dead_node):
    lab.api.patch(lab.n2.object, {"spec": {"unschedulable": True, "taints": [{"key": "gpu", "effect": "NoSchedule"}]}})
    output = helm(lab.api, "uninstall", "nodegate", "--namespace", "kube-system")
    print(output)
    assert "removed from 2 of 3 nodes" in output and "NOT CLEANED: dead: the node does not answer" in output
    assert lab.reasons(dead_node) == ["NodegateNotRemoved"]
    assert leftovers(lab) == []
    assert_clean(lab)
    lab.api.patch(lab.n2.object, {"spec": {"unschedulable": None, "taints": None}})


def test_a_release_of_another_name_and_namespace_works(lab):
    apply_chart(lab, "--create-namespace", **EDGE)
    wait_for_rollout(lab, "net", "edge-nodegate")
    assert_doctor_is_content(lab, "net")


def test_uninstall_cleans_after_an_upgrade_to_an_image_that_no_node_has(lab):
    apply_chart(lab, "--set", "image.tag=missing,image.pullPolicy=Never", **EDGE)
    eventually(lambda: "ErrImageNeverPull" in str(agent_pods(lab, "net")), seconds=KUBELET_SECONDS)
    for node in lab.nodes:
        assert (node.machine.conf / "05-nodegate.conflist").exists() and "nodegate" in node.run("nft", "list", "tables")
    stranded = next(name for name, pod in agent_pods(lab, "net").items() if "ErrImageNeverPull" in str(pod))
    lab.api.kubectl("taint", "node", stranded, "nodegate.dev/not-ready:NoSchedule")

    assert "removed from 2 of 2 nodes" in helm(lab.api, "uninstall", "edge", "--namespace", "net")
    assert [lab.api.get(node.object)["spec"].get("taints") for node in lab.nodes] == [None, None]
    assert leftovers(lab) == []
    assert_clean(lab)
