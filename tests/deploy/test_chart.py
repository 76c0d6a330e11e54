"""What the chart renders. integration/deploy installs it, and e2e/cluster runs it."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from nodegate import __version__
from nodegate.cli.agent import agent

from .chart import CHART, HELM, ROOT, HelmFailed, environment, hook_event, pod_spec, render

AGENTS = "DaemonSet/nodegate"
K3S_CONF, K3S_BIN = "/var/lib/rancher/k3s/agent/etc/cni/net.d", "/var/lib/rancher/k3s/data/cni"


def host_paths(body):
    """Return the host's folder behind each mount point of the first container."""
    volumes = {volume["name"]: volume.get("hostPath", {}).get("path") for volume in pod_spec(body)["volumes"]}
    return {mount["mountPath"]: volumes[mount["name"]] for mount in pod_spec(body)["containers"][0]["volumeMounts"]}


def test_the_generated_files_are_up_to_date():
    command = (sys.executable, ROOT / "scripts/generate-manifests.py", "--check")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_helm_lints_it():
    done = subprocess.run((HELM, "lint", "--strict", CHART), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_only_an_uninstall_cleans_and_an_install_has_no_hook():
    events = {name: hook_event(body) for name, body in render().items() if hook_event(body)}
    assert set(events.values()) == {"pre-upgrade", "post-delete"}
    assert {event for name, event in events.items() if "uninstall" in name} == {"post-delete"}


@pytest.mark.parametrize(
    ("values", "image"),
    [
        ({}, f"localhost/nodegate:{__version__}"),
        ({"image": {"repository": "example.org/ng", "tag": "1"}, "fastPath": True}, "example.org/ng-fast-path:1"),
    ],
)
def test_every_pod_has_the_chosen_image_and_needs_no_pod_network(values, image):
    rendered = render(values | {"imagePullSecrets": [{"name": "key"}], "apiServer": {"host": "192.0.2.1"}})
    workloads = [body for body in rendered.values() if body["kind"] in ("DaemonSet", "Job")]
    assert len(workloads) == 4
    for body in workloads:
        spec = pod_spec(body)
        assert [container["image"] for container in spec["containers"]] == [image]
        assert spec["hostNetwork"] and spec["imagePullSecrets"] == [{"name": "key"}]
        assert environment(body)["KUBERNETES_SERVICE_HOST"] == "192.0.2.1"
        assert environment(body)["KUBERNETES_SERVICE_PORT"] == "6443"


@pytest.mark.parametrize(
    ("preset", "version", "conf_dir", "bin_dir"),
    [
        ("k3s", "v1.34.3+k3s1", K3S_CONF, K3S_BIN),
        ("k3s", "v1.30.6+k3s1", K3S_CONF, K3S_BIN),
        ("k3s", "v1.30.5+k3s1", K3S_CONF, "/var/lib/rancher/k3s/data/current/bin"),
        ("k3s", "v1.31.1+k3s1", K3S_CONF, "/var/lib/rancher/k3s/data/current/bin"),
        ("k3d", "v1.31.7+k3s1", K3S_CONF, K3S_BIN),
        ("k3d", "v1.31.5+k3s1", K3S_CONF, "/bin"),
        ("rke2", "v1.31.1+rke2r1", "/etc/cni/net.d", "/opt/cni/bin"),
        ("standard", "v1.30.0", "/etc/cni/net.d", "/opt/cni/bin"),
    ],
)
def test_a_preset_gives_the_agent_and_the_cleaner_its_folders(preset, version, conf_dir, bin_dir):
    rendered = render({"preset": preset}, "--kube-version", version)
    for body in (rendered[AGENTS], rendered["DaemonSet/nodegate-uninstall"]):
        mounts, variables = host_paths(body), environment(body)
        assert mounts[variables["NODEGATE_CNI_CONF_DIR"]] == conf_dir
        assert mounts[variables["NODEGATE_CNI_BIN_DIR"]] == bin_dir
        assert "/bin" not in mounts


# For each flag: its value in the chart, and what the command makes of it.
FLAGS = {
    "addressPool": (["a=10.0.0.0/30", "b=10.0.1.1-10.0.1.9"], ("a=10.0.0.0/30", "b=10.0.1.1-10.0.1.9")),
    "audit": ("on", True),
    "cniBinDir": ("/data/bin", "/data/bin"),
    "cniCacheDir": ("/data/cache", "/data/cache"),
    "cniConfDir": ("/data/net d", "/data/net d"),
    "defaultPool": ("a", "a"),
    "deny": ("reject", "reject"),
    "flushGuard": (False, "off"),
    "httpAddress": ("127.0.0.1:9000", "127.0.0.1:9000"),
    "ipMode": ("Proxy", "Proxy"),
    "libDir": ("/data/lib", "/data/lib"),
    "loadBalancer": (False, False),
    "logFormat": ("json", "json"),
    "nodeAddresses": (["10.0.0.0/8", "fd00::/8"], "10.0.0.0/8,fd00::/8"),
    "ownClassOnly": (True, True),
    "peerWait": (2.5, 2.5),
    "policy": ("off", False),
    "routedPool": (["b"], ("b",)),
    "runDir": ("/run/other", "/run/other"),
    "servicelbNamespace": ("lb", "lb"),
}


def test_each_flag_reaches_the_command(monkeypatch):
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert FLAGS.keys() == schema["properties"]["agent"]["properties"].keys()
    values = {"agent": {name: given for name, (given, _) in FLAGS.items()}, "fastPath": True}
    daemonset = render(values, namespace="net")[AGENTS]

    assert environment(daemonset).keys() <= {option.envvar for option in agent.params}
    for variable, value in environment(daemonset).items():
        monkeypatch.setenv(variable, value)
    parsed = agent.make_context("agent", ["--node-name", "n1"]).params
    for name, (_, expected) in FLAGS.items():
        found = parsed[re.sub("[A-Z]", r"_\g<0>", name).lower()]
        assert found == expected or str(found) == expected, name
    assert parsed["fast_path"] and parsed["lease_namespace"] == "net"

    folders = {given for name, (given, _) in FLAGS.items() if name.endswith("Dir")}
    assert {host_paths(daemonset).get(folder) for folder in folders} == folders
    container = pod_spec(daemonset)["containers"][0]
    assert container["readinessProbe"]["httpGet"]["port"] == container["livenessProbe"]["httpGet"]["port"] == 9000


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"fastpath": True}, "fastpath"),
        ({"preset": "k8s"}, "preset"),
        ({"image": {"tags": "1"}}, "tags"),
        ({"agent": {"peerwait": 2}}, "peerwait"),
        ({"agent": {"peerWait": 60}}, "peerWait"),
        ({"agent": {"deny": "rejected"}}, "deny"),
        ({"agent": {"cniBinDir": "bin"}}, "cniBinDir"),
        ({"pools": {"lan": {"adresses": ["10.0.0.1"]}}}, "adresses"),
        ({"pools": {"lan": {"addresses": ["ten"]}}}, "addresses"),
        ({"pools": {"lan": {"addresses": ["10.0.0.1"], "nodeSelectors": [{"matchLabel": {}}]}}}, "matchLabel"),
        ({"pools": {"LAN": {"addresses": ["10.0.0.1"]}}}, "LAN"),
        ({"resources": {"limit": {}}}, "limit"),
        ({"tolerations": [{"operater": "Exists"}]}, "operater"),
        ({"updateStrategy": {"rollingUpdate": {"maxSurge": 1}}}, "maxSurge"),
        ({"podMonitor": {"enable": True}}, "enable"),
        ({"podMonitor": {"enabled": True}, "agent": {"httpAddress": "127.0.0.1:9780"}}, "httpAddress"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    with pytest.raises(HelmFailed, match=named):
        render(values)


def test_a_key_with_nothing_under_it_counts_as_empty():
    keys = (
        "agent",
        "pools",
        "labels",
        "podLabels",
        "podAnnotations",
        "extraEnv",
        "affinity",
        "podMonitor",
        "dashboard",
    )
    assert render(dict.fromkeys((*keys, "prometheusRule"))) == render()


def test_text_in_values_stays_text():
    text = '"}]\n---\nkind: {{ fail "no" }}'
    values = {"podAnnotations": {"note": text}, "agent": {"defaultPool": text, "runDir": f"/{text}"}}
    rendered = render(values | {"extraEnv": [{"name": "NOTE", "value": text}]})
    assert rendered.keys() == render().keys()
    assert rendered[AGENTS]["spec"]["template"]["metadata"]["annotations"]["note"] == text
    assert environment(rendered[AGENTS])["NOTE"] == environment(rendered[AGENTS])["NODEGATE_DEFAULT_POOL"] == text


def test_the_longest_release_name_gives_names_that_fit_a_label():
    rendered = render({"dashboard": {"enabled": True}}, release="x" * 53)
    assert max(len(body["metadata"]["name"]) for body in rendered.values()) <= 63


def test_labels_reach_every_object_but_cannot_change_a_selector():
    rendered = render({"labels": {"team": "net"}, "podLabels": {"app.kubernetes.io/name": "mine", "tier": "0"}})
    del rendered["CustomResourceDefinition/addresspools.nodegate.dev"]
    assert {body["metadata"]["labels"].get("team") for body in rendered.values()} == {"net"}
    labels = rendered[AGENTS]["spec"]["template"]["metadata"]["labels"]
    assert labels == {"app.kubernetes.io/name": "nodegate", "team": "net", "tier": "0"}


def test_monitoring_is_optional_and_comes_from_its_folder():
    on = {"enabled": True, "labels": {"release": "prometheus"}}
    rendered = render({"podMonitor": on, "prometheusRule": on, "dashboard": on | {"namespace": "grafana"}})
    added = ("PodMonitor/nodegate", "PrometheusRule/nodegate", "ConfigMap/nodegate-dashboard")
    assert rendered.keys() - render().keys() == set(added)
    monitor, rule, dashboard = (rendered[name] for name in added)
    assert [body["metadata"]["labels"]["release"] for body in (monitor, rule, dashboard)] == ["prometheus"] * 3

    folder = ROOT / "deploy/monitoring"
    assert rule["spec"] == yaml.safe_load((folder / "alerts.yaml").read_text())
    assert dashboard["data"] == {"nodegate.json": (folder / "dashboard.json").read_text()}
    assert dashboard["metadata"]["namespace"] == "grafana"
    assert monitor["spec"]["selector"] == rendered[AGENTS]["spec"]["selector"]
    port = pod_spec(rendered[AGENTS])["containers"][0]["ports"][0]
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == port["name"]


def test_the_notes_say_how_to_remove_it_with_helm_and_with_a_helmchart():
    """k3s's Job prints them too, and there the controller undoes a `helm uninstall`."""
    command = (HELM, "install", "edge", CHART, "--namespace", "net", "--dry-run=client")
    notes = subprocess.run(command, capture_output=True, text=True, check=True).stdout.partition("\nNOTES:\n")[2]
    assert "helm uninstall edge --namespace net" in notes
    assert "delete that HelmChart" in notes
