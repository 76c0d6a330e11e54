"""A small netlink client on the standard library alone.

It serves start-up, CNI ADD, commits, failover, sweeps and `nodegate-unchain`, which cannot afford pyroute2.
Other netlink work goes through pyroute2 (see `pyroute.py`), except the list of chains in firewalls/nftables.py.
No request is written for both.

A message is a header and a body. A body is a fixed struct, followed by attributes. An attribute is a length, a type
and a payload, which may hold further attributes. Constants have the kernel's names, here and in the modules that use
this one, and tests/dataplane/test_kernel_constants.py compares them with the kernel's headers.
"""

import os
import socket
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodegate_dataplane.errors import KernelError

# linux/netlink.h
NETLINK_ROUTE, NETLINK_SOCK_DIAG, NETLINK_NETFILTER = 0, 4, 12
NLM_F_REQUEST, NLM_F_ACK, NLM_F_REPLACE, NLM_F_DUMP, NLM_F_CREATE = 0x1, 0x4, 0x100, 0x300, 0x400
NLMSG_ERROR, NLMSG_DONE = 2, 3
NLA_F_NESTED, NLA_TYPE_MASK = 0x8000, 0x3FFF
NLA_HDRLEN, NLMSG_HDRLEN = 4, 16
# linux/netfilter/nfnetlink.h
NFNL_SUBSYS_CTNETLINK, NFNL_SUBSYS_ULOG, NFNL_SUBSYS_NFTABLES = 1, 4, 10
NFNL_MSG_BATCH_BEGIN, NFNL_MSG_BATCH_END = 16, 17
NFNETLINK_V0 = 0
# asm/socket.h
SO_SNDBUFFORCE, SO_RCVBUFFORCE = 32, 33

_NLMSGHDR = struct.Struct("=IHHII")  # Length, type, flags, sequence number, the sender's port ID.
_NLATTR = struct.Struct("=HH")  # Length, type.
_NFGENMSG = struct.Struct("!BBH")  # Family, version, resource ID. Every netfilter body starts with it.
_LARGEST_DATAGRAM = 1 << 16
_NEEDS_THE_HOSTS_ROOT = (
    "this needs the host's own CAP_NET_ADMIN, which a user namespace, such as an unprivileged container, does not give"
)

type Attributes = dict[int, bytes]  # Payloads by type.


class Command(NamedTuple):
    """One step of an nftables transaction."""

    message_type: int  # NFT_MSG_...
    flags: int
    body: bytes


# Writing.


def attribute(attribute_type: int, payload: bytes) -> bytes:
    padding = bytes(-len(payload) % 4)
    return _NLATTR.pack(NLA_HDRLEN + len(payload), attribute_type) + payload + padding


def nested(attribute_type: int, *inner: bytes) -> bytes:
    return attribute(attribute_type | NLA_F_NESTED, b"".join(inner))


def text(attribute_type: int, value: str) -> bytes:
    return attribute(attribute_type, value.encode() + b"\0")


def native_u32(attribute_type: int, value: int) -> bytes:
    """Routing and tc take numbers in the host's byte order. Netfilter takes nearly all of them big-endian."""
    return attribute(attribute_type, struct.pack("=I", value))


def message(message_type: int, flags: int, body: bytes) -> bytes:
    return _NLMSGHDR.pack(NLMSG_HDRLEN + len(body), message_type, NLM_F_REQUEST | flags, 0, 0) + body


def netfilter_type(subsystem: int, message_type: int) -> int:
    return subsystem << 8 | message_type


def netfilter_header(family: int = socket.AF_UNSPEC, resource: int = 0) -> bytes:
    return _NFGENMSG.pack(family, NFNETLINK_V0, resource)


# Reading.


def messages(datagram: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the body of each message."""
    offset = 0
    while offset + NLMSG_HDRLEN <= len(datagram):
        length, message_type, _flags, _sequence, _sender = _NLMSGHDR.unpack_from(datagram, offset)
        if length < NLMSG_HDRLEN:
            return
        yield message_type, datagram[offset + NLMSG_HDRLEN : offset + length]
        offset += (length + 3) & ~3  # Rounded up to four bytes.


def sender_port_id(datagram: bytes) -> int:
    """For a notification, this names the socket whose request caused it."""
    _length, _type, _flags, _sequence, sender = _NLMSGHDR.unpack_from(datagram)
    return int(sender)


def attribute_list(data: bytes, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the payload of each attribute. In a list, every attribute has the same type."""
    while offset + NLA_HDRLEN <= len(data):
        length, attribute_type = _NLATTR.unpack_from(data, offset)
        if length < NLA_HDRLEN:
            return
        yield attribute_type & NLA_TYPE_MASK, data[offset + NLA_HDRLEN : offset + length]
        offset += (length + 3) & ~3  # Rounded up to four bytes.


def attributes(data: bytes, offset: int = 0) -> Attributes:
    return dict(attribute_list(data, offset))


def netfilter_body(body: bytes) -> tuple[int, Attributes]:
    """Return the family and the attributes."""
    return body[0], dict(attribute_list(body, _NFGENMSG.size))


def read_text(payload: bytes) -> str:
    return payload.rstrip(b"\0").decode(errors="replace")


def read_native_u32(payload: bytes | None) -> int:
    """An absent attribute reads as 0."""
    return int(struct.unpack("=I", payload)[0]) if payload else 0


def _raise_if_failed(last_body: bytes) -> None:
    """NLMSG_ERROR and NLMSG_DONE both start with a negated errno, which is 0 for success."""
    (negated_errno,) = struct.unpack_from("=i", last_body)
    if negated_errno:
        raise OSError(-negated_errno, os.strerror(-negated_errno))


class Netlink(socket.socket):
    """A request that the kernel refuses raises OSError."""

    def __init__(self, protocol: int, groups: int = 0, receive_buffer: int = 0, fileno: int | None = None) -> None:
        super().__init__(socket.AF_NETLINK, socket.SOCK_RAW, protocol, fileno)
        if not self.port_id:  # A socket that was passed as `fileno` may be bound already.
            self.bind((0, groups))
        if receive_buffer:
            try:
                self.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, receive_buffer)
            except PermissionError as error:
                raise KernelError(_NEEDS_THE_HOSTS_ROOT) from error

    @property
    def port_id(self) -> int:
        port_id, _groups = self.getsockname()
        return int(port_id)

    def dump(self, message_type: int, body: bytes) -> Iterator[bytes]:
        """Yield a body for each object that the kernel lists. Read them all before the socket's next request."""
        return self._exchange(message_type, NLM_F_DUMP, body)

    def request(self, message_type: int, body: bytes, flags: int = 0) -> list[bytes]:
        """Get or change one object, and wait for the acknowledgement. Return the bodies that came before it."""
        return list(self._exchange(message_type, NLM_F_ACK | flags, body))

    def transact(self, commands: Iterable[Command], *, dry_run: bool = False) -> None:
        """Run nftables commands as one transaction."""
        batch_header = netfilter_header(resource=NFNL_SUBSYS_NFTABLES)
        parts = [message(NFNL_MSG_BATCH_BEGIN, 0, batch_header)]
        for message_type, flags, body in commands:
            parts.append(message(netfilter_type(NFNL_SUBSYS_NFTABLES, message_type), flags, body))
        if not dry_run:  # The kernel checks a batch that has no end, and then undoes it.
            parts.append(message(NFNL_MSG_BATCH_END, 0, batch_header))
        batch = b"".join(parts)
        if len(batch) > _LARGEST_DATAGRAM:
            self.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, len(batch))
        # The kernel runs the batch inside send(), and answers only the commands that failed.
        self.send(batch)
        answers = list(self.waiting())  # All of them, so that none is left for the next request to find.
        for datagram in answers:
            for answer_type, body in messages(datagram):
                if answer_type in (NLMSG_ERROR, NLMSG_DONE):
                    _raise_if_failed(body)

    def waiting(self) -> Iterator[bytes]:
        """Yield the datagrams that have already arrived. Raises OSError if the receive buffer has overflowed."""
        try:
            while True:
                yield self.recv(_LARGEST_DATAGRAM, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return

    def _exchange(self, message_type: int, flags: int, body: bytes) -> Iterator[bytes]:
        self.send(message(message_type, flags, body))
        while True:
            for answer_type, answer in messages(self.recv(_LARGEST_DATAGRAM)):
                if answer_type in (NLMSG_ERROR, NLMSG_DONE):
                    _raise_if_failed(answer)
                    return
                yield answer
