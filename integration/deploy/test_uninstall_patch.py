"""The patch that turns an install's DaemonSet into its uninstaller. e2e/cluster runs its pods."""

import contextlib
import json

from integration.lab.apiserver import ROOT, ApiServer
from integration.lab.network import LabNetwork

DAEMONSET = ("--namespace", "kube-system", "daemonset", "nodegate")
OWN_IMAGE = "registry.example.com/nodegate:mine"


def test_it_keeps_the_installs_own_image_and_is_what_the_kustomize_component_does():
    with contextlib.closing(LabNetwork()) as network, contextlib.closing(ApiServer(network)) as api:

        def create(folder):
            """As k3s's manifests folder does, with no record of what kubectl last applied."""
            manifests = api.kubectl("kustomize", ROOT / "deploy" / folder)
            api.kubectl("create", "--filename", "-", input=manifests)
            api.kubectl("set", "image", *DAEMONSET, f"agent={OWN_IMAGE}")

        def spec():
            return json.loads(api.kubectl("get", *DAEMONSET, "--output", "json"))["spec"]

        create("k3s")
        api.kubectl("patch", *DAEMONSET, "--patch-file", ROOT / "deploy/uninstall/job/patch.yaml")
        patched = spec()
        (container,) = patched["template"]["spec"]["containers"]
        assert container["image"] == OWN_IMAGE and container["args"][0].startswith("nodegate uninstall")
        assert "livenessProbe" not in container and "httpGet" not in container["readinessProbe"]

        api.kubectl("delete", "--kustomize", ROOT / "deploy/k3s")
        create("uninstall/k3s")
        assert spec() == patched
