"""Packet and conntrack marks belong to other programs. test_fast_path.py runs these again with the fast path on."""

import socket

import pytest
from scapy.layers.inet import UDP

from integration.lab import packets
from integration.lab.cluster import blocked, reaches
from integration.lab.neighbours import chain, foreign_table
from nodegate.demo.traffic import connect
from tests.objects import pods

HOOKS = ("prerouting", "input", "forward", "output", "postrouting")
# Around conntrack, NAT and each of our own hooks, and at both ends.
PRIORITIES = (-2147483647, -199, -121, -99, -21, -19, -17, 79, 101, 121, 2147483646)


def everywhere(*rules):
    return "".join(chain(hook, priority, *rules) for hook in HOOKS for priority in PRIORITIES)


@pytest.fixture
def shop(lab):
    """A database that admits one pod, and Services of both traffic policies."""
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(app="good")]}])
    lab.policy("good", {"app": "good"}, egress=[{"to": [pods(app="db")]}])
    db, good, bad, web = lab.pod("db"), lab.pod("good"), lab.pod("bad"), lab.pod("web")
    lab.service("cluster", 80, backends=[lab.pod("far", lab.n2)])
    lab.service("local", 81, backends=[web], externalTrafficPolicy="Local")
    return db, good, bad, web


def assert_verdicts_and_translation(lab, db, good, bad, web):
    for version in (4, 6):
        assert reaches(good, db.addresses[version])
        assert blocked(bad, db.addresses[version]) and blocked(good, web.addresses[version])
        assert reaches(lab.client, lab.n1.addresses[version], 80).server == "far"
        assert reaches(lab.client, lab.n1.addresses[version], 81).client == lab.client.addresses[version]


def test_a_foreign_mark_never_allows_however_often_policies_change(lab):
    lab.policy("db", {"app": "db"}, ingress=[])
    db, _ = lab.pod("db"), lab.pod("other")
    lab.client.ip(f"route replace {lab.n1.pod_cidrs[0]} via {lab.n1.addresses[4]}")
    with foreign_table(lab.n1, chain("prerouting", -150, "ct state new ct mark set 0x300")):
        for number in range(260):
            lab.policy("unrelated", {"app": "other"}, ingress=[{"ports": [{"port": 1000 + number}]}])
            with connect(lab.client, db.addresses[4], 8080, "udp") as sock:
                sock.send(b"leak")
        assert reaches(lab.n1, db.addresses[4], protocol="udp")
    assert lab.servers.heard_with(b"leak") == []


@pytest.mark.parametrize("value", ["0xffffffff", "0"])
def test_verdicts_and_translation_ignore_what_others_write_at_every_hook(lab, shop, value):
    db, good, *_ = shop
    with foreign_table(lab.n1, everywhere(f"meta mark set {value}", f"ct mark set {value}")):
        assert_verdicts_and_translation(lab, *shop)
        with packets.open_stream(good, db.addresses[4]) as sock:
            assert all(packets.echoes(sock) for _ in range(40))
            lab.policy("db", {"app": "db"}, ingress=[])
            assert not packets.echoes(sock, 0.3)


@pytest.mark.parametrize("value", ["0x5a5a5a5a", "0xa5a5a5a5", "0"])
def test_others_see_only_the_marks_that_they_have_set(lab, shop, value):
    db, good, *_ = shop
    ours = "meta l4proto tcp"  # The overlay's own packets start with the mark of what they carry.
    setting = "".join(
        chain(hook, -2147483648, f"{ours} meta mark set {value}")
        + chain(hook, -199, f"{ours} ct state new ct mark set {value}").replace("chain ", "chain set_")
        for hook in ("prerouting", "output")
    )
    watching = everywhere(
        f"{ours} meta mark != {value} counter name changed",
        f"{ours} ct state established ct direction reply ct mark != {value} counter name changed",
        f"{ours} counter name seen",
    )
    lab.servers.serve(lab.n1, "host", 2222)
    # The agent's own connections are older than the table, and go on.
    watching = watching.replace(ours, f"{ours} tcp sport != 6443 tcp dport != 6443")
    with foreign_table(lab.n1, f"counter changed {{}}\ncounter seen {{}}\n{setting}{watching}") as counted:
        lab.n1.run("conntrack", "-F")
        changed_before = counted("changed")  # By flows that were older than the table.
        assert_verdicts_and_translation(lab, *shop)
        for client, address, port in ((good, db.addresses[4], 8080), (lab.client, lab.n1.addresses[4], 81)):
            with packets.open_stream(client, address, port) as sock:
                assert all(packets.echoes(sock) for _ in range(40))
        assert reaches(lab.client, lab.n1.addresses[4], 2222)
        assert counted("seen") > 1000 and counted("changed") == changed_before


def test_the_host_answers_by_the_link_that_connmark_has_chosen(lab):
    """The client's address is reachable only by the routing table for mark 1."""
    client_address = "198.51.100.7"
    lab.client.ip(f"address add {client_address}/32 dev lo")
    lab.n1.ip("rule add fwmark 1 table 101", f"route add default via {lab.client.addresses[4]} table 101")
    lab.servers.serve(lab.n1, "sshd", 2222)
    rules = chain("prerouting", -150, f"ip saddr {client_address} ct state new ct mark set 1")
    rules += chain("output", -150, "meta mark set ct mark", kind="route")
    try:
        with foreign_table(lab.n1, rules):
            assert reaches(lab.client, lab.n1.addresses[4], 2222, source=client_address).server == "sshd"
    finally:
        lab.n1.ip("rule delete fwmark 1 table 101", "route flush table 101")
        lab.client.ip(f"address delete {client_address}/32 dev lo")


def test_every_datagram_arrives_beside_a_full_tunnel_with_strict_reverse_paths(lab):
    """As wg-quick has it: what lacks the tunnel's mark is routed into the tunnel, also by the reverse path check."""
    peer, mark = "198.51.100.8", 51820
    lab.client.ip(f"address add {peer}/32 dev lo")
    lab.servers.serve(lab.client, "peer", 51820, "udp", peer)
    lab.n1.ip(
        "link add tunnel type veth peer tunnel-end",
        "link set tunnel up",
        "link set tunnel-end up",
        f"route add {peer}/32 via {lab.client.addresses[4]}",
        f"route add {peer}/32 dev tunnel table {mark}",
        f"rule add not fwmark {mark} table {mark}",
    )
    lab.n1.sysctl("ipv4/conf/all/src_valid_mark=1", "ipv4/conf/eth0/rp_filter=1")
    rules = chain("prerouting", -150, "meta l4proto udp meta mark set ct mark")
    rules += chain("postrouting", -150, f"meta l4proto udp meta mark {mark} ct mark set meta mark")
    try:
        with foreign_table(lab.n1, rules), lab.n1.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, mark)
            sock.settimeout(10)
            # Unconnected, as WireGuard's is. A connected socket remembers its route, and skips the check.
            sock.sendto(b"?", (peer, 51820))
            assert sock.recv(99)
            for _ in range(20):
                packets.send(
                    lab.client,
                    packets.ip(peer, lab.n1.addresses[4]) / UDP(sport=51820, dport=sock.getsockname()[1]) / b"in",
                )
            assert [sock.recv(9) for _ in range(20)] == [b"in"] * 20
    finally:
        lab.n1.sysctl("ipv4/conf/all/src_valid_mark=0", "ipv4/conf/eth0/rp_filter=0")
        lab.n1.ip(f"rule delete not fwmark {mark} table {mark}", "link delete tunnel", f"route delete {peer}/32")
        lab.client.ip(f"address delete {peer}/32 dev lo")
