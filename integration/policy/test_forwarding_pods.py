"""A VPN pod routes for the machines behind it. test_routed_pods.py runs these again with no bridge."""

import json
import subprocess

import pytest
from scapy.layers.inet import UDP

from integration.lab import packets
from integration.lab.cluster import blocked, eventually, reaches
from nodegate.demo.netns import Netns
from nodegate.demo.pods import installed
from tests import objects
from tests.objects import block, pods

ROUTED = {4: "172.30.0.0/24", 6: "fd30::/64"}
LAPTOP = {4: "172.30.0.9", 6: "fd30::9"}
FORWARDS = "nodegate.dev/forwards"


def allow_forwarding(lab, value="true"):
    lab.api.patch(objects.namespace(lab.namespace), {"metadata": {"labels": {"nodegate.dev/allow-forwarding": value}}})
    lab.settle()


@pytest.fixture
def start_vpn(lab):
    """Returns the pod, and a laptop at the other end of its tunnel."""
    laptop = Netns()

    def start(forwards):
        vpn = lab.pod("vpn", annotations={FORWARDS: forwards} if forwards else {})
        vpn.sysctl("ipv4/ip_forward=1", "ipv6/conf/all/forwarding=1")
        vpn.ip(f"link add tunnel type veth peer eth0 netns {laptop.path}", "link set tunnel up")
        laptop.ip("link set eth0 up")
        for version, gateway, length in ((4, "172.30.0.1", 24), (6, "fd30::1", 64)):
            vpn.ip(f"address add {gateway}/{length} dev tunnel")
            laptop.ip(f"address add {LAPTOP[version]}/{length} dev eth0", f"route add default via {gateway}")
            # With no bridge the pod's address is not on a link, so the route names the interface too.
            device = "" if lab.main_plugin == "bridge" else f"dev {vpn.result['interfaces'][0]['name']} onlink"
            lab.n1.ip(f"route replace {ROUTED[version]} via {vpn.addresses[version]} {device}")
        lab.servers.serve(laptop, "laptop", 8080)
        return vpn, laptop

    yield start
    lab.servers.stop(laptop)
    laptop.close()


def messages(lab, pod, reason):
    return [event["message"] for event in lab.api.events(pod.object) if event["reason"] == reason]


def test_a_declared_range_passes_both_ways_under_the_pods_own_policies(lab, start_vpn):
    allow_forwarding(lab)
    (_, laptop), web, other = start_vpn(",".join(ROUTED.values())), lab.pod("web"), lab.pod("other")
    for version in (4, 6):
        assert reaches(laptop, web.addresses[version]).client == LAPTOP[version]
        assert reaches(other, LAPTOP[version]).server == "laptop"
    with packets.open_stream(laptop, other.addresses[4]) as sock:
        only_web = [pods(app="web")]
        lab.policy("vpn", {"app": "vpn"}, ingress=[{"from": only_web}], egress=[{"to": only_web}])
        assert not packets.echoes(sock, 0.3)
    for version in (4, 6):
        assert reaches(laptop, web.addresses[version]) and reaches(web, LAPTOP[version])
        assert blocked(laptop, other.addresses[version]) and blocked(other, LAPTOP[version])
    # To other pods' policies the laptop is an address, and not the VPN pod.
    lab.policy("web", {"app": "web"}, ingress=[{"from": [pods(app="vpn"), block(ROUTED[6])]}])
    assert blocked(laptop, web.addresses[4]) and reaches(laptop, web.addresses[6])
    with packets.open_stream(laptop, web.addresses[6]) as sock:
        allow_forwarding(lab, None)
        assert not packets.echoes(sock, 0.3)


def test_addresses_of_pods_nodes_and_services_are_taken_out_of_the_range(lab, start_vpn):
    allow_forwarding(lab)
    (vpn, _), web, other = start_vpn("0.0.0.0/0"), lab.pod("web"), lab.pod("other")
    service = lab.service("later", 80, type="ClusterIP", externalIPs=["203.0.113.5"])
    forged = [other.addresses[4], "10.42.2.77", lab.n2.addresses[4], service["spec"]["clusterIP"], "203.0.113.5"]
    lab.n1.ip("address replace 169.254.20.10/32 dev lo")  # The Node's object does not list this one.
    forged.append("169.254.20.10")
    lab.settle()
    for source in (*forged, "203.0.113.6"):
        packets.send(vpn, packets.ip(source, web.addresses[4]) / UDP(sport=5, dport=8080) / b"routed")
    eventually(lambda: [datagram.client for datagram in lab.servers.heard_with(b"routed")], ["203.0.113.6"])
    # The same addresses from anywhere else are not subject to this pod's policies.
    lab.policy("vpn", {"app": "vpn"}, ingress=[], egress=[])
    lab.servers.serve(lab.client, "outside", 9000)
    assert reaches(web, lab.client.addresses[4], 9000)


def test_without_the_annotation_an_event_names_it(lab, start_vpn):
    (vpn, laptop), web = start_vpn(""), lab.pod("web")
    assert blocked(laptop, web.addresses[4])
    (message,) = eventually(lambda: messages(lab, vpn, "ForgedSource"))
    assert LAPTOP[4] in message and FORWARDS in message and "nodegate.dev/allow-forwarding" in message


def test_a_refused_annotation_gets_an_event_and_lets_nothing_pass(lab, start_vpn):
    (vpn, laptop), web = start_vpn(ROUTED[4]), lab.pod("web")
    assert blocked(laptop, web.addresses[4])
    eventually(lambda: any("label the Namespace" in text for text in messages(lab, vpn, "ForwardingRefused")))
    allow_forwarding(lab)
    assert reaches(laptop, web.addresses[4])
    lab.api.patch(vpn.object, {"metadata": {"annotations": {FORWARDS: f'{ROUTED[4]},"; flush ruleset'}}})
    eventually(lambda: any("is not a CIDR" in text for text in messages(lab, vpn, "ForwardingRefused")))
    assert blocked(laptop, web.addresses[4])


def test_a_range_within_the_pod_cidrs_gets_an_event(lab):
    allow_forwarding(lab)
    pod = lab.pod("pod", annotations={FORWARDS: "10.42.1.128/25"})
    (message,) = eventually(lambda: messages(lab, pod, "ForwardingRefused"))
    assert "10.42.1.128/25" in message


def test_a_pod_may_answer_neighbour_discovery_for_its_ranges_alone(lab):
    if lab.main_plugin != "bridge":
        pytest.skip("a routed pod has no neighbours")
    allow_forwarding(lab)
    pod, web = lab.pod("pod", annotations={FORWARDS: "172.31.0.4/31,fd31::4/127"}), lab.pod("web")
    for address in ("172.31.0.5", "fd31::5", "172.31.0.6", "fd31::6"):
        pod.ip(f"address add {address} dev eth0")
        lab.n1.ip(f"route replace {address} dev cni0")
    assert reaches(web, "172.31.0.5") and reaches(web, "fd31::5")
    for undeclared in ("172.31.0.6", "fd31::6"):
        assert blocked(web, undeclared)
        assert "lladdr" not in lab.n1.run("ip", "neighbour", "show", undeclared)


def test_an_undeclared_address_gets_an_event_although_only_its_arp_is_dropped(lab):
    if lab.main_plugin != "bridge":
        pytest.skip("a routed pod has no neighbours")
    pod, web = lab.pod("pod"), lab.pod("web")
    pod.ip("address add 172.31.0.5/32 dev eth0")
    assert blocked(pod, web.addresses[4], source="172.31.0.5")
    (message,) = eventually(lambda: messages(lab, pod, "ForgedSource"))
    assert "172.31.0.5" in message


def test_drops_and_explain_name_the_routing_pods_policy(lab, start_vpn):
    allow_forwarding(lab)
    (_, laptop), web = start_vpn(ROUTED[4]), lab.pod("web")
    lab.policy("vpn", {"app": "vpn"}, ingress=[], egress=[])
    command = (installed("nodegate"), "drops", "--run-dir", lab.n1.run_dir, "-o", "json")
    with lab.n1.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as drops:
        try:
            drops.stderr.readline()
            assert blocked(laptop, web.addresses[4])
            assert json.loads(drops.stdout.readline())["policies"] == [lab.key("vpn")]
        finally:
            drops.kill()
    explained = lab.command("explain", LAPTOP[4], web.key, 8080, "--kubeconfig", lab.api.admin).stdout
    assert f"Egress from {lab.key('vpn')}, if that pod routes it: denied" in explained
