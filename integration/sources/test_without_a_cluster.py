"""One node and no API server: a manifests folder, the host's plugin, the klipper entry point, the writer."""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest
import yaml

from integration.lab import packets
from integration.lab.agents import LabAgent
from integration.lab.apiserver import ROOT
from integration.lab.cluster import answerer, blocked, eventually, reaches
from integration.lab.network import LabNetwork
from integration.lab.sandboxes import LabSandbox
from integration.lab.servers import LabServers
from nodegate.demo.pods import installed
from nodegate.model.settings import Settings
from nodegate.plan import hooks
from nodegate_dataplane.nft.library import Rejected
from nodegate_dataplane.nft.ruleset import Chain, Ruleset
from nodegate_dataplane.nft.writer import Writer
from tests import objects

FLANNEL = {"name": "cbr0", "cniVersion": "1.0.0", "plugins": [{"type": "flannel"}, {"type": "portmap"}]}


@pytest.fixture
def node():
    network = LabNetwork()
    node = network.add_node()
    node.client, node.stranger, node.servers = network.add_client(), network.add_client(), LabServers()
    node.manifests = node.folder / "manifests"
    shutil.copytree(ROOT / "examples/demo", node.manifests)
    node.agent = LabAgent(node, "--manifests", node.manifests)
    yield node
    node.agent.stop()
    node.servers.close()
    network.close()


def start(node, name, port=8080):
    pod = LabSandbox(node, f"demo/{name}").add()
    node.servers.serve(pod, name, port)
    return pod


def test_a_folder_is_followed_and_a_broken_file_keeps_its_objects(node):
    node.agent.start()
    db, web, path = start(node, "db"), start(node, "web"), node.manifests / "policies.yaml"
    good = path.read_text()
    for broken, complaint in (
        (good[:-8], "policies.yaml:"),
        ("", "is empty"),
        (good.replace("from:", "form:"), "form"),
    ):
        path.write_text(broken)
        eventually(lambda complaint=complaint: complaint in "".join(node.agent.status()["problems"]))
        assert blocked(web, db.addresses[4])
    with open(path, "w") as half_written:
        half_written.write("# Nothing yet.\n")
        half_written.flush()
        (node.manifests / "sub").mkdir()
        service = objects.service("demo/db", 5000, selector={"app": "web"})
        (node.manifests / "sub/db.json").write_text(json.dumps(service))
        eventually(lambda: answerer(node.client, node.addresses[6], 5000), "web")
        assert blocked(web, db.addresses[4])
    eventually(lambda: answerer(web, db.addresses[4], 8080), "db")
    shutil.rmtree(node.manifests / "sub")
    eventually(lambda: answerer(node.client, node.addresses[6], 5000), "refused")


def test_a_broken_file_at_the_start_is_an_error_and_writes_nothing(node):
    (node.manifests / "bad.yaml").write_text("kind: Pod\nmetadata: [\n")
    assert node.agent.launch().process.wait(60) == 2
    assert "bad.yaml:3" in node.agent.log and "Traceback" not in node.agent.log and packets.rules(node) == []


def test_hostile_text_and_defaulting_from_a_file(node):
    rule = {"to": [objects.pods(**{'a"; flush ruleset\n': "\x1b[2J}"}), objects.pods(app="db")]}
    policy = objects.policy('demo/x";{$y}', {"app": "web"}, egress=[rule], policyTypes=None)
    service = objects.service('demo/y"#,', 5000, selector={"app": "db"})
    (node.manifests / "more.yaml").write_text(yaml.safe_dump_all([policy, service]))
    node.agent.start()
    web, job, dns = start(node, "web"), start(node, "job"), start(node, "dns-tcp", 5353)
    assert (
        blocked(job, web.addresses[4]) and blocked(web, dns.addresses[4], 5353) and reaches(job, dns.addresses[4], 5353)
    )
    node.agent.stop(signal.SIGKILL)
    assert node.agent.start().metric("transactions_total") == 0 and node.agent.status()["problems"] == []


def test_ipv4_works_on_a_node_with_ipv6_disabled(node):
    node.agent.start()
    start(node, "web")
    node.sysctl("ipv6/conf/all/disable_ipv6=1")
    node.agent.stop()
    node.agent.start()
    assert reaches(node.client, node.addresses[4], 80).client == node.client.addresses[4]


def test_the_hosts_plugin_runs_without_python_stays_chained_and_can_be_removed(node, tmp_path):
    conf, binaries = tmp_path / "net.d", tmp_path / "bin"
    node.agent.flags += ("--cni-conf-dir", conf, "--cni-bin-dir", binaries)
    node.agent.launch()
    eventually(lambda: "no network configuration yet" in node.agent.get("/readyz").body, seconds=60)

    def chain():
        return [plugin["type"] for plugin in json.loads(min(conf.glob("*.conflist")).read_text())["plugins"]]

    (conf / "10-flannel.conflist").write_text(json.dumps(FLANNEL))
    eventually(lambda: f"{binaries} lacks flannel, portmap" in node.agent.get("/readyz").body)
    assert chain() == ["flannel", "portmap"]
    examined = node.attempt(installed("nodegate"), "doctor", "--cni-conf-dir", conf, "--cni-bin-dir", binaries)
    assert examined.returncode == 1 and f"{binaries} lacks flannel" in examined.stdout
    for name in ("flannel", "portmap"):
        (binaries / name).symlink_to("/var/lib/rancher/k3s/data/absent/bin/cni")  # As our container sees k3s's.
    node.agent.wait_ready()
    (conf / "10-flannel.conflist").write_text(json.dumps(FLANNEL | {"plugins": [{"type": "flannel"}]}))
    eventually(chain, ["flannel", "nodegate-cni"])
    hidden = f"mount -t tmpfs none {os.path.dirname(os.__file__)} && exec {binaries}/nodegate-cni"
    pod = LabSandbox(node, "demo/web").wire()
    pod.plugin = tmp_path / "without-python"
    pod.plugin.write_text(f"#!/bin/sh\nexec unshare --mount sh -c '{hidden}'\n")
    pod.plugin.chmod(0o755)
    assert json.loads(pod.call_nodegate("ADD").stdout) == pod.result
    assert "still running" in node.attempt(binaries / "nodegate-unchain").stderr
    node.agent.stop()
    node.run(binaries / "nodegate-unchain")
    assert chain() == ["flannel"] and not list(node.run_dir.iterdir())
    assert sorted(path.name for path in binaries.iterdir()) == ["flannel", "portmap"]
    assert "nodegate" not in node.run("nft", "list", "ruleset")


def test_in_a_user_namespace_the_agent_says_why_it_cannot_run(node):
    container = ("unshare", "--map-root-user", "--net")
    done = node.attempt(
        *container, node.agent.program, "agent", "--node-name=n1", f"--run-dir={node.run_dir}", *node.agent.flags
    )
    assert done.returncode == 2 and "unprivileged container" in done.stderr and "Traceback" not in done.stderr


def test_klipper_containers_share_a_namespace(node):
    backend, processes = LabSandbox(node, "demo/backend").wire(), []
    node.servers.serve(backend, "tcp", 8080)
    node.servers.serve(backend, "udp", 8080, "udp")
    both = {"DEST_IPS": ",".join(backend.addresses.values()), "DEST_PROTO": "TCP", "DEST_PORT": "8080"}
    ranges = f"{node.client.addresses[4]}/32 198.51.100.0/24, ::/0"
    older = {"DEST_IP": backend.addresses[4], "DEST_PROTO": "UDP", "DEST_PORT": "8080", "SRC_PORT": "80"}
    node.sysctl("ipv6/conf/all/forwarding=0")
    for environment in (both | {"SRC_PORT": "80", "SRC_RANGES": ranges}, both | {"SRC_PORT": "8"}, older):
        processes.append(node.start(installed("nodegate"), "klipper", env=environment, stderr=subprocess.PIPE))
    for port, protocol in ((80, "tcp"), (8, "tcp"), (80, "udp")) * 2:
        eventually(partial(answerer, node.client, node.addresses[4], port, protocol), protocol)
    assert blocked(node.stranger, node.addresses[4], 80)
    for process in processes:
        process.terminate()
    assert "IPv6 is skipped" in processes[0].communicate()[1] and [process.wait() for process in processes] == [0, 0, 0]
    assert "SRC_PORT" in node.attempt(installed("nodegate"), "klipper", env=both).stderr


def test_a_refused_rule_fails_closed_and_alone_or_leaves_the_old_rules_whole(node):
    settings, ruleset = Settings("n1", policy=False, load_balancer=False), Ruleset()
    ruleset.put("hooks", hooks.parts(settings, hooks.InUse()))
    with node.entered():
        writer = Writer(ruleset)
        writer.commit()
        ruleset.put("one", [Chain("one", ("tcp dport 1 accept", "ip saddr @absent accept"), only_allows=True)])
        assert writer.commit().rebuilt and len(writer.left_out) == 1
        before = packets.rules(node)
        assert ("chain one", "\t\ttcp dport 1 accept\n") in before
        ruleset.put("other", [Chain("other", ("ip saddr @absent drop",))])
        with pytest.raises(Rejected):
            writer.commit()
        assert packets.rules(node) == before


def test_the_demo_passes_and_says_when_it_needs_root():
    done = subprocess.run([installed("nodegate"), "demo"], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count(" ok\n") == 9, done
    stranger = subprocess.run(
        ["unshare", "--user", sys.executable, installed("nodegate"), "demo"], capture_output=True, text=True
    )
    assert stranger.returncode == 2 and stranger.stderr.count("\n") == 1 and "needs root" in stranger.stderr
