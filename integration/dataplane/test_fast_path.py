"""The traffic tests of Services and policies again with the fast path on, and what is particular to it."""

import os
import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from scapy.layers.inet import TCP, UDP

from integration.dataplane.test_marks import *  # noqa: F403
from integration.lab import packets
from integration.lab.apiserver import KUBERNETES
from integration.lab.cluster import blocked, eventually
from integration.lab.neighbours import chain, foreign_table
from integration.loadbalancer.test_lb_traffic import *  # noqa: F403
from integration.policy.test_policy_traffic import *  # noqa: F403
from nodegate.demo.traffic import connect

LAB = {"flags": ("--fast-path", "on")}


def fast_path_packets(node):
    return node.agent.metric("fast_path_packets_total")


def host_interface(pod):
    _bridge, veth, _eth0 = pod.result["interfaces"]
    return veth["name"]


def until_fast(node, sock):
    def is_fast():
        before = fast_path_packets(node)
        assert all(packets.echoes(sock) for _ in range(50))
        return fast_path_packets(node) - before >= 70  # One direction alone would make about 50.

    eventually(is_fast)


@pytest.mark.parametrize("policy", ["Local", "Cluster"])
def test_balanced_flows_are_carried_with_right_checksums(lab, policy):
    pod = lab.pod("web")
    lab.service("web", 80, "80/UDP", backends=[pod], externalTrafficPolicy=policy)
    for netns in (pod, lab.client):
        netns.run("ethtool", "-K", "eth0", "tx", "off")
    for address in lab.n1.addresses.values():
        for protocol, layer in (("tcp", TCP), ("udp", UDP)):
            with (
                packets.open_stream(lab.client, address, 80, protocol) as sock,
                packets.Capture(pod) as there,
                packets.Capture(lab.client) as back,
            ):
                until_fast(lab.n1, sock)
                for frame in there.containing(b"ping")[-10:] + back.containing(b"ping")[-10:]:
                    again = frame.copy()
                    del again[layer].chksum
                    if again.payload.version == 4:
                        del again.payload.chksum
                    assert bytes(again) == bytes(frame)
                    assert (frame.payload.ttl if frame.payload.version == 4 else frame.payload.hlim) == 63
    lab.client.run("ethtool", "-K", "eth0", "tx", "on")


@pytest.mark.parametrize("version", [4, 6])
def test_a_bulk_transfer_with_gso_arrives_whole(lab, version):
    pod, data = lab.pod("web", serves=()), os.urandom(30 << 20)
    lab.service("web", 80, backends=[pod])
    before = fast_path_packets(lab.n1)
    with pod.socket(socket.AF_INET6, socket.SOCK_STREAM) as listener, ThreadPoolExecutor() as pool:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("::", 8080))
        listener.listen()
        with connect(lab.client, lab.n1.addresses[version], 80, seconds=60) as near, listener.accept()[0] as far:
            received = pool.submit(far.makefile("rb").read, len(data))
            near.sendall(data)
            assert received.result() == data
    assert fast_path_packets(lab.n1) > before + 100


def test_unusual_packets_take_the_normal_path(lab):
    lab.service("web", "80/UDP", backends=[lab.pod("web")])
    with packets.open_stream(lab.client, lab.n1.addresses[4], 80, "udp") as sock:
        until_fast(lab.n1, sock)
        big = os.urandom(4000)
        sock.send(big)
        assert sock.recv(9000).endswith(big)
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, b"\1\1\1\0")
        assert packets.echoes(sock)
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, b"")
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 1)
        assert not packets.echoes(sock, 0.3)


def test_a_long_fast_flow_outlives_conntracks_time_out_and_closes_cleanly(lab):
    lab.service("web", 80, backends=[lab.pod("web")])
    lab.start_kube_proxy(lab.n1, "iptables")
    eventually(lambda: "KUBE-FORWARD" in lab.n1.run("iptables-save"), seconds=90)
    lab.n1.sysctl("netfilter/nf_conntrack_tcp_timeout_established=6")
    with packets.open_stream(lab.client, lab.n1.addresses[4], 80) as sock:
        until_fast(lab.n1, sock)
        end, port = time.monotonic() + 8, sock.getsockname()[1]
        while time.monotonic() < end:
            assert packets.echoes(sock)
            time.sleep(0.002)
        sock.shutdown(socket.SHUT_WR)
        assert sock.recv(1) == b""
    eventually(lambda: "TIME_WAIT" in lab.n1.run("conntrack", "-L", "-p", "tcp", "--sport", port))
    lab.n1.sysctl("netfilter/nf_conntrack_tcp_timeout_established=432000")
    lab.processes[-1].kill()
    lab.processes.pop().wait()
    lab.n1.attempt(KUBERNETES / "kube-proxy", "--cleanup")


def test_a_reset_ends_a_fast_flow(lab):
    """Conntrack has not seen the packets before it, and must still take it for the flow's own."""
    pod = lab.pod("web", serves=())
    lab.service("web", 80, backends=[pod])
    with pod.socket(socket.AF_INET, socket.SOCK_STREAM) as listener:
        listener.bind(("", 8080))
        listener.listen()
        with connect(lab.client, lab.n1.addresses[4], 80) as near, listener.accept()[0] as far:
            before = fast_path_packets(lab.n1)
            for sender, receiver in ((near, far), (far, near)) * 100:
                sender.send(bytes(1000))
                assert receiver.recv(1000)
            assert fast_path_packets(lab.n1) > before + 100
            far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # So that closing resets.
            far.close()
            with pytest.raises(ConnectionResetError):
                near.recv(1)


def test_a_reused_address_does_not_inherit_a_fast_flow(lab):
    db, old = lab.pod("db"), lab.pod("old")
    lab.policy("others", {"app": "new"}, ingress=[])
    with packets.open_stream(db, old.addresses[4], protocol="udp") as sock:
        until_fast(lab.n1, sock)
        lab.remove(old)
        new = lab.pod("new", addresses=old.addresses.values())
        assert not packets.echoes(sock, 0.3)
        assert blocked(db, new.addresses[4], protocol="udp")


def test_shaped_pods_and_other_filters_are_left_alone(lab):
    shaped, other = lab.pod("shaped", annotations={"kubernetes.io/egress-bandwidth": "1M"}), lab.declare("other").wire()
    interfaces = [host_interface(shaped), host_interface(other)]
    lab.n1.run("tc", "qdisc", "add", "dev", host_interface(other), "clsact")
    lab.n1.run("tc", "filter", "add", "dev", host_interface(other), "ingress", "bpf", "bytecode", "1,6 0 0 0")
    assert other.call_nodegate("ADD").returncode == 0
    with packets.open_stream(lab.pod("a"), lab.pod("b").addresses[6]) as sock:
        until_fast(lab.n1, sock)
    shown = [lab.n1.run("tc", "filter", "show", "dev", interface, "ingress") for interface in interfaces]
    assert "nodegate" not in "".join(shown) and "bytecode" in shown[1]


def test_a_restart_and_turning_it_off_break_no_connection(lab):
    lab.service("web", 80, backends=[lab.pod("web")])
    with packets.open_stream(lab.client, lab.n1.addresses[4], 80) as sock:
        until_fast(lab.n1, sock)
        with packets.Repeating(lambda: packets.echoes(sock, 30)) as stream:
            lab.restart_agents(nodes=[lab.n1])
            eventually(lambda: fast_path_packets(lab.n1) > 20)
            lab.restart_agents("--fast-path", "off", nodes=[lab.n1])
            eventually(lambda: "clsact" not in lab.n1.run("tc", "qdisc"))
        assert set(stream.results) == {True} and packets.echoes(sock)


def test_where_it_cannot_load_nftables_serves(lab, monkeypatch):
    monkeypatch.setenv("BCC_KERNEL_SOURCE", "/nowhere")
    lab.restart_agents("--log-format", "text", nodes=[lab.n1])
    monkeypatch.undo()
    assert "nowhere" in lab.n1.agent.status()["fastPath"]["state"]
    lab.service("web", 80, backends=[lab.pod("web")])
    packets.open_stream(lab.client, lab.n1.addresses[4], 80).close()


def test_a_pod_is_attached_before_its_add_returns(lab):
    """Attaching drops packets for a moment, which must not be the pod's first."""
    pod = lab.declare("pod").wire()
    assert pod.call_nodegate("ADD").returncode == 0
    lab.n1.agent.process.send_signal(signal.SIGSTOP)
    shown = lab.n1.run("tc", "filter", "show", "dev", host_interface(pod), "egress")
    lab.n1.agent.process.send_signal(signal.SIGCONT)
    assert "nodegate" in shown


@pytest.mark.parametrize(
    ("hook", "priority", "marking"),
    [
        ("prerouting", -150, "meta mark set 7"),
        ("forward", 0, "ct mark set 7"),
        ("postrouting", 300, "meta mark set 7"),
        ("prerouting", -150, "meta mark set 8"),
    ],
)
def test_a_flow_that_another_program_marks_stays_off_the_fast_path(lab, hook, priority, marking):
    client, server = lab.pod("client"), lab.pod("server", serves=(8080, 9000))
    rules = "counter seen {}\n" + chain(hook, priority, f"udp dport 9000 {marking}")
    rules += chain("forward", -150, "meta mark 8 meta mark set 0")  # This mark serves the routing decision alone.
    rules += chain("forward", 1, "udp dport 9000 counter name seen", "udp sport 9000 counter name seen")
    with (
        foreign_table(lab.n1, rules) as counted,
        packets.open_stream(client, server.addresses[4], 9000, "udp") as marked,
        packets.open_stream(client, server.addresses[4], 8080, "udp") as plain,
    ):
        until_fast(lab.n1, plain)
        assert all(packets.echoes(marked) for _ in range(200))
        assert counted("seen") == 2 * 201
