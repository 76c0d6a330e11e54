"""`nodegate import metallb` against a real API server with MetalLB's own CRDs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from integration.lab.apiserver import ROOT
from integration.lab.cluster import Lab
from nodegate.demo.pods import installed
from tests import objects
from tests.metallb.manifests import bgp, having, layer2, pool

CORPUS = Path(os.environ.get("METALLB_CORPUS", ROOT.parent / "shared/corpus/metallb"))
EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"

pytestmark = pytest.mark.skipif(not CORPUS.exists(), reason=f"MetalLB's CRDs are not at {CORPUS}")


@pytest.fixture(scope="module")
def cluster():
    lab = Lab(nodes=1, start=False)
    try:
        lab.api.kubectl("apply", "-f", CORPUS, "-f", ROOT / "deploy/crds/addresspools.yaml")
        lab.api.kubectl("wait", "--for=condition=Established", "crd", "--all")
        lab.api.create(objects.namespace("metallb-system"))
        for body in (
            pool("no", "192.0.2.0 - 192.0.2.9", "2001:db8::5/120", avoidBuggyIPs=True, autoAssign=False),
            pool("1e3", "198.51.100.0/24", serviceAllocation={"priority": 3, "namespaces": ["metallb-system"]}),
            pool("long-" * 20 + "name", "203.0.113.0/24", serviceAllocation={}, autoAssign=False),
            layer2(ipAddressPools=["no"], interfaces=["eth0"], nodeSelectors=[having(y="0o7"), having(on="1_0")]),
            bgp(ipAddressPools=["1e3"]),
        ):
            lab.api.create(body)
        yield lab
    finally:
        lab.close()


def run_import(lab, *flags, token="admin"):
    command = (installed("nodegate"), "import", "metallb", "--kubeconfig", lab.api.kubeconfig(token), *flags)
    with lab.n1.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def specs_as_stored(lab, text, folder):
    path = folder / "pools.yaml"
    path.write_text(text)
    stored = json.loads(lab.api.kubectl("apply", "--dry-run=server", "-o", "json", "-f", path))
    return {body["metadata"]["name"]: body["spec"] for body in stored["items"]}


def test_the_server_accepts_the_pools_and_a_dump_gives_the_same(cluster, tmp_path):
    result = run_import(cluster)
    assert result.returncode == 0, result.stderr
    specs = specs_as_stored(cluster, result.stdout, tmp_path)
    assert len(specs) == 3
    assert specs["no"] == {
        "addresses": ["192.0.2.0-192.0.2.9", "2001:db8::/120"],
        "autoAssign": False,
        "avoidBuggyIPs": True,
        "modes": ["Layer2"],
        "interfaces": ["eth0"],
        "nodeSelectors": [having(on="1_0"), having(y="0o7")],
    }
    assert (specs["1e3"]["modes"], specs["1e3"]["priority"]) == (["Routed"], 3)

    dump = tmp_path / "dump.yaml"
    dump.write_text(cluster.api.kubectl("get", "ipaddresspools,l2advertisements,bgpadvertisements", "-A", "-o", "yaml"))
    assert run_import(cluster, "--manifests", dump).stdout == result.stdout


def test_the_services_that_the_move_would_change_are_named(cluster):
    def service(key, address=None, **spec):
        body = cluster.api.create(objects.service(key, 80, families=["IPv4"], **spec))
        if address:
            cluster.api.set_status(body, {"loadBalancer": {"ingress": [{"ip": address}]}})

    service("default/keeps", "192.0.2.1")
    service("default/asks", annotations={"metallb.io/address-pool": "no"})
    service("metallb-system/draws")
    service("default/pending")
    service("default/buggy", "192.0.2.0")
    service("default/not-admitted", "198.51.100.1")
    service("default/unannounced", "203.0.113.1")
    service("default/classed", "192.0.2.2", loadBalancerClass="metallb.io/metallb")
    lines = [line.split(": ") for line in run_import(cluster).stderr.splitlines()]
    assert {(level, subject) for level, subject, *_ in lines if subject.startswith("Service ")} == {
        ("wider", "Service default/pending"),
        ("wider", "Service default/buggy"),
        ("wider", "Service default/not-admitted"),
        ("narrower", "Service default/buggy"),
        ("narrower", "Service default/not-admitted"),
        ("narrower", "Service default/unannounced"),
        ("narrower", "Service default/classed"),
    }


def test_a_node_that_metallb_excludes_stays_excluded(cluster, tmp_path):
    cluster.api.patch(cluster.n1.object, {"metadata": {"labels": {EXCLUDED: ""}}})
    try:
        specs = specs_as_stored(cluster, run_import(cluster).stdout, tmp_path)
    finally:
        cluster.api.patch(cluster.n1.object, {"metadata": {"labels": {EXCLUDED: None}}})
    assert specs["1e3"]["nodeSelectors"] == [{"matchExpressions": [{"key": EXCLUDED, "operator": "DoesNotExist"}]}]


def test_without_permission_nothing_is_printed(cluster):
    result = run_import(cluster, token="nobody")
    assert (result.returncode, result.stdout) == (2, "")
    assert "ipaddresspools" in result.stderr


@pytest.mark.parametrize(
    ("address", "said"), [("10.9.9.9", "would be served on the nodes' addresses"), ("192.0.2.7", "would give it")]
)
def test_a_pending_service_that_would_get_an_address_is_named(cluster, address, said):
    body = objects.service(cluster.key("pending"), 80, families=["IPv4"], loadBalancerIP=address)
    service = cluster.api.create(body)
    try:
        (line,) = (line for line in run_import(cluster).stderr.splitlines() if cluster.key("pending") in line)
    finally:
        cluster.api.delete(service)
    assert line.startswith("wider") and said in line
