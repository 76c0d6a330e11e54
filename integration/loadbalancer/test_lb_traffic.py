"""What clients of a Service see. Other modules run these again beside kube-proxy, and on the fast path."""

import collections
import socket

import pytest
from scapy.layers.sctp import SCTP, SCTPChunkInit

from integration.lab import packets
from integration.lab.cluster import answerer, blocked, eventually, reaches
from nodegate.demo.traffic import connect, greeting, probe
from tests import objects

LOCAL = {"externalTrafficPolicy": "Local"}
DRAINING = {"ready": False, "serving": True, "terminating": True}
ON_BOTH_FAMILIES = pytest.mark.parametrize("version", [4, 6])


def test_cluster_policy_answers_on_every_node_and_masquerades(lab):
    lab.service("web", 80, "80/UDP", backends=[lab.pod("web")])
    for node in lab.nodes:
        for version, address in node.addresses.items():
            for protocol in ("tcp", "udp"):
                answer = reaches(lab.client, address, 80, protocol)
                assert answer.server == "web"
                assert answer.client != lab.client.addresses[version]


def test_udp_and_tcp_share_a_port_number(lab):
    lab.service("udp", "53/UDP", backends=[lab.pod("one")])
    lab.service("tcp", 53, 953, backends=[lab.pod("other")])
    found = [
        reaches(lab.client, lab.n1.addresses[4], *target).server for target in ((53, "udp"), (53, "tcp"), (953, "tcp"))
    ]
    assert found == ["one", "other", "other"]


@ON_BOTH_FAMILIES
def test_local_keeps_the_client_and_other_nodes_serve_only_their_own(lab, version):
    lab.api.set_status(
        lab.n1.object, {"addresses": [{"type": "ExternalIP", "address": "203.0.113.1"}]}, form="strategic-merge"
    )
    lab.service("web", 80, backends=[lab.pod("web")], allocateLoadBalancerNodePorts=False, **LOCAL)
    assert reaches(lab.client, lab.n1.addresses[version], 80).client == lab.client.addresses[version]
    assert blocked(lab.client, lab.n2.addresses[version], 80)
    assert reaches(lab.pod("caller", lab.n2), lab.n2.addresses[version], 80).server == "web"
    assert reaches(lab.n2, lab.n2.addresses[version], 80).server == "web"


@ON_BOTH_FAMILIES
def test_a_pod_calls_its_own_service_even_when_isolated(lab, version):
    web = lab.pod("web")
    lab.service("web", 80, backends=[web])
    assert reaches(lab.pod("neighbour"), lab.n1.addresses[version], 80).server == "web"
    lab.policy("closed", ingress=[], egress=[])
    assert reaches(web, lab.n1.addresses[version], 80).server == "web"


def test_no_endpoint_is_refused_at_once(lab):
    lab.servers.serve(lab.n1, "host", 81)
    lab.service("empty", 81, "81/UDP", annotations={"nodegate.dev/claim-host-ports": "true"})
    for address in lab.n1.addresses.values():
        assert reaches(lab.client, address, 81).server == "refused"
        assert reaches(lab.client, address, 81, "udp").server == "refused"


@pytest.mark.parametrize("policy", ["Cluster", "Local"])
def test_source_ranges_admit_one_client_and_close_the_other_family(lab, policy):
    ranges = [f"{lab.client.addresses[4]}/32", "198.51.100.0/24"]
    lab.service("web", 80, backends=[lab.pod("web")], loadBalancerSourceRanges=ranges, externalTrafficPolicy=policy)
    assert reaches(lab.client, lab.n1.addresses[4], 80)
    assert blocked(lab.stranger, lab.n1.addresses[4], 80)
    assert blocked(lab.client, lab.n1.addresses[6], 80)


def test_narrowing_the_ranges_cuts_only_the_excluded_stream(lab):
    service = lab.service("web", 80, backends=[lab.pod("web")])
    with (
        packets.open_stream(lab.client, lab.n1.addresses[6], 80) as kept,
        packets.open_stream(lab.stranger, lab.n1.addresses[6], 80) as cut,
    ):
        assert all(packets.echoes(stream) for stream in (kept, cut) * 40)
        annotation = {"service.beta.kubernetes.io/load-balancer-source-ranges": f"{lab.client.addresses[6]}/128"}
        lab.api.patch(service, {"metadata": {"annotations": annotation}})
        lab.settle()
        assert not packets.echoes(cut, 0.3)
        assert packets.echoes(kept)


def test_a_policy_on_the_clients_address_works_with_local(lab):
    lab.service("web", 80, backends=[lab.pod("web")], **LOCAL)
    lab.policy("one", ingress=[{"from": [objects.block(f"{lab.client.addresses[4]}/32")]}])
    assert reaches(lab.client, lab.n1.addresses[4], 80)
    assert blocked(lab.stranger, lab.n1.addresses[4], 80)


def test_a_terminating_pod_serves_until_a_ready_one_exists(lab):
    old, new = lab.pod("old"), lab.pod("new")
    service = lab.service(
        "web", 80, backends=[(old, DRAINING), (new, {"ready": False}), lab.pod("far", lab.n2)], **LOCAL
    )
    assert {reaches(lab.client, lab.n1.addresses[4], 80).server for _ in range(10)} == {"old"}
    lab.endpoints(service, (old, DRAINING), new)
    assert {reaches(lab.client, lab.n1.addresses[4], 80).server for _ in range(10)} == {"new"}


@ON_BOTH_FAMILIES
def test_a_udp_flow_follows_its_service_from_before_it_existed(lab, version):
    old, new = lab.pod("old"), lab.pod("new")
    with connect(lab.client, lab.n1.addresses[version], 5300, "udp", 0.2) as sock:
        assert not greeting(sock)
        service = lab.service("dns", "5300/UDP", backends=[old])
        for backends, expected in (([old], "old"), ([new], "new"), ([], "refused"), ([old], "old")):
            lab.endpoints(service, *backends)
            eventually(lambda: greeting(sock).server, expected)


def test_a_loopback_resolver_keeps_the_hosts_queries(lab):
    lab.servers.serve(lab.n1, "resolver", 53, "udp", "127.0.0.53")
    lab.service("dns", "53/UDP", backends=[lab.pod("dns")])
    assert reaches(lab.n1, "127.0.0.53", 53, "udp").server == "resolver"
    assert reaches(lab.client, lab.n1.addresses[4], 53, "udp").server == "dns"


def test_a_host_daemon_keeps_its_port(lab):
    lab.servers.serve(lab.n1, "sshd", 22)
    service = lab.service("git", 22, backends=[lab.pod("git")])
    eventually(lambda: lab.published(service), list(lab.n2.addresses.values()))
    eventually(lambda: any("listens on the host" in event["message"] for event in lab.api.events(service)))
    assert reaches(lab.client, lab.n1.addresses[4], 22).server == "sshd"
    assert reaches(lab.client, lab.n2.addresses[4], 22).server == "git"
    lab.servers.stop(lab.n1)
    eventually(lambda: answerer(lab.client, lab.n1.addresses[4], 22), "git")


@ON_BOTH_FAMILIES
def test_affinity_lasts_until_its_own_backend_goes(lab, version):
    pods = {name: lab.pod(name) for name in "abcd"}
    service = lab.service("web", 80, backends=pods.values(), sessionAffinity="ClientIP")

    def chosen():
        return {reaches(lab.client, lab.n1.addresses[version], 80).server for _ in range(12)}

    (first,) = chosen()
    del pods[next(name for name in pods if name != first)]
    lab.endpoints(service, *pods.values())
    assert chosen() == {first}
    del pods[first]
    lab.endpoints(service, *pods.values())

    def sticks_to_a_remaining_backend():
        names = chosen()
        return len(names) == 1 and names <= pods.keys()

    eventually(sticks_to_a_remaining_backend)


@ON_BOTH_FAMILIES
def test_sctp_is_translated(lab, version):
    pod = lab.pod("diameter")
    lab.service("diameter", "3868/SCTP", backends=[pod])
    header = packets.ip(lab.client.addresses[version], lab.n1.addresses[version])
    with packets.Capture(pod) as capture:
        packets.send(lab.client, header / SCTP(sport=4000, dport=3868) / SCTPChunkInit(init_tag=0x61626364))
        arrived = eventually(lambda: capture.containing(b"abcd"))[0]
    assert (arrived.payload.dst, arrived[SCTP].dport) == (pod.addresses[version], 8080)


def destination_of_next_datagram(sink):
    _data, [(_level, _type, in_pktinfo)], _flags, _sender = sink.recvmsg(1, 64)
    ipi_addr = in_pktinfo[8:12]
    return socket.inet_ntoa(ipi_addr)


@pytest.mark.parametrize("count", [3, 5, 1025])
def test_backends_get_even_shares(lab, count):
    """The backends are addresses of one outside machine, in several slices, and the Service has no selector."""
    targets = [f"172.30.{number // 200}.{number % 200 + 1}" for number in range(count)]
    lab.stranger.ip("route replace local 172.30.0.0/16 dev lo")
    lab.n1.ip(f"route replace 172.30.0.0/16 via {lab.stranger.addresses[4]}")
    service = lab.service("wide", f"{7000 + count}/UDP", families=["IPv4"])
    for start in range(0, count, 500):
        listed = [(address, "elsewhere") for address in targets[start : start + 500]]
        lab.api.put(objects.endpoint_slice(service, 4, listed, suffix=f"-{start}"))
    lab.settle()
    draws, shares = max(3000, 12 * count), collections.Counter()
    with lab.stranger.socket(socket.AF_INET, socket.SOCK_DGRAM) as sink:
        sink.setsockopt(socket.IPPROTO_IP, socket.IP_PKTINFO, 1)
        sink.bind(("", 8080))
        sink.settimeout(10)
        with lab.client.entered():
            for port in range(10000, 10000 + draws):
                with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
                    sock.bind(("", port))
                    sock.sendto(b".", (lab.n1.addresses[4], 7000 + count))
                shares[destination_of_next_datagram(sink)] += 1
    lab.n1.run("conntrack", "-D", "-p", "udp", "--dport", 7000 + count)
    mean = draws / count
    chi_squared = sum((shares[address] - mean) ** 2 / mean for address in targets)
    assert shares.keys() <= set(targets)
    assert chi_squared < count + 8 * (2 * count) ** 0.5 + 20  # Chance passes this less than once in a million runs.


def test_node_addresses_can_be_restricted(lab):
    lab.n1.ip("address replace 192.168.50.211/24 dev eth0")
    lab.service("web", 80, backends=[lab.pod("web")], annotations={"nodegate.dev/node-addresses": "192.168.50.211/32"})
    eventually(lambda: answerer(lab.client, "192.168.50.211", 80), "web")
    assert not probe(lab.client, lab.n1.addresses[4], 80, seconds=0.3)
    lab.n1.ip("address delete 192.168.50.211/24 dev eth0")
