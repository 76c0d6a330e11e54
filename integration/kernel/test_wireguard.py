"""Real WireGuard: between the nodes, as in flannel's wireguard-native, and as a full tunnel made by wg-quick."""

import contextlib
import shutil

import pytest

from integration.lab import packets
from integration.lab.cluster import blocked, reaches
from integration.lab.kernel import needs_wireguard
from integration.lab.network import WireGuardNetwork, wireguard_keys
from integration.loadbalancer.test_lb_traffic import test_cluster_policy_answers_on_every_node_and_masquerades  # noqa: F401
from tests.objects import block, pods

pytestmark = [needs_wireguard, pytest.mark.skipif(not shutil.which("wg-quick"), reason="wireguard-tools is missing")]
LAB = {"network": WireGuardNetwork}
# The VPN server's address outside the tunnel, and the addresses of both ends inside it.
ENDPOINT, SERVER, OWN = "198.51.100.8", "172.29.0.1", "172.29.0.2"


def test_policies_know_the_pod_at_the_other_end_of_the_tunnel(lab):
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(app="good")]}], egress=[])
    db, good, bad = lab.pod("db"), lab.pod("good", lab.n2), lab.pod("bad", lab.n2)
    for version, address in db.addresses.items():
        assert reaches(good, address).client == good.addresses[version]
        assert blocked(bad, address) and blocked(db, good.addresses[version])
        # The pods' MTU is above the tunnel's, so this also needs ICMP errors to reach the isolated pod.
        with packets.open_stream(good, address) as stream:
            stream.sendall(b"x" * 4000)
            assert stream.makefile("rb").read(4000) == b"x" * 4000


@contextlib.contextmanager
def full_tunnel(node, server):
    """wg-quick routes all that lacks its mark into the tunnel, and saves that mark in conntrack."""
    (node_key, node_public_key), (server_key, server_public_key) = wireguard_keys(node), wireguard_keys(server)
    server.ip(f"address add {ENDPOINT}/32 dev lo", "link add vpn type wireguard", f"address add {SERVER}/24 dev vpn")
    peer = ("peer", node_public_key, "allowed-ips", OWN)
    server.run("wg", "set", "vpn", "listen-port", 51000, "private-key", "/dev/stdin", *peer, input=server_key)
    server.ip("link set vpn up")
    node.ip(f"route replace default via {server.addresses[4]}")
    node.sysctl("ipv4/conf/eth0/rp_filter=1")  # Then the server's packets arrive only if their mark is restored.
    config = node.folder / "vpn.conf"
    config.write_text(
        f"[Interface]\nPrivateKey = {node_key}\nAddress = {OWN}/32\n"
        f"[Peer]\nPublicKey = {server_public_key}\nEndpoint = {ENDPOINT}:51000\nAllowedIPs = 0.0.0.0/0\n"
    )
    node.run("wg-quick", "up", config)
    try:
        yield
    finally:
        node.run("wg-quick", "down", config)
        node.sysctl("ipv4/conf/eth0/rp_filter=0", "ipv4/conf/all/src_valid_mark=0")
        node.ip("route replace default via 192.168.50.1")
        server.ip("link delete vpn", f"address delete {ENDPOINT}/32 dev lo")


def test_services_and_policies_work_beside_wg_quicks_full_tunnel(lab):
    web, closed = lab.pod("web"), lab.pod("closed")
    lab.policy("web", {"app": "web"}, egress=[{"to": [block(f"{SERVER}/32")]}])
    lab.policy("closed", {"app": "closed"}, egress=[])
    lab.service("web", 80, backends=[web], externalTrafficPolicy="Local")
    lab.servers.serve(lab.stranger, "vpn", 9000)
    with full_tunnel(lab.n1, lab.stranger):
        assert reaches(lab.n1, SERVER, 9000).client == OWN
        assert reaches(web, SERVER, 9000).client == OWN
        assert blocked(closed, SERVER, 9000)
        assert reaches(lab.stranger, OWN, 80).client == SERVER
        assert reaches(lab.client, lab.n1.addresses[4], 80).client == lab.client.addresses[4]
        mark = int(lab.n1.run("wg", "show", "vpn", "fwmark"), 16)
        assert f"mark={mark} " in lab.n1.run("conntrack", "-L", "-p", "udp", "--dport", 51000)
