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

    def serve(self, place: Netns, name: str, port: int, protocol: str = "tcp", address: str = "::") -> None:
        listener = place.socket(FAMILIES[nets.version(address)], KINDS[protocol])
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address, port))
        if protocol == "tcp":
            listener.listen(1024)
        handle = self._accept if protocol == "tcp" else self._reply
        with self._lock:
            self._watch(listener, place, partial(handle, name, port))

    def _watch(self, link: socket.socket, place: Netns, handle: Callable[[socket.socket], None]) -> None:
        link.setblocking(False)
        self._netns_of[link] = place
        self._selector.register(link, selectors.EVENT_READ, partial(handle, link))

    def _drop(self, link: socket.socket) -> None:
        del self._netns_of[link]
        self._selector.unregister(link)
        link.close()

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
    place: Netns, address: str, port: int, protocol: str = "tcp", seconds: float = 5, source: str = ""
) -> socket.socket:
    link = place.socket(FAMILIES[nets.version(address)], KINDS[protocol])
    try:
        link.settimeout(seconds)
        if source:
            link.bind((source, 0))
        link.connect((address, port))
    except OSError:
        link.close()
        raise
    return link


def greeting(link: socket.socket) -> Answer:
    """Read a TCP server's greeting, or send a datagram and read the answer."""
    try:
        if link.type == socket.SOCK_DGRAM:
            link.send(b"?")
        first_line, _, _ = link.recv(_MAX_DATAGRAM).partition(b"\n")
    except OSError as error:
        return _failure(error)
    match first_line.decode().split():
        case [server, port, client]:
            return Answer(server, client, int(port), _retransmissions(link))
        case _:
            return Answer(Failure.REFUSED)


def _retransmissions(sock: socket.socket) -> int:
    if sock.type != socket.SOCK_STREAM:
        return 0
    tcp_info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCPI_TOTAL_RETRANS.stop)
    return int.from_bytes(tcp_info[_TCPI_TOTAL_RETRANS], sys.byteorder)


def probe(place: Netns, address: str, port: int, protocol: str = "tcp", seconds: float = 5, source: str = "") -> Answer:
    """Connect once, and return who answered."""
    try:
        with connect(place, address, port, protocol, seconds, source) as link:
            return greeting(link)
    except OSError as error:
        return _failure(error)


def _failure(error: OSError) -> Answer:
    return Answer(Failure.REFUSED if isinstance(error, ConnectionError) else Failure.SILENT)
