"""What the cluster's tests do not reach in the images: the klipper entry point, and python-iptables."""

import json

import pytest

from integration.lab.cluster import answerer, eventually
from integration.lab.network import LabNetwork
from integration.lab.sandboxes import LabSandbox
from integration.lab.servers import LabServers

from . import images


@pytest.fixture
def network():
    network = LabNetwork()
    yield network
    network.close()


def entry_point(image, root, **variables):
    """The command that runs the image's entry point in the caller's network namespace."""
    configuration = images.configuration(image)
    environment = (*configuration["Env"], *(f"{name}={value}" for name, value in variables.items()))
    container = ("unshare", "--mount", "--pid", "--fork", "--kill-child", f"--root={root}", "--mount-proc")
    return (*container, "/usr/bin/env", "-i", *environment, *configuration["Entrypoint"])


def test_the_klipper_image_forwards_a_port(network):
    node, client, servers = network.add_node(), network.add_client(), LabServers()
    backend = LabSandbox(node, "demo/backend").wire()
    servers.serve(backend, "backend", 8080)
    variables = {"SRC_PORT": 80, "DEST_PROTO": "TCP", "DEST_PORT": 8080, "DEST_IPS": backend.addresses[4]}
    with images.root_of("nodegate-klipper") as root:
        klipper = node.start(*entry_point("nodegate-klipper", root, **variables))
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
    with images.root_of("nodegate") as root:
        done = node.attempt(*entry_point("nodegate", root), "doctor", "-o", "json")
    (message,) = (finding["message"] for finding in json.loads(done.stdout) if finding["check"] == "host firewall")
    assert "rule 2 of chain INPUT may drop" in message
