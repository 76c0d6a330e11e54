"""The two ways to remove an install that came from the kustomize folders."""

from integration.lab.apiserver import ROOT
from integration.lab.cluster import eventually
from nodegate.model.errors import Problem
from tests import objects

from ..machines import BIN
from .installs import agent_pods, apply_overlay, assert_clean, wait_for_rollout
from .workloads import KUBELET_SECONDS, template

UNINSTALL_PATCH = ROOT / "deploy/uninstall/job/patch.yaml"


def install(lab):
    apply_overlay(lab, "k3s")
    wait_for_rollout(lab)


def delete_daemonset(lab):
    lab.api.kubectl("delete", "-k", ROOT / "deploy/k3s")
    eventually(lambda: agent_pods(lab), {}, KUBELET_SECONDS)


def test_uninstall_leaves_pods_starting_and_stopping(lab):
    install(lab)
    lab.api.kubectl("-n", "kube-system", "patch", "ds", "nodegate", "--patch-file", UNINSTALL_PATCH)
    wait_for_rollout(lab)
    delete_daemonset(lab)
    assert_clean(lab)


def test_the_host_can_recover_when_the_daemonset_was_deleted_first(lab):
    install(lab)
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
