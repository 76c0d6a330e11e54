"""`explain` and `matrix`, and the files that they read."""

import json
from pathlib import Path

import pytest
import yaml

from tests import objects

DEMO = Path(__file__).parents[2] / "examples/demo"
POLICY = (DEMO / "policies.yaml").read_text()


@pytest.mark.parametrize(
    ("question", "code", "said"),
    [
        ("demo/job demo/db 5432", 0, "allowed by demo/db-admits-jobs, rule 1"),
        ("demo/job demo/db 5432/udp", 1, "the port does not match"),
        ("demo/web demo/db 5432", 1, "the peer does not match"),
        ("demo/quarantined 192.0.2.1 443", 1, "isolated by demo/quarantine"),
        ("demo/wob demo/db 1", 2, "did you mean demo/web"),
        ("web demo/db 1", 2, "neither"),
        ("demo/web demo/db 70000", 2, "not a port"),
    ],
)
def test_explain(nodegate, question, code, said):
    done = nodegate("explain", "--manifests", DEMO, *question.split())
    assert done.exit_code == code and said in done.output


def test_matrix_reads_workloads_and_merges_ranges(nodegate, tmp_path):
    def workload(kind, name):
        spec = {"template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "c"}]}}}
        return {
            "kind": kind,
            "metadata": {"name": name},
            "spec": {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec,
        }

    ports = [{"port": 81, "endPort": 90}, {"port": 80}, {"protocol": "UDP"}]
    own = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}}} | objects.pods(app="job")
    policy = objects.policy("default/db", ingress=[{"from": [own], "ports": ports}])
    items = [workload("Deployment", "db"), workload("CronJob", "job"), {"kind": "ConfigMap"}, policy]
    path = tmp_path / "all.yaml"
    path.write_text(yaml.safe_dump({"kind": "List", "items": items}))
    assert json.loads(nodegate("matrix", "--manifests", path, "-o", "json").output) == [
        {"from": "default/job", "to": "default/db", "ports": {"TCP": [[80, 90]], "UDP": [[1, 65535]]}}
    ]
    assert (
        '"default/job" -> "default/db" [label="TCP 80-90, UDP all"]'
        in nodegate("matrix", "--manifests", path, "-o", "dot").output
    )
    assert "2 default/job a -" in nodegate("matrix", "--manifests", path).output
    assert nodegate("explain", "--manifests", path, "default/db", "default/db", 80).exit_code == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(nodegate, tmp_path, encoding):
    for path in DEMO.iterdir():
        (tmp_path / path.name).write_text(path.read_text(), encoding, newline="\r\n")
    assert nodegate("matrix", "--manifests", tmp_path).output == nodegate("matrix", "--manifests", DEMO).output


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{level}: &a{level} [*a{level - 1}, *a{level - 1}]\n" for level in range(1, 40)
)
FAULTS = {
    "did you mean matchLabels": POLICY.replace("matchLabels", "matchLabel"),
    "did you mean namespace": POLICY.replace("namespace:", "namespce:"),
    "did you mean NetworkPolicy": POLICY.replace("NetworkPolicy", "Networkpolicy"),
    "did you mean AddressPool": "apiVersion: nodegate.dev/v1alpha1\nkind: Addresspool\nmetadata: {name: lan}\n",
    "did you mean List": "kind: list\nitems: []\n",
    "non-breaking spaces": POLICY.replace("podSelector:\n", "podSelector:\xc2\xa0\n"),
    "appears twice": POLICY.replace("---\n", ""),
    "without quotes": POLICY.replace("5432", '"5432"'),
    "policyTypes": POLICY.replace("Egress", "egress"),
    "also defined": POLICY + "---\n" + POLICY.replace("5432", "1"),
    "no kind": POLICY.replace("kind:", "knd:"),
    "save the file as UTF-8": POLICY + "# caf\xe9\n",
    "aliases expand": ALIAS_BOMB,
    "nested more than": "[" * 200 + "]" * 200,
    "larger than 16 MiB": "#" * (17 << 20),
    r"'\x1b[2J'": POLICY + '"\\e[2J": 1\n',
}


@pytest.mark.parametrize("said", FAULTS)
def test_a_faulty_file_is_named_with_its_cause(nodegate, tmp_path, said):
    (tmp_path / "bad.yaml").write_text(FAULTS[said], "latin-1")
    done = nodegate("matrix", "--manifests", tmp_path)
    assert done.exit_code == 2 and "bad.yaml:" in done.output and said in done.output


def test_commands_without_an_agent_say_so(nodegate, tmp_path):
    done = nodegate("status", "--run-dir", tmp_path)
    assert done.exit_code == 2 and "no agent answers" in done.output
