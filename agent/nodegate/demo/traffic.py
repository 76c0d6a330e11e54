"""Servers that say who they are and whom they see, and clients that try once."""

import contextlib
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
SILENT, REFUSED = "no answer", "refused"


class Answer(NamedTuple):
    server: str  # Its name, or SILENT or REFUSED.
    client: str = ""
    port: int = 0
    resent: int = 0  # How many SYNs were lost first.

    def __bool__(self) -> bool:
        return self.server not in (SILENT, REFUSED)


class Servers:
    """All servers share one thread. A TCP server greets and then echoes; a UDP server answers each datagram."""

    def __init__(self) -> None:
        self.heard: list[tuple[str, str, bytes]] = []  # Server, client's address and datagram.
        self._selector = selectors.EpollSelector()
        self._owners: dict[socket.socket, Netns] = {}
        self._lock = threading.Lock()
        self._closed = False
        threading.Thread(target=self._run, daemon=True).start()

    def serve(self, place: Netns, name: str, port: int, protocol: str = "tcp", address: str = "::") -> None:
        listener = place.socket(FAMILIES[nets.version(address)], KINDS[protocol])
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address, port))
        if protocol == "tcp":
            listener.listen(1024)
        with self._lock:
            self._watch(listener, place, partial(self._accept if protocol == "tcp" else self._reply, f"{name} {port}"))

    def stop(self, place: Netns | None = None) -> None:
        """Stop the servers in one place, or all for good."""
        with self._lock:
            self._closed = place is None
            for each in [each for each, owner in self._owners.items() if place in (None, owner)]:
                self._drop(each)

    def _watch(self, link: socket.socket, place: Netns, handle: Callable[[socket.socket], None]) -> None:
        link.setblocking(False)
        self._owners[link] = place
        self._selector.register(link, selectors.EVENT_READ, partial(handle, link))

    def _drop(self, link: socket.socket) -> None:
        del self._owners[link]
        self._selector.unregister(link)
        link.close()

    def _run(self) -> None:
        while not self._closed:
            for key, _ in self._selector.select(0.2):
                with self._lock, contextlib.suppress(OSError):
                    if key.fileobj in self._owners:
                        key.data()

    def _accept(self, greeting: str, listener: socket.socket) -> None:
        link, peer = listener.accept()
        self._watch(link, self._owners[listener], self._echo)
        link.send(f"{greeting} {peer[0].removeprefix('::ffff:')}\n".encode())

    def _echo(self, link: socket.socket) -> None:
        data = b""
        with contextlib.suppress(ConnectionError, TimeoutError):
            link.send(data := link.recv(4096))
        if not data:
            self._drop(link)

    def _reply(self, greeting: str, link: socket.socket) -> None:
        data, peer = link.recvfrom(65535)
        client = peer[0].removeprefix("::ffff:")
        self.heard.append((greeting.split()[0], client, data))
        link.sendto(f"{greeting} {client}\n".encode() + data, peer)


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
        words = link.recv(65535).partition(b"\n")[0].decode().split()
    except OSError as error:
        return _failure(error)
    if len(words) != 3:
        return Answer(REFUSED)
    details = (
        link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104) if link.type == socket.SOCK_STREAM else bytes(104)
    )
    return Answer(words[0], words[2], int(words[1]), int.from_bytes(details[100:], sys.byteorder))


def probe(place: Netns, address: str, port: int, protocol: str = "tcp", seconds: float = 5, source: str = "") -> Answer:
    try:
        with connect(place, address, port, protocol, seconds, source) as link:
            return greeting(link)
    except OSError as error:
        return _failure(error)


def _failure(error: OSError) -> Answer:
    return Answer(REFUSED if isinstance(error, ConnectionError) else SILENT)
