"""Real helm and a real API server, with no kubelet. e2e/cluster runs the pods."""

import json
import shutil

import pytest

from integration.lab.apiserver import ROOT, ApiServer, Refused
from integration.lab.cluster import eventually
from integration.lab.helm import helm
from integration.lab.network import LabNetwork
from nodegate.demo.pods import installed
from tests import objects
from tests.deploy.chart import CHART, HelmFailed, by_name, pod_spec

CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/addresspools.nodegate.dev"
RELEASE = ("edge", "--namespace", "net")
LAN = ("--set", "pools.lan.addresses={192.168.50.200}")


@pytest.fixture(scope="module")
def server():
    network = LabNetwork()
    api = ApiServer(network)
    api.create(objects.namespace("net"))
    yield api
    api.close()
    network.close()


@pytest.fixture
def api(server):
    """A cluster that has never seen nodegate."""
    yield server
    helm(server, "uninstall", *RELEASE, "--no-hooks", "--ignore-not-found")
    server.kubectl("delete", "--ignore-not-found", "--kustomize", ROOT / "deploy/crds")


def pools(api):
    listed = api.call("GET", "/apis/nodegate.dev/v1alpha1/addresspools")["items"]
    return {pool["metadata"]["name"]: pool["spec"]["addresses"] for pool in listed}


def token_of(api, account):
    return api.kubectl("create", "token", "--namespace", "net", account).strip()


def test_pools_come_with_the_crd_and_follow_the_values_and_only_the_users_own_stay(api):
    helm(api, "install", *RELEASE, CHART, *LAN)
    assert pools(api) == {"lan": ["192.168.50.200"]}
    api.create(objects.address_pool("mine", "192.168.50.210"))
    change = (*LAN, "--set", "pools.lan=null,pools.dmz.addresses={192.168.50.220}")
    helm(api, "upgrade", *RELEASE, CHART, *change, "--timeout=30s")
    assert pools(api).keys() == {"dmz", "mine"}
    helm(api, "uninstall", *RELEASE, "--no-hooks")
    assert pools(api).keys() == {"mine"}


def test_the_admission_policy_and_the_rights_follow_the_releases_names(api):
    helm(api, "install", *RELEASE, CHART)
    token, node = token_of(api, "edge-nodegate"), api.create(objects.node("far", (), ()))

    def refusal(body):
        try:
            api.call("POST", "/apis/coordination.k8s.io/v1/namespaces/net/leases?dryRun=All", body, token=token)
        except Refused as refused:
            return str(refused)
        return ""

    eventually(lambda: "only Leases named nodegate-*" in refusal({"metadata": {"name": "other"}}))
    assert refusal({"metadata": {"name": "nodegate-leader"}}) == ""
    with pytest.raises(Refused, match="its own node"):
        api.patch(node, {"spec": {"unschedulable": True}}, token=token)


def test_a_second_release_is_refused(api):
    helm(api, "install", *RELEASE, CHART)
    with pytest.raises(HelmFailed, match="already runs as the DaemonSet net/edge-nodegate"):
        helm(api, "install", "nodegate", CHART, "--namespace", "kube-system")


def test_the_upgrade_hook_renews_a_changed_crd_with_its_own_rights(api, tmp_path):
    helm(api, "install", *RELEASE, CHART, *LAN)
    newer = shutil.copytree(CHART, tmp_path / "chart")
    crd_file = newer / "crds/addresspools.yaml"
    crd_file.write_text(crd_file.read_text().replace("Virtual IPs that", "$(HOME) and $$ are text. IPs that"))

    def upgrade_hooks(chart):
        release = json.loads(helm(api, "upgrade", *RELEASE, chart, *LAN, "--dry-run=server", "--output=json"))
        return by_name("\n---\n".join(hook["manifest"] for hook in release["hooks"] if "pre-upgrade" in hook["events"]))

    assert upgrade_hooks(CHART) == {}
    hooks = upgrade_hooks(newer)
    job = hooks.pop("Job/edge-nodegate-renew-crds")
    for body in hooks.values():
        api.create(body)
    kubeconfig = api.kubeconfig(token_of(api, pod_spec(job)["serviceAccountName"]), name="hook")
    # As the kubelet does, which reads $$ as $.
    arguments = [argument.replace("$$", "$") for argument in pod_spec(job)["containers"][0]["args"]]
    api.switch.run(installed("nodegate"), *arguments, "--kubeconfig", kubeconfig)

    schema = api.call("GET", CRD)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert schema["description"].startswith("$(HOME) and $$ are text.")
    assert upgrade_hooks(newer) == {} and "lan" in pools(api)
