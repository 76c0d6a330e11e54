"""Servers that say who they are and whom they see, and clients that try once."""

import contextlib
import enum
import selectors
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from nodegate.model import nets

from .netns import Netns

FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}
_MAX_DATAGRAM = 65535
_TCPI_TOTAL_RETRANS = slice(100, 104)  # Its place in `struct tcp_info`.


class Failure(enum.StrEnum):
    SILENT = "no answer"
    REFUSED = "refused"


class Answer(NamedTuple):
    """It is true if a server answered."""

    server: str  # The server's name, or a `Failure`.
    client: str = ""  # The source address that the server saw.
    port: int = 0  # The port on which the server listens.
    resent: int = 0  # How many SYNs were lost first.

    def __bool__(self) -> bool:
        return not isinstance(self.server, Failure)


class Datagram(NamedTuple):
    server: str
    client: str
    payload: bytes


class Servers:
    """All servers share one thread. A TCP server greets and then echoes; a UDP server answers each datagram."""

    def __init__(self) -> None:
        self.heard: list[Datagram] = []  # All that the UDP servers have received.
        self._selector = selectors.EpollSelector()
        self._netns_of: dict[socket.socket, Netns] = {}
        self._lock = threading.Lock()
        self._closed = False
        threading.Thread(target=self._run, daemon=True).start()

    def serve(self, netns: Netns, name: str, port: int, protocol: str = "tcp", address: str = "::") -> None:
        listener = netns.socket(FAMILIES[nets.version(address)], KINDS[protocol])
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address, port))
        if protocol == "tcp":
            listener.listen(1024)
        handle = self._accept if protocol == "tcp" else self._reply
        with self._lock:
            self._watch(listener, netns, partial(handle, name, port))

    def _watch(self, sock: socket.socket, netns: Netns, handle: Callable[[socket.socket], None]) -> None:
        sock.setblocking(False)
        self._netns_of[sock] = netns
        self._selector.register(sock, selectors.EVENT_READ, partial(handle, sock))

    def _drop(self, sock: socket.socket) -> None:
        del self._netns_of[sock]
        self._selector.unregister(sock)
        sock.close()

    def _run(self) -> None:
        while not self._closed:
            for key, _ in self._selector.select(0.2):
                with self._lock, contextlib.suppress(OSError):
                    if key.fileobj in self._netns_of:
                        key.data()

    def _accept(self, name: str, port: int, listener: socket.socket) -> None:
        sock, peer = listener.accept()
        self._watch(sock, self._netns_of[listener], self._echo)
        sock.send(f"{name} {port} {_plain_address(peer)}\n".encode())

    def _echo(self, sock: socket.socket) -> None:
        data = b""
        with contextlib.suppress(ConnectionError, TimeoutError):
            data = sock.recv(4096)
            sock.send(data)
        if not data:
            self._drop(sock)

    def _reply(self, name: str, port: int, sock: socket.socket) -> None:
        payload, peer = sock.recvfrom(_MAX_DATAGRAM)
        client = _plain_address(peer)
        self.heard.append(Datagram(name, client, payload))
        sock.sendto(f"{name} {port} {client}\n".encode() + payload, peer)


def _plain_address(peer: tuple[str, int]) -> str:
    """A dual-stack socket shows an IPv4 peer as an IPv4-mapped IPv6 address."""
    address, *_ = peer
    return address.removeprefix("::ffff:")


def connect(
    netns: Netns, address: str, port: int, protocol: str = "tcp", seconds: float = 5, source: str = ""
) -> socket.socket:
    sock = netns.socket(FAMILIES[nets.version(address)], KINDS[protocol])
    try:
        sock.settimeout(seconds)
        if source:
            sock.bind((source, 0))
        sock.connect((address, port))
    except OSError:
        sock.close()
        raise
    return sock


def greeting(sock: socket.socket) -> Answer:
    """Read a TCP server's greeting, or send a datagram and read the answer."""
    try:
        if sock.type == socket.SOCK_DGRAM:
            sock.send(b"?")
        first_line, _, _ = sock.recv(_MAX_DATAGRAM).partition(b"\n")
    except OSError as error:
        return _failure(error)
    match first_line.decode().split():
        case [server, port, client]:
            return Answer(server, client, int(port), _retransmissions(sock))
        case _:
            return Answer(Failure.REFUSED)


def _retransmissions(sock: socket.socket) -> int:
    if sock.type != socket.SOCK_STREAM:
        return 0
    tcp_info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCPI_TOTAL_RETRANS.stop)
    return int.from_bytes(tcp_info[_TCPI_TOTAL_RETRANS], sys.byteorder)


def probe(netns: Netns, address: str, port: int, protocol: str = "tcp", seconds: float = 5, source: str = "") -> Answer:
    """Connect once, and return who answered."""
    try:
        with connect(netns, address, port, protocol, seconds, source) as sock:
            return greeting(sock)
    except OSError as error:
        return _failure(error)


def _failure(error: OSError) -> Answer:
    return Answer(Failure.REFUSED if isinstance(error, ConnectionError) else Failure.SILENT)
