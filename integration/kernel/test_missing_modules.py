"""A kernel that lacks a part: `doctor` names it, and the agent stays up, either unready or doing what it safely can."""

import contextlib
import json
import os
import shutil
import subprocess
import time

import pytest

from integration.lab.agents import LabAgent
from integration.lab.apiserver import ROOT
from integration.lab.cluster import answerer, blocked, eventually, reaches
from integration.lab.kernel import needs_emulation, without_modules
from integration.lab.sandboxes import ErrorCode, LabSandbox
from integration.lab.servers import LabServers
from nodegate.demo.netns import Netns
from nodegate.demo.network import Network, Node
from nodegate.demo.pods import installed
from nodegate_dataplane.nft import features
from nodegate_dataplane.nft.library import Nft
from tests import objects

pytestmark = needs_emulation
# Every kernel of `make kernels` has these as modules.
EXPRESSION_MODULES = (
    *("nft_chain_nat", "nft_ct", "nft_fib_inet", "nft_fwd_netdev", "nft_hash", "nft_limit", "nft_log", "nft_masq"),
    *("nft_nat", "nft_numgen", "nft_redir", "nft_reject_inet"),
)


class NodeWithoutFlannel(Node):
    def masquerade(self):
        """Its rules would keep modules in use."""


@pytest.fixture
def node():
    """With the demo's objects: `db` admits `job` alone, and `web` is behind a Service on port 80."""
    with contextlib.closing(Network()) as network, contextlib.closing(LabServers()) as servers:
        node = NodeWithoutFlannel(network, 1)
        network.nodes.append(node)
        node.client, node.servers, node.pods = network.add_client(), servers, []
        node.manifests = shutil.copytree(ROOT / "examples/demo", node.folder / "manifests")
        node.agent = LabAgent(node, "--manifests", node.manifests)
        yield node
        has_stayed_up = node.agent.process.poll() is None
        node.agent.stop()
        for pod in node.pods:
            pod.close()
        print(node.agent.log[-4000:])
        assert has_stayed_up and "Traceback" not in node.agent.log


def wired_pod(node, name, port=8080):
    pod = LabSandbox(node, f"demo/{name}").wire()
    node.pods.append(pod)
    node.servers.serve(pod, name, port)
    return pod


def added(pod):
    assert pod.call_nodegate("ADD").returncode == 0
    return pod


def doctors_complaints(node, check):
    """Return the state and the message of each finding of this check that is not ok."""
    done = node.attempt(installed("nodegate"), "doctor", "--run-dir", node.run_dir, "-o", "json")
    assert "Traceback" not in done.stderr, done.stderr
    findings = [finding for finding in json.loads(done.stdout) if finding["check"] == check]
    return [(finding["state"], finding["message"]) for finding in findings if finding["state"] != "ok"]


def why_unready(node):
    response = node.agent.get("/readyz")
    return response.body if response.status == 503 else ""


def test_without_netfilters_subsystems_the_agent_waits_until_they_come(node):
    with without_modules("nfnetlink"):
        node.agent.launch()
        eventually(lambda: "lacks nftables (nf_tables), NFLOG" in why_unready(node))
        assert node.agent.get("/healthz").status == 200
        states, messages = zip(*doctors_complaints(node, "kernel"), strict=True)
    assert states == ("fault",) * 3
    assert "nf_tables" in messages[0] and "nfnetlink_log" in messages[1] and "nf_conntrack_netlink" in messages[2]
    node.agent.wait_ready()


def test_each_missing_module_is_told_from_the_others():
    with contextlib.closing(Netns()) as netns, netns.entered():
        for module in ("nf_tables", "nfnetlink_log", "nf_conntrack_netlink"):
            with without_modules(module):
                assert [feature.source for feature in features.missing_subsystems()] == [module]
        nft = Nft()
        assert features.missing_subsystems() == features.missing(nft) == []
        for module in EXPRESSION_MODULES:
            with without_modules(module):
                assert [feature.source for feature in features.missing(nft) if "nft_" in feature.source] == [module]


def test_without_fib_the_agent_is_unready_and_starts_no_pod_until_it_comes(node):
    with without_modules("nft_fib_inet"):
        node.agent.launch()
        eventually(lambda: "the kernel lacks fib (nft_fib_inet)" in why_unready(node))
        web = wired_pod(node, "web")
        assert json.loads(web.call_nodegate("ADD").stdout)["code"] == ErrorCode.TRY_AGAIN_LATER
        ((state, message),) = doctors_complaints(node, "kernel")
    assert state == "fault" and "nft_fib_inet" in message
    node.agent.wait_ready()
    added(web)
    assert reaches(node.client, node.addresses[4], 80).server == "web"


def test_without_fwd_and_vxlan_virtual_ips_work_while_the_agent_runs(node):
    for pool, port in (("lan", 81), ("bgp", 82)):
        in_pool = {"annotations": {"nodegate.dev/address-pool": pool}, "families": ["IPv4"]}
        service = objects.service(f"demo/{pool}", port, selector={"app": "web"}, **in_pool)
        (node.manifests / f"{pool}.json").write_text(json.dumps(service))
    pools = ("--address-pool=lan=192.168.50.200/32", "--address-pool=bgp=198.51.100.1/32", "--routed-pool=bgp")
    node.agent.flags += pools
    node.client.ip(f"route add 198.51.100.1 via {node.addresses[4]}")
    with without_modules("nft_fwd_netdev", "vxlan"):
        node.agent.start()
        added(wired_pod(node, "web"))
        eventually(lambda: answerer(node.client, "192.168.50.200", 81), "web")
        eventually(lambda: "198.51.100.1" in node.attempt("ip", "route", "show", "table", "9780").stdout)
        assert reaches(node.client, "198.51.100.1", 82).server == "web"
        states, messages = zip(*doctors_complaints(node, "kernel"), strict=True)
    assert states == ("warning", "warning") and "nft_fwd_netdev" in messages[0] and "VXLAN" in messages[1]


def test_without_br_netfilter_no_bridged_pod_starts_and_afterwards_its_bridge_is_filtered(node):
    try:
        with without_modules("br_netfilter"):
            node.agent.start()
            db, web = wired_pod(node, "db", 5432), wired_pod(node, "web")
            assert "br_netfilter" in json.loads(db.call_nodegate("ADD").stdout)["msg"]
            assert "modprobe br_netfilter" in why_unready(node)
            assert [state for state, _ in doctors_complaints(node, "br_netfilter")] == ["fault"]
            time.sleep(2)  # So that no late notification about the new interfaces makes the agent look at the bridge.
    finally:
        subprocess.run(["modprobe", "br_netfilter"], check=True)
    node.sysctl("bridge/bridge-nf-call-iptables=0")  # As some distributions do when the module is loaded.
    node.agent.wait_ready()
    assert blocked(web, db.addresses[4], 5432)
    job = added(wired_pod(node, "job"))
    assert reaches(job, added(db).addresses[4], 5432) and blocked(added(web), db.addresses[4], 5432)


def test_without_udp_diagnostics_a_daemon_keeps_its_port(node):
    """A Raspberry Pi's kernel has none. The demo has a Service on 53/UDP."""
    node.servers.serve(node, "daemon", 53, "udp")
    with without_modules("udp_diag"):
        node.agent.start()
        added(wired_pod(node, "web"))
        assert reaches(node.client, node.addresses[4], 80).server == "web"
        assert reaches(node.client, node.addresses[4], 53, "udp").server == "daemon"


def test_without_tc_or_on_an_old_kernel_the_fast_path_says_so_and_nftables_serves(node):
    cause = "Linux 5.14" if os.uname().release.startswith("5.10.") else "sch_ingress"
    node.agent.flags += ("--fast-path", "on")
    with without_modules("sch_ingress"):
        node.agent.start()
        eventually(lambda: node.agent.status()["fastPath"]["state"] != "loading", seconds=90)
        added(wired_pod(node, "web"))
        assert reaches(node.client, node.addresses[4], 80).server == "web"
        ((state, message),) = doctors_complaints(node, "fast path")
    assert state == "warning" and cause in message
