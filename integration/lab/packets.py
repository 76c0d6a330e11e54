"""Packets that no ordinary socket would send, and streams that notice when they are cut."""

import contextlib
import re
import socket
import threading
import time

from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from nodegate.demo import traffic

from .emulation import SLOWDOWN

_SO_RCVBUFFORCE = 33


def ip(source, target, **fields):
    return (IPv6 if ":" in target else IP)(src=source, dst=target, **fields)


def mac_of(netns, interface="eth0"):
    return netns.run("ip", "-br", "link", "show", interface).split()[2]


def send_frame(netns, frame):
    with netns.socket(socket.AF_PACKET, socket.SOCK_RAW) as sock:
        sock.sendto(bytes(frame), ("eth0", 0))


def send(netns, packet):
    """Route a whole IP packet, whatever its source says."""
    family = socket.AF_INET6 if packet.version == 6 else socket.AF_INET
    with netns.socket(family, socket.SOCK_RAW, socket.IPPROTO_RAW) as sock:
        sock.sendto(bytes(packet), (packet.dst, 0))


class Capture(contextlib.AbstractContextManager):
    """What arrives at eth0 in a network namespace."""

    def __init__(self, netns):
        self._socket = netns.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 8 << 20)
        self._socket.bind(("eth0", socket.ETH_P_ALL))
        self._socket.setblocking(False)
        self._frames = []

    def __exit__(self, *_):
        self._socket.close()

    def containing(self, payload=b""):
        """Return the frames so far that contain these bytes."""
        return [Ether(frame) for frame in self.raw_frames() if payload in frame]

    def raw_frames(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                frame, (_interface, _protocol, packet_type, *_) = self._socket.recvfrom(1 << 17)
                if packet_type != socket.PACKET_OUTGOING:
                    self._frames.append(frame)
        return self._frames


def echoes(sock, seconds=10):
    """Whether an open connection, or a UDP flow, still works."""
    sock.settimeout(seconds * SLOWDOWN)
    try:
        sock.send(b"ping")
        return sock.recv(4096).endswith(b"ping")
    except OSError:
        return False


def open_stream(netns, address, port=8080, protocol="tcp"):
    sock = traffic.connect(netns, address, port, protocol, 10)
    assert traffic.greeting(sock)
    return sock


class Repeating(contextlib.AbstractContextManager):
    """Does something again and again in the background, and keeps each result."""

    def __init__(self, action, pause=0.005):
        self.results = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(action, pause), daemon=True)
        self._thread.start()

    def _run(self, action, pause):
        while not self._stopping.is_set():
            try:
                self.results.append(action())
            except Exception as error:
                self.results.append(error)
            time.sleep(pause)

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()


def rules(node):
    """Our tables, without what changes by itself: counters, what packets add, and the order of things."""
    text = "".join(
        node.attempt("nft", "-s", "list", "table", family, "nodegate").stdout for family in ("inet", "bridge")
    )
    text = re.sub(r"offset \d+ \. ct original", "GENERATION . ct original", text)
    text = re.sub(r"(flags dynamic[^}]*?)\t\telements = \{[^}]*\}\n", r"\1", text)
    blocks = re.findall(r"^\t((?:set|map|chain) \S+) \{\n(.*?)^\t\}$", text, re.DOTALL | re.MULTILINE)
    listed = []
    for name, body in blocks:
        if name.startswith("chain"):
            listed.append((name, body))
        else:
            listed.append((name, sorted(re.split(r"\s*[,\n{}]\s*", body))))
    return sorted(listed)
