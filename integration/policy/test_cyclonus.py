"""Cyclonus's steps, replayed in order on two nodes, and judged by the packets that arrive in each pod.

Every step has its own source port. So a step need wait only for the packets that should arrive: one that should not
is recognised whenever it comes, also during a later step.
"""

import contextlib
import select
import socket
import struct
import time
from typing import NamedTuple

from scapy.layers.sctp import SCTP, SCTPChunkInit

from tests import cyclonus, objects

FIRST_SOURCE_PORT = 20000
PROTOCOL_NAMES = {socket.IPPROTO_TCP: "TCP", socket.IPPROTO_UDP: "UDP", socket.IPPROTO_SCTP: "SCTP"}
ETH_P_IP, SO_RCVBUFFORCE, SOL_PACKET, PACKET_STATISTICS = 0x0800, 33, 263, 6
SECONDS_FOR_STRAGGLERS = 0.3


class Packet(NamedTuple):
    protocol: str
    source: str
    source_port: int
    destination: str
    destination_port: int

    def reply(self):
        return Packet(self.protocol, self.destination, self.destination_port, self.source, self.source_port)


class Arrivals:
    """The TCP, UDP and SCTP packets that reach the pods."""

    def __init__(self):
        self._captures = {}  # By the pod's address.
        self._packets = set()

    def watch(self, pod):
        capture = pod.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        capture.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20)
        capture.bind(("eth0", ETH_P_IP))
        self._captures[pod.addresses[4]] = capture

    def stop_watching(self, pods):
        time.sleep(SECONDS_FOR_STRAGGLERS)
        self._read()
        for pod in pods:
            with self._captures.pop(pod.addresses[4]) as capture:
                _, dropped = struct.unpack("II", capture.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
            assert dropped == 0, "the capture overflowed, so a denied packet may have gone unseen"

    def take(self, awaited=frozenset(), seconds=20):
        """All that has come since the last call, once that includes the awaited packets or the time is up."""
        deadline = time.monotonic() + seconds
        self._read()
        while not awaited <= self._packets and time.monotonic() < deadline:
            select.select(self._captures.values(), [], [], 0.5)
            self._read()
        packets, self._packets = self._packets, set()
        return packets

    def _read(self):
        for address, capture in self._captures.items():
            with contextlib.suppress(BlockingIOError):
                while True:
                    self._note(address, capture.recv(2048))

    def _note(self, address, data):
        protocol, source, destination = struct.unpack_from("!9xB2x4s4s", data)
        # A bridge floods a frame to every pod while it does not know the right interface.
        if protocol in PROTOCOL_NAMES and socket.inet_ntoa(destination) == address:
            header_length = (data[0] & 0x0F) * 4
            source_port, destination_port = struct.unpack_from("!HH", data, header_length)
            sender = socket.inet_ntoa(source)
            self._packets.add(Packet(PROTOCOL_NAMES[protocol], sender, source_port, address, destination_port))


class Replay:
    """Takes the lab from one step's state to the next, by the fewest changes."""

    def __init__(self, lab, arrivals):
        self.pods = {}
        self._lab, self._arrivals = lab, arrivals
        self._last = cyclonus.Step("", {}, {}, {}, set())

    def move_to(self, step):
        self._change_namespaces(step.namespaces)
        self._change_pods(step.pods)
        self._change_policies(step.policies)
        self._last = step
        self._lab.settle()

    def _change_namespaces(self, namespaces):
        """One that the step lacks stays, empty: the lab has no controller that would finish its deletion."""
        lab = self._lab
        for name, body in namespaces.items():
            if body != self._last.namespaces.get(name):
                lab.api.put(body)
            if name not in lab.namespaces:
                lab.api.create(
                    {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": objects.meta(f"{name}/default")}
                )
                lab.namespaces.append(name)

    def _change_pods(self, bodies):
        for key in self.pods.keys() - bodies.keys():
            self._arrivals.stop_watching([self.pods[key]])
            self._lab.remove(self.pods.pop(key))
        for key, body in bodies.items():
            if key not in self.pods:
                self._start_pod(key, body)
            elif body != self._last.pods[key]:
                labels = dict.fromkeys(self._last.pods[key]["metadata"]["labels"]) | body["metadata"]["labels"]
                self._lab.api.patch(body, {"metadata": {"labels": labels}})

    def _start_pod(self, key, body):
        node = next(node for node in self._lab.nodes if node.name == body["spec"]["nodeName"])
        self.pods[key] = self._lab.pod(
            key,
            node,
            body["metadata"]["labels"],
            serves=cyclonus.PORTS,
            addresses=[body["status"]["podIP"]],
            ports=cyclonus.CONTAINER_PORTS,
        )
        self._arrivals.watch(self.pods[key])

    def _change_policies(self, policies):
        for key in self._last.policies.keys() - policies.keys():
            self._lab.api.delete(self._last.policies[key])
        for key, body in policies.items():
            if body != self._last.policies.get(key):
                self._lab.api.put(body)


def send(packet, sctp_inits):
    """Open a connection from the current network namespace. Return its socket."""
    if packet.protocol == "SCTP":  # The kernel may have no SCTP sockets.
        client = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_SCTP)
        client.sendto(sctp_inits[packet.destination_port], (packet.destination, 0))
        return client
    kind = socket.SOCK_STREAM if packet.protocol == "TCP" else socket.SOCK_DGRAM
    client = socket.socket(socket.AF_INET, kind | socket.SOCK_NONBLOCK)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    client.bind((packet.source, packet.source_port))
    client.connect_ex((packet.destination, packet.destination_port))
    if packet.protocol == "UDP":
        client.send(b"?")
    return client


@contextlib.contextmanager
def sending(pods, packets, source_port):
    """Send all at once. The sockets close afterwards, so no denied SYN is sent again under the next step's rules."""
    sctp_inits = {
        port: bytes(SCTP(sport=source_port, dport=port) / SCTPChunkInit(init_tag=1)) for port in cyclonus.PORTS
    }
    with contextlib.ExitStack() as sockets:
        for pod in pods:
            with pod.entered():
                for packet in packets:
                    if packet.source == pod.addresses[4]:
                        sockets.enter_context(send(packet, sctp_inits))
        yield


def first_packets(step, pods, source_port):
    """The first packet of each connection, and those packets that should arrive: the allowed ones and their replies."""
    sent, expected = [], set()
    for connection in step.connections():
        client, server = pods[connection.client].addresses[4], pods[connection.server].addresses[4]
        packet = Packet(connection.protocol, client, source_port, server, connection.port)
        sent.append(packet)
        if connection not in step.denied:
            expected.add(packet)
            if connection.protocol != "SCTP":  # Nothing serves SCTP.
                expected.add(packet.reply())
    return sent, expected


@cyclonus.needs_corpus
def test_real_packets_agree_with_every_step(lab):
    arrivals, allowed = Arrivals(), set()
    replay = Replay(lab, arrivals)
    for source_port, step in enumerate(cyclonus.steps(), FIRST_SOURCE_PORT + 1):
        replay.move_to(step)
        sent, expected = first_packets(step, replay.pods, source_port)
        allowed |= expected
        with sending(replay.pods.values(), sent, source_port):
            arrived = arrivals.take(expected)
        assert not arrived - allowed, f"denied packets arrived by {step.title}"
        assert not expected - arrived, f"allowed packets were lost in {step.title}"
        lab.servers.heard.clear()
    arrivals.stop_watching(replay.pods.values())
    assert not arrivals.take() - allowed, "denied packets arrived after the last step"
