"""What the cluster's tests do not reach in the images: the docs' commands, the klipper entry point, python-iptables."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from integration.lab import apiserver
from integration.lab.apiserver import ROOT
from integration.lab.cluster import Lab, answerer, blocked, eventually
from integration.lab.network import LabNetwork
from integration.lab.sandboxes import LabSandbox
from integration.lab.servers import LabServers
from integration.lab.virtual_ips import from_pool

from . import images

# These pages give commands to be run on a node or in its agent's pod, without `kubectl exec` before each.
_PAGES_FOR_THE_POD = ("docs/troubleshooting.md", "docs/rules.md")


@pytest.fixture
def network():
    network = LabNetwork()
    yield network
    network.close()


def documented_commands():
    """Every command that the docs, the chart's notes and `--help` run in the agent's pod."""
    commands = set()
    for pattern in ("*.md", "docs/*.md", "deploy/chart/**/*.txt", "agent/nodegate/cli/*.py"):
        for path in ROOT.glob(pattern):
            commands.update(re.findall(r"kubectl [^`\n]*\bexec [^`\n]*? -- ([^`\n#|]+)", path.read_text()))
    for page in _PAGES_FOR_THE_POD:
        commands.update(re.findall(r"`((?:nodegate \w|nft list \w)[^`]*)`", (ROOT / page).read_text()))
    return sorted({command.strip() for command in commands})


def as_in_the_agents_pod(lab, node, folder):
    """Return the options of `Image.command` that give it the agent's run directory and a service account."""
    account = folder / "secrets/kubernetes.io/serviceaccount"
    account.mkdir(parents=True)
    (account / "token").write_text("agent")
    shutil.copy(lab.api.crt, account / "ca.crt")
    (folder / "nodegate").mkdir()
    variables = {
        "KUBERNETES_SERVICE_HOST": apiserver.ADDRESS,
        "KUBERNETES_SERVICE_PORT": apiserver.PORT,
        "NODEGATE_NODE_NAME": node.name,
    }
    return {"variables": variables, "mounts": {"/run": folder, "/run/nodegate": node.run_dir}}


def test_every_command_that_the_docs_run_in_the_pod_works_in_the_image(tmp_path):
    commands = documented_commands()
    assert {"nodegate doctor", "nodegate drops", "nft list table inet nodegate"} <= set(commands)
    image, lab = images.unpacked("nodegate"), Lab(nodes=1)
    try:
        web, db = lab.pod("web"), lab.pod("db")
        lab.policy("web", {"app": "web"}, ingress=[])
        lab.pool("lan", "192.168.50.200")
        lab.service("web", 80, backends=[web], families=["IPv4"], **from_pool("lan"))
        eventually(lambda: "netdev" in lab.n1.run("nft", "list", "tables"))
        options = as_in_the_agents_pod(lab, lab.n1, tmp_path)
        for command in commands:
            words = shlex.split(command.replace("A B PORT", f"{lab.key('web')} {lab.key('db')} 8080"))
            in_image = image.command(*words, **options)
            if words[:2] == ["nodegate", "drops"]:  # It follows the drops until it is stopped.
                assert_shows_a_drop(lab.n1, in_image, lambda: blocked(db, web.addresses[4]), tmp_path / "drops")
                continue
            done = lab.n1.attempt(*in_image)
            assert (done.returncode, done.stderr) == (0, ""), f"{command}: {done.stdout}"
            assert done.stdout, command
    finally:
        lab.close()


def assert_shows_a_drop(node, command, cause_a_drop, log):
    with log.open("w") as output:
        follower = node.start(*command, stdout=output, stderr=subprocess.STDOUT)
    try:
        eventually(lambda: cause_a_drop() and "/web" in log.read_text())
    finally:
        follower.kill()
        follower.wait()


def test_the_klipper_image_forwards_a_port(network):
    node, client, servers = network.add_node(), network.add_client(), LabServers()
    backend = LabSandbox(node, "demo/backend").wire()
    servers.serve(backend, "backend", 8080)
    variables = {"SRC_PORT": 80, "DEST_PROTO": "TCP", "DEST_PORT": 8080, "DEST_IPS": backend.addresses[4]}
    image = images.unpacked("nodegate-klipper")
    klipper = node.start(*image.command(*image.entry_point, variables=variables))
    try:
        eventually(lambda: answerer(client, node.addresses[4], 80), "backend")
    finally:
        klipper.kill()
        klipper.wait()
        servers.close()
        backend.close()


@pytest.mark.parametrize("iptables", ["iptables-legacy", "ip6tables-legacy", "iptables-nft"])
def test_doctor_in_the_image_reads_the_hosts_iptables(network, iptables):
    node = network.add_node()
    rules = "-A INPUT -p tcp --dport 22 -m comment --comment ssh -j ACCEPT\n-A INPUT -j REJECT\n"
    node.run(f"{iptables}-restore", input=f"*filter\n{rules}COMMIT\n")
    done = node.attempt(*images.unpacked("nodegate").command("nodegate", "doctor", "-o", "json"))
    (message,) = (finding["message"] for finding in json.loads(done.stdout) if finding["check"] == "host firewall")
    assert "rule 2 of chain INPUT may drop" in message


def test_python_iptables_in_the_image_writes_a_rule_that_needs_an_extension(network):
    node = network.add_node()
    script = """
from nodegate_dataplane.firewalls.iptables_legacy import _import_iptc
_import_iptc().easy.add_rule("filter", "FORWARD", {"comment": {"comment": "ours"}, "target": "ACCEPT"})
"""
    node.run(*images.unpacked("nodegate").command("python", "-c", script))
    assert "-A FORWARD -m comment --comment ours -j ACCEPT" in node.run("iptables-legacy-save")
