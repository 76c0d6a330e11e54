"""What runs on plain flannel and must run here: untracked DNS, conntrack helpers, multicast, and VMs behind a pod."""

import contextlib
import socket
import struct

import pytest
from scapy.layers.inet import UDP
from scapy.layers.l2 import Ether

from integration.lab import packets
from integration.lab.cluster import blocked, eventually, reaches
from integration.lab.neighbours import chain, foreign_table
from nodegate.demo.netns import Netns
from nodegate.demo.traffic import FAMILIES, connect
from tests.objects import block, pods

LAB = {"nodes": 1}
DNS_CACHE = "169.254.20.10"
MDNS = {4: "224.0.0.251", 6: "ff02::fb"}


def heard(lab, server, payload):
    return any(datagram.server == server for datagram in lab.servers.heard_with(payload))


@pytest.fixture
def dns_cache(lab):
    lab.n1.ip(f"address replace {DNS_CACHE}/32 dev lo")
    for protocol in ("tcp", "udp"):
        lab.servers.serve(lab.n1, "cache", 53, protocol, DNS_CACHE)
    rules = chain("prerouting", -300, f"ip daddr {DNS_CACHE} th dport 53 notrack")
    rules += chain("output", -300, f"ip saddr {DNS_CACHE} th sport 53 notrack")
    with foreign_table(lab.n1, rules):
        yield


@pytest.mark.parametrize("protocol", ["udp", "tcp"])
def test_an_untracked_dns_cache_answers_where_egress_allows_it(lab, dns_cache, protocol):
    pod = lab.pod("pod")
    to_the_cache = {"to": [block(f"{DNS_CACHE}/32")], "ports": [{"port": 53, "protocol": protocol.upper()}]}
    for rule in (to_the_cache, {}):
        lab.policy("pod", ingress=[], egress=[rule])
        assert reaches(pod, DNS_CACHE, 53, protocol).server == "cache"
    lab.policy("pod", ingress=[], egress=[to_the_cache | {"ports": [{"port": 54}]}])
    before = lab.n1.agent.status()["drops"]["egress"]
    assert blocked(pod, DNS_CACHE, 53, protocol)
    assert lab.n1.agent.status()["drops"]["egress"] > before


@pytest.mark.parametrize("version", [4, 6])
def test_untracked_packets_between_pods_get_their_flows_verdict(lab, version):
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(app="good")]}], egress=[])
    lab.policy("good", {"app": "good"}, ingress=[], egress=[{"ports": [{"port": 8080, "protocol": "UDP"}]}])
    db, good, bad = lab.pod("db"), lab.pod("good"), lab.pod("bad")
    with (
        foreign_table(
            lab.n1, "".join(chain(hook, -300, "meta l4proto udp notrack") for hook in ("prerouting", "output"))
        ),
        packets.open_stream(good, db.addresses[version], protocol="udp") as sock,
    ):
        assert blocked(bad, db.addresses[version], protocol="udp")
        # It looks like an answer to a request that would be allowed, but there was no such request.
        packets.send(
            bad, packets.ip(bad.addresses[version], good.addresses[version]) / UDP(sport=8080, dport=8080) / b"x"
        )
        assert packets.echoes(sock) and reaches(lab.n1, good.addresses[version], protocol="udp")
        assert not heard(lab, "good", b"x")
        lab.policy("db", {"app": "db"}, ingress=[], egress=[])
        answer = UDP(sport=8080, dport=sock.getsockname()[1]) / b"late"
        packets.send(db, packets.ip(db.addresses[version], good.addresses[version]) / answer)
        assert not packets.echoes(sock, 0.3)
        with pytest.raises(TimeoutError):
            sock.recv(99)


@contextlib.contextmanager
def ftp_transfer(client, server, passive):
    """Yields both ends of a data connection that was announced on port 21."""
    with contextlib.ExitStack() as stack:

        def listen(netns, port):
            listener = stack.enter_context(netns.socket(socket.AF_INET, socket.SOCK_STREAM))
            listener.bind(("", port))
            listener.listen()
            listener.settimeout(10)
            return listener

        def say(speaker, hearer, line):
            speaker.sendall(f"{line}\r\n".encode())
            assert hearer.recv(200)

        control = listen(server, 21)
        near = stack.enter_context(connect(client, server.addresses[4], 21))
        far = stack.enter_context(control.accept()[0])
        say(far, near, "220 ready")
        say(near, far, "USER anonymous")
        listening, calling = (server, client) if passive else (client, server)
        listener = listen(listening, 40000)
        port_high, port_low = divmod(40000, 256)
        host_and_port = f"{listening.addresses[4].replace('.', ',')},{port_high},{port_low}"
        if passive:
            say(far, near, f"227 Entering Passive Mode ({host_and_port})")
        else:
            say(near, far, f"PORT {host_and_port}")
        opened = stack.enter_context(connect(calling, listening.addresses[4], 40000))
        yield opened, stack.enter_context(listener.accept()[0])


def passes(sender, receiver, seconds):
    sender.send(b".")
    receiver.settimeout(seconds)
    with contextlib.suppress(TimeoutError):
        return receiver.recv(1) == b"."
    return False


@pytest.mark.parametrize("passive", [True, False])
def test_an_ftp_transfer_lasts_as_long_as_its_control_connection_is_allowed(lab, passive):
    lab.policy("server", {"app": "server"}, ingress=[{"ports": [{"port": 21}]}], egress=[])
    server, client, unrelated = lab.pod("server"), lab.pod("client"), lab.pod("unrelated")
    helper = 'ct helper ftp { type "ftp" protocol tcp; }\n' + chain("prerouting", 0, 'tcp dport 21 ct helper set "ftp"')
    with foreign_table(lab.n1, helper), ftp_transfer(client, server, passive) as (one, other):
        lab.remove(unrelated)
        lab.policy("unrelated", {"app": "client"}, egress=[{}])
        assert passes(one, other, 10) and passes(other, one, 10)
        lab.restart_agents()
        assert passes(one, other, 10) and passes(other, one, 10)
        assert blocked(client, server.addresses[4])
        lab.policy("server", {"app": "server"}, ingress=[{"ports": [{"port": 22}]}], egress=[])
        assert not passes(one, other, 0.3) and not passes(other, one, 0.3)


class MdnsListener(contextlib.AbstractContextManager):
    def __init__(self, pod, version):
        self._socket = pod.socket(FAMILIES[version], socket.SOCK_DGRAM)
        self._socket.bind(("", 5353))
        self._socket.setblocking(False)
        self._heard = set()
        group = socket.inet_pton(FAMILIES[version], MDNS[version])
        with pod.entered():
            index = struct.pack("=I", socket.if_nametoindex("eth0"))
        if version == 4:
            self._socket.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group + bytes(4) + index)
        else:
            self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, group + index)

    def __exit__(self, *_):
        self._socket.close()

    def heard(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                self._heard.add(self._socket.recv(99).decode())
        return self._heard


def announce(pod, version):
    with pod.socket(FAMILIES[version], socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        sock.sendto(pod.name.encode(), (MDNS[version], 5353))


@pytest.mark.parametrize("version", [4, 6])
def test_multicast_is_delivered_where_a_rule_admits_its_sender_and_port(lab, version):
    def udp(port):
        return [{"port": port, "protocol": "UDP"}]

    rules = {
        "everyone": {},
        "friends": {"from": [pods(app="friend")], "ports": udp(5353)},
        "named": {"from": [pods(app="stranger")], "ports": udp("mdns")},
        "other-port": {"ports": udp(1900)},
        "tcp": {"ports": [{"port": 5353}]},
    }
    for name, rule in rules.items():
        lab.policy(name, {"app": name}, ingress=[rule])
    lab.policy("talker", {"app": "talker"}, egress=[{"ports": udp(5353)}])
    lab.policy("muted", {"app": "muted"}, egress=[{"ports": udp(53)}])
    named_port = [{"name": "mdns", "containerPort": 5353, "protocol": "UDP"}]
    with contextlib.ExitStack() as stack:
        listeners = {
            name: stack.enter_context(MdnsListener(lab.pod(name, ports=named_port), version)) for name in rules
        }
        for name in ("muted", "friend", "stranger", "talker"):
            announce(lab.pod(name), version)
        eventually(listeners["everyone"].heard, {"friend", "stranger", "talker"})
        found = {name: listener.heard() for name, listener in listeners.items() if name != "everyone"}
    assert found == {"friends": {"friend"}, "named": {"stranger"}, "other-port": set(), "tcp": set()}


def start_vm(lab, pod, mac):
    """As KubeVirt's bridge binding does: the pod's addresses move to a guest behind a bridge in the pod."""
    vm = Netns()
    pod.ip(
        "address flush dev eth0",
        "link add guests type bridge",
        f"link add tap type veth peer eth0 address {mac} netns {vm.path}",
        *(f"link set {interface} master guests up" for interface in ("eth0", "tap")),
        "link set eth0 type bridge_slave learning off",  # The node's bridge sends the guest's broadcasts back.
        "link set guests up",
    )
    vm.ip(f"address add {pod.addresses[4]}/24 dev eth0", f"address add {pod.addresses[6]}/64 dev eth0")
    vm.ip("link set eth0 up", "route add default via 10.42.1.1")
    for protocol in ("tcp", "udp"):
        lab.servers.serve(vm, "vm", 8080, protocol)
    lab.n1.ip("neighbour flush dev cni0")
    return vm


def test_a_vm_behind_a_pod_uses_its_own_mac_and_nobody_elses(lab):
    vm_mac = "02:00:00:00:77:01"
    lab.policy("both", {"role": "closed"}, ingress=[{"from": [pods(role="closed")]}])
    host, db, thief = (
        lab.pod("host", labels={"role": "closed"}),
        lab.pod("db", labels={"role": "closed"}),
        lab.pod("thief"),
    )
    vm = start_vm(lab, host, vm_mac)
    db.ip("neighbour flush all")
    for version in (4, 6):
        assert reaches(vm, db.addresses[version]).client == host.addresses[version]
        assert reaches(db, host.addresses[version]).server == "vm"
        assert blocked(thief, host.addresses[version])
    witness = lab.pod("witness")
    for sender, mac, source in (
        (vm, vm_mac, db.addresses[4]),
        (vm, packets.mac_of(db), host.addresses[4]),
        (thief, vm_mac, thief.addresses[4]),
    ):
        datagram = packets.ip(source, witness.addresses[4]) / UDP(sport=5, dport=8080) / b"forged"
        packets.send_frame(sender, Ether(src=mac, dst=packets.mac_of(witness)) / datagram)
    assert reaches(vm, witness.addresses[4], protocol="udp") and not heard(lab, "witness", b"forged")
    lab.servers.stop(vm)
    lab.remove(host)
    vm.close()
    restarted = start_vm(lab, lab.pod("successor"), vm_mac)
    assert reaches(restarted, witness.addresses[4])
    lab.servers.stop(restarted)


def test_a_reused_address_gets_no_answer_to_its_previous_owners_untracked_request(lab):
    lab.policy("client", {"app": "client"}, ingress=[])
    server, first = lab.pod("server"), lab.pod("first", labels={"app": "client"}, serves=())

    def send(sender, receiver, payload):
        for version in (4, 6):
            addresses = sender.addresses[version], receiver.addresses[version]
            packets.send(sender, packets.ip(*addresses) / UDP(sport=8080, dport=8080) / payload)

    with foreign_table(lab.n1, chain("prerouting", -300, "meta l4proto udp notrack")):
        send(first, server, b"request")
        eventually(lambda: heard(lab, "server", b"request"))
        lab.remove(first)
        second = lab.pod("second", labels={"app": "client"}, addresses=first.addresses.values())
        send(server, second, b"unasked")
        assert reaches(lab.n1, second.addresses[4], protocol="udp")  # So it has read all that came before.
        assert [data for name, _, data in lab.servers.heard if name == "second" and b"unasked" in data] == []
