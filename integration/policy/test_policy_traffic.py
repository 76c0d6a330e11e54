"""NetworkPolicy on real packets. Other modules run these again on a routed network, and on the fast path."""

import socket
import time

import pytest
from scapy.layers.inet import UDP
from scapy.layers.inet6 import IPv6ExtHdrDestOpt
from scapy.layers.sctp import SCTP, SCTPChunkInit

from integration.lab import packets
from integration.lab.cluster import blocked, eventually, reaches
from nodegate.demo.traffic import connect
from tests.objects import block, pods

ON_BOTH_FAMILIES = pytest.mark.parametrize("version", [4, 6])
DB = {"app": "db"}


def test_with_no_policy_everything_passes_at_once(lab):
    first = lab.pod("first", status=False)
    for other in (lab.pod("near", status=False), lab.pod("far", lab.n2, status=False)):
        assert all(reaches(other, address) for address in first.addresses.values())


def test_namespace_and_pod_selectors_follow_label_changes(lab):
    team = lab.add_namespace({"team": "a"})
    db, own, guest, outsider = (
        lab.pod("db"),
        lab.pod("own"),
        lab.pod(f"{team}/guest", lab.n2),
        lab.pod(f"{team}/outsider"),
    )
    expression = {"matchExpressions": [{"key": "team", "operator": "In", "values": ["a", "b"]}]}
    both = {"namespaceSelector": expression, **pods(app="guest")}
    lab.policy("db", DB, ingress=[{"from": [{"podSelector": {"matchLabels": None}}, both]}])
    for address in db.addresses.values():
        assert reaches(own, address) and reaches(guest, address) and blocked(outsider, address)
    lab.api.patch(outsider.object, {"metadata": {"labels": {"app": "guest"}}})
    lab.settle()
    assert reaches(outsider, db.addresses[4])
    lab.api.patch(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team}}, {"metadata": {"labels": {"team": "c"}}}
    )
    lab.settle()
    assert blocked(guest, db.addresses[4]) and blocked(outsider, db.addresses[6])


@ON_BOTH_FAMILIES
def test_a_new_policy_cuts_the_forbidden_stream_both_ways_and_no_other(lab, version):
    db, good, bad = lab.pod("db"), lab.pod("good"), lab.pod("bad")
    with db.socket(socket.AF_INET6, socket.SOCK_STREAM) as listener:
        listener.bind(("::", 9000))
        listener.listen()
        with (
            packets.open_stream(good, db.addresses[version]) as kept,
            connect(bad, db.addresses[version], 9000) as near,
            listener.accept()[0] as far,
        ):
            for sender, receiver in ((near, far), (far, near)) * 40:
                sender.send(b".")
                assert receiver.recv(1)
            lab.policy("db", DB, ingress=[{"from": [pods(app="good")]}])
            for sender, receiver in ((far, near), (near, far)):
                sender.send(b"secret")
                receiver.settimeout(0.3)
                with pytest.raises(TimeoutError):
                    receiver.recv(9)
            assert packets.echoes(kept)


def test_a_late_answer_reaches_a_pod_with_no_ingress(lab):
    client, server = lab.pod("client"), lab.pod("server", lab.n2)
    lab.policy("closed", {"app": "client"}, ingress=[])
    with (
        server.socket(socket.AF_INET, socket.SOCK_DGRAM) as slow,
        connect(client, server.addresses[4], 9000, "udp") as sock,
    ):
        slow.bind(("", 9000))
        slow.settimeout(10)
        sock.send(b"?")
        _, peer = slow.recvfrom(1)
        time.sleep(3)
        lab.policy("unrelated", {"app": "client"}, ingress=[{"ports": [{"port": 1}]}])
        slow.sendto(b"!", peer)
        assert sock.recv(1) == b"!"


@pytest.mark.parametrize("direction", ["ingress", "egress"])
def test_a_port_name_means_each_pods_own_number(lab, direction):
    numbers, client = (8001, 8002, 8003), lab.pod("client")
    sidecar = {"name": "s", "image": "x", "restartPolicy": "Always", "ports": [{"name": "http", "containerPort": 8003}]}
    replicas = [
        lab.pod("a", lab.n1, DB, numbers, ports=[{"name": "http", "containerPort": 8001}]),
        lab.pod("b", lab.n2, DB, numbers, ports=[{"name": "http", "containerPort": 8002}]),
        lab.pod("c", lab.n1, DB, numbers, initContainers=[sidecar]),
    ]
    lab.policy(
        "named", DB if direction == "ingress" else {"app": "client"}, **{direction: [{"ports": [{"port": "http"}]}]}
    )
    for replica, own in zip(replicas, numbers, strict=True):
        for number in numbers:
            address = replica.addresses[6 if number % 2 else 4]
            if number == own:
                assert reaches(client, address, number)
            else:
                assert blocked(client, address, number)


def test_a_rule_that_matches_nothing_leaves_the_others_working(lab):
    db, client = lab.pod("db", serves=(8080, 9000, 9005, 9006)), lab.pod("client")
    blocks = [block("2001:db8::/32"), block("10.42.0.0/16", "10.42.2.0/24"), block("10.42.1.0/24")]
    ranged = {"from": blocks, "ports": [{"port": 9000, "endPort": 9005}]}
    lab.policy("db", DB, ingress=[{"ports": [{"port": "absent"}]}, {"from": [pods(app="absent")]}, ranged])
    assert reaches(client, db.addresses[4], 9000) and reaches(client, db.addresses[4], 9005)
    assert blocked(client, db.addresses[4], 9006) and blocked(client, db.addresses[4], 9000, "udp")
    assert blocked(client, db.addresses[6], 9000) and blocked(lab.pod("far", lab.n2), db.addresses[4], 9000)


def test_egress_is_judged_on_the_backends_port(lab):
    client, on_80, on_8080 = lab.pod("client"), lab.pod("a", serves=[80]), lab.pod("b")
    lab.policy("out", {"app": "client"}, egress=[{"ports": [{"port": 80}]}])
    service = lab.service("web", 80)
    lab.endpoints(service, on_80, port=80)
    assert reaches(client, lab.n1.addresses[4], 80).server == "a"
    lab.endpoints(service, on_8080)
    assert blocked(client, lab.n1.addresses[4], 80)


def test_the_pods_own_node_passes_and_no_other(lab):
    db = lab.pod("db")
    lab.declare("host", lab.n2, hostNetwork=True)
    lab.api.set_status(
        lab.sandboxes[-1].object, {"podIP": lab.n2.addresses[4], "podIPs": [{"ip": lab.n2.addresses[4]}]}
    )
    lab.policy("db", DB, ingress=[{"from": [pods(app="host")]}], egress=[])
    for version, address in db.addresses.items():
        assert all(
            reaches(lab.n1, address, source=source)
            for source in ("", lab.n1.addresses[version], lab.n1.networks[version])
        )
        assert blocked(lab.n2, address)
    lab.policy("db", DB, ingress=[{"from": [block(f"{lab.n2.networks[4]}/32")]}])
    assert reaches(lab.n2, db.addresses[4])


def test_egress_to_the_node_is_policed(lab):
    pod = lab.pod("pod")
    lab.servers.serve(lab.n1, "host", 9000)
    lab.policy("out", egress=[{"to": [block(f"{lab.n1.addresses[4]}/32")]}])
    assert reaches(pod, lab.n1.addresses[4], 9000)
    assert blocked(pod, "10.42.1.1", 9000) and blocked(pod, lab.n1.addresses[6], 9000)


def test_neighbour_discovery_and_path_mtu_errors_pass_full_isolation(lab):
    lab.servers.serve(lab.client, "outside", 9000, "udp")
    rule = {"ports": [{"port": 8080}, {"port": 9000, "protocol": "UDP"}]}
    lab.policy("both", ingress=[rule], egress=[rule])
    client, server = lab.pod("a"), lab.pod("b")
    for netns in (client, server):
        netns.ip("neighbour flush all")
    assert reaches(client, server.addresses[6])
    lab.n1.ip(f"route add {lab.client.addresses[6]} dev eth0 mtu lock 1300")
    with connect(client, lab.client.addresses[6], 9000, "udp") as sock:
        sock.send(bytes(1380))
        eventually(lambda: "mtu 1300" in client.run("ip", "route", "get", lab.client.addresses[6]))
    lab.n1.ip(f"route delete {lab.client.addresses[6]}")


@ON_BOTH_FAMILIES
def test_fragments_and_extension_headers_get_their_ports_verdict(lab, version):
    db, client = lab.pod("db", serves=(8080, 9000)), lab.pod("client")
    lab.policy("db", DB, ingress=[{"ports": [{"port": 8080, "protocol": "UDP"}]}])
    header = packets.ip(client.addresses[6], db.addresses[6]) / IPv6ExtHdrDestOpt()
    with packets.Capture(db) as capture:
        for port, fill in ((9000, b"D"), (8080, b"A")):
            with connect(client, db.addresses[version], port, "udp") as sock:
                sock.send(fill * 4000)
            packets.send(client, header / UDP(sport=5, dport=port) / (fill * 9))
        eventually(lambda: sorted(datagram.payload for datagram in lab.servers.heard), [b"A" * 9, b"A" * 4000])
        assert not capture.containing(b"D" * 9)


def test_sctp_is_its_own_protocol(lab):
    db, client = lab.pod("db", serves=(443, 3301)), lab.pod("client")
    lab.policy("db", DB, ingress=[{"ports": [{"port": 3301, "protocol": "SCTP"}, {"port": 443}]}])
    assert reaches(client, db.addresses[4], 443) and blocked(client, db.addresses[4], 3301)
    with packets.Capture(db) as capture:
        for port in (443, 3301):
            header = packets.ip(client.addresses[4], db.addresses[4])
            packets.send(client, header / SCTP(sport=4000, dport=port) / SCTPChunkInit(init_tag=0x61626364))
        assert eventually(lambda: capture.containing(b"abcd"))[0][SCTP].dport == 3301


@ON_BOTH_FAMILIES
def test_a_forged_source_is_dropped_even_inside_an_open_flow(lab, version):
    db, good, bad = lab.pod("db"), lab.pod("good"), lab.pod("bad")
    lab.policy("db", DB, ingress=[{"from": [pods(app="good")]}])
    unused = {4: "10.42.1.254", 6: "fd42:0:0:1::fffe"}[version]
    with packets.open_stream(good, db.addresses[version], protocol="udp") as flow:
        assert all(packets.echoes(flow) for _ in range(40))
        for source in (good.addresses[version], unused, lab.n1.addresses[version]):
            for target in (db, good):
                header = packets.ip(source, target.addresses[version])
                packets.send(bad, header / UDP(sport=flow.getsockname()[1], dport=8080) / b"forged")
        assert reaches(bad, good.addresses[version], protocol="udp") and packets.echoes(flow)
    time.sleep(0.2)
    assert not lab.servers.heard_with(b"forged")


def test_a_pods_address_is_refused_from_outside_the_node(lab):
    db, good = lab.pod("db"), lab.pod("good")
    outside = [block(cidr) for cidr in ("192.168.50.0/24", "fd50::/64")]
    lab.policy("db", DB, ingress=[{"from": [pods(app="good"), *outside]}])
    for version, cidr in zip((4, 6), lab.n1.pod_cidrs, strict=True):
        lab.servers.serve(lab.n1, "host", 8080, "udp", lab.n1.addresses[version])
        lab.client.ip(f"route replace {cidr} via {lab.n1.addresses[version]}")
        for target in (db.addresses[version], lab.n1.addresses[version]):
            assert reaches(good, target, protocol="udp")
            packets.send(lab.client, packets.ip(good.addresses[version], target) / UDP(sport=5, dport=8080) / b"forged")
            assert reaches(lab.client, target, protocol="udp")
        lab.client.ip(f"route delete {cidr}")
    assert not lab.servers.heard_with(b"forged")


@pytest.mark.parametrize("direction", ["ingress", "egress"])
def test_a_remembered_verdict_goes_with_the_rule_or_label_that_gave_it(lab, direction):
    """With this many policies a pod's verdicts are cached."""
    server, client = lab.pod("server"), lab.pod("client")
    own, peer, peers_field = (server, client, "from") if direction == "ingress" else (client, server, "to")
    selects, name = own.object["metadata"]["labels"], peer.name
    for number in range(10):
        lab.policy(f"p{number}", selects, **{direction: [{peers_field: [pods(app=f"absent-{number}")]}]})

    def remove_the_rule():
        lab.policy("last", selects, **{direction: []})

    def relabel_the_peer():
        lab.api.patch(peer.object, {"metadata": {"labels": {"app": "other"}}})
        lab.settle()

    for forbid in (remove_the_rule, relabel_the_peer):
        lab.policy("last", selects, **{direction: [{peers_field: [pods(app=name)]}]})
        with (
            packets.open_stream(client, server.addresses[4]) as stream,
            packets.open_stream(client, server.addresses[6], protocol="udp") as datagrams,
        ):
            assert all(packets.echoes(sock) for sock in (stream, datagrams) * 5)
            assert client.addresses[4] in lab.n1.run("nft", f"list set inet nodegate allowed_{direction}_tcp4")
            forbid()
            assert not packets.echoes(stream, 0.3) and not packets.echoes(datagrams, 0.3)
