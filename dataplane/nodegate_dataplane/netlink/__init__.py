"""Plain netlink messages, for the paths on which pyroute2's message classes cost too much.

It uses the standard library alone, because the host's copy of the plugin carries it.
"""

import os
import socket
import struct
from collections.abc import Iterable, Iterator

ROUTE, SOCK_DIAG, NETFILTER = 0, 4, 12
REQUEST, ACK, DUMP, CREATE = 0x1, 0x4, 0x300, 0x400
NFTABLES = 10 << 8
FAMILY_NUMBERS = {"inet": 1, "bridge": 7}
HEADER = struct.Struct("=IHHII")

Command = tuple[int, int, bytes]  # An nftables message's type, flags and body.

_ERROR, _DONE, _BATCH_BEGIN, _BATCH_END = 2, 3, 16, 17
_ATTRIBUTE = struct.Struct("=HH")
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 32, 33


def attribute(kind: int, payload: bytes) -> bytes:
    return _ATTRIBUTE.pack(4 + len(payload), kind) + payload + bytes(-len(payload) % 4)


def nested(kind: int, *parts: bytes) -> bytes:
    return attribute(kind | 0x8000, b"".join(parts))


def text(kind: int, value: str) -> bytes:
    return attribute(kind, value.encode() + b"\0")


def each_attribute(data: bytes, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    while offset + 4 <= len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        if length < 4:
            return
        yield kind & 0x3FFF, data[offset + 4 : offset + length]
        offset += (length + 3) & ~3


def attributes(data: bytes, offset: int = 0) -> dict[int, bytes]:
    return dict(each_attribute(data, offset))


def messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the body of each message in a datagram."""
    offset = 0
    while offset + HEADER.size <= len(data):
        length, kind = HEADER.unpack_from(data, offset)[:2]
        if length < HEADER.size:
            return
        yield kind, data[offset + HEADER.size : offset + length]
        offset += (length + 3) & ~3


def netfilter_header(family: int, resource: int = 0) -> bytes:
    return struct.pack("!BBH", family, 0, resource)


def _message(kind: int, flags: int, body: bytes) -> bytes:
    return HEADER.pack(HEADER.size + len(body), kind, REQUEST | flags, 0, 0) + body


def _check(kind: int, body: bytes) -> bool:
    """Raise the error that a message reports, and say whether it ends an answer."""
    if kind in (_ERROR, _DONE) and (code := -struct.unpack_from("=i", body)[0]):
        raise OSError(code, os.strerror(code))
    return kind in (_ERROR, _DONE)


class Netlink(socket.socket):
    def __init__(self, protocol: int, groups: int = 0, receive_buffer: int = 0, fileno: int | None = None) -> None:
        super().__init__(socket.AF_NETLINK, socket.SOCK_RAW, protocol, fileno)
        if not self.getsockname()[0]:
            self.bind((0, groups))
        if receive_buffer:
            self.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, receive_buffer)

    def ask(self, kind: int, flags: int, body: bytes) -> Iterator[bytes]:
        """Yield the bodies of the answer to a DUMP or an ACK request. The caller must read them all."""
        self.send(_message(kind, flags, body))
        while True:
            for answer_kind, answer in messages(self.recv(1 << 16)):
                if _check(answer_kind, answer):
                    return
                yield answer

    def tell(self, kind: int, body: bytes) -> None:
        list(self.ask(kind, ACK, body))

    def transact(self, commands: Iterable[Command], *, dry_run: bool = False) -> None:
        """Run nftables commands as one transaction."""
        edge = netfilter_header(0, NFTABLES >> 8)
        inner = (_message(NFTABLES | kind, flags, body) for kind, flags, body in commands)
        # The kernel checks a batch that has no end, and then undoes it.
        end = b"" if dry_run else _message(_BATCH_END, 0, edge)
        batch = b"".join((_message(_BATCH_BEGIN, 0, edge), *inner, end))
        if len(batch) > 1 << 16:
            self.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, len(batch))
        # The kernel runs the batch inside send(), and answers only what failed.
        self.send(batch)
        for answer in list(self.waiting()):
            for kind, body in messages(answer):
                _check(kind, body)

    def waiting(self) -> Iterator[bytes]:
        """Yield the datagrams that have already arrived."""
        try:
            while True:
                yield self.recv(1 << 16, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
