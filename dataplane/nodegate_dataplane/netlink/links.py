"""The host's interfaces and addresses."""

import contextlib
import os
import socket
import struct
from typing import NamedTuple

from nodegate_dataplane import netlink

from . import attribute, attributes, nested

# Our addresses carry this metric and our routes are in this table, so a later process can tell them.
OURS = 9780
FORWARDING = {4: "net.ipv4.ip_forward", 6: "net.ipv6.conf.all.forwarding"}

_NEW_LINK, _GET_LINK, _NEW_ADDRESS, _DELETE_ADDRESS, _GET_ADDRESS = 16, 18, 20, 21, 22
_NEW_ROUTE, _DELETE_ROUTE, _GET_ROUTE = 24, 25, 26
_LINK_GROUP, _IPV4_ADDRESS_GROUP, _IPV6_ADDRESS_GROUP = 0x1, 0x10, 0x100
_LINK, _ADDRESS, _ROUTE = struct.Struct("=BxHiII"), struct.Struct("=BBBBi"), struct.Struct("=8BI")
_LOWER_UP, _REPLACE, _NO_DAD, _NO_PREFIX_ROUTE = 0x10000, 0x100, 0x2, 0x200
_NF_CALLS = (36, 37)  # iptables and ip6tables.
_STATIC, _BLACKHOLE = 4, 6


class Link(NamedTuple):
    number: int
    name: str
    kind: str
    mac: str
    master: int
    has_carrier: bool
    is_filtered: bool  # For a bridge: whether its frames pass the IP hooks.


class Address(NamedTuple):
    link: int
    address: str
    prefix: int
    is_ours: bool


def _ask(kind: int, flags: int, body: bytes) -> list[bytes]:
    with netlink.Netlink(netlink.ROUTE) as route:
        return list(route.ask(kind, flags, body))


def _packed(address: str) -> tuple[int, bytes]:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return family, socket.inet_pton(family, address)


def _link(body: bytes) -> Link:
    _, _, number, flags, _ = _LINK.unpack_from(body)
    found = attributes(body, _LINK.size)
    info = attributes(found.get(18, b""))
    kind = info.get(1, b"").rstrip(b"\0").decode()
    options = attributes(info.get(2, b"")) if kind == "bridge" else {}
    return Link(
        number,
        os.fsdecode(found[3].rstrip(b"\0")),
        kind,
        found.get(1, b"").hex(":"),
        struct.unpack("=I", found.get(10, bytes(4)))[0],
        bool(flags & _LOWER_UP),
        all(options.get(each) == b"\1" for each in _NF_CALLS),
    )


def _address(body: bytes) -> Address:
    family, prefix, _, _, link = _ADDRESS.unpack_from(body)
    found = attributes(body, _ADDRESS.size)
    address = socket.inet_ntop(family, found.get(2) or found[1])
    return Address(link, address, prefix, found.get(9) == struct.pack("=I", OURS))


def addresses() -> list[Address]:
    found = _ask(_GET_ADDRESS, netlink.DUMP, bytes(_ADDRESS.size))
    return [_address(each) for each in found if each[0] in (socket.AF_INET, socket.AF_INET6)]


def links() -> list[Link]:
    return [_link(each) for each in _ask(_GET_LINK, netlink.DUMP, bytes(_LINK.size))]


class Host:
    """The interfaces and addresses, kept current from the kernel's notifications."""

    def __init__(self) -> None:
        groups = _LINK_GROUP | _IPV4_ADDRESS_GROUP | _IPV6_ADDRESS_GROUP
        self.socket = netlink.Netlink(netlink.ROUTE, groups, receive_buffer=4 << 20)
        self.links: dict[int, Link] = {}
        self.addresses: dict[tuple[int, str], Address] = {}
        self.read_all()

    def named(self, name: str) -> Link | None:
        return next((each for each in self.links.values() if each.name == name), None)

    def update(self) -> bool:
        """Take in what has happened, and return whether anything has."""
        try:
            arrived = [each for datagram in self.socket.waiting() for each in netlink.messages(datagram)]
        except OSError:  # Notifications were lost.
            with contextlib.suppress(OSError):
                list(self.socket.waiting())
            self.read_all()
            return True
        for kind, body in arrived:
            if kind == _NEW_ADDRESS:
                new = _address(body)
                self.addresses[new[:2]] = new
            elif kind == _DELETE_ADDRESS:
                self.addresses.pop(_address(body)[:2], None)
            elif body[0] == socket.AF_UNSPEC:  # Not a bridge's own report on a port.
                link = self.links[_LINK.unpack_from(body)[2]] = _link(body)
                if kind != _NEW_LINK:
                    del self.links[link.number]
        return bool(arrived)

    def read_all(self) -> None:
        self.links = {each.number: each for each in links()}
        self.addresses = {each[:2]: each for each in addresses()}


def forwards(version: int) -> bool:
    path = "/proc/sys/" + FORWARDING[version].replace(".", "/")
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return file.read(1) == b"1"
    return False


def has_bridge_netfilter() -> bool:
    return os.path.isdir("/proc/sys/net/bridge")


def filter_bridge(number: int) -> None:
    """Send one bridge's frames through the IP hooks, whatever the sysctls say."""
    options = nested(2, *(attribute(each, b"\1") for each in _NF_CALLS))
    _ask(_NEW_LINK, netlink.ACK, _LINK.pack(0, 0, number, 0, 0) + nested(18, netlink.text(1, "bridge"), options))


def set_address(link: int, address: str, *, present: bool) -> None:
    family, packed = _packed(address)
    body = _ADDRESS.pack(family, len(packed) * 8, 0, 0, link) + attribute(2, packed)
    if present:
        # A deprecated IPv6 address is never chosen as the source of the host's own connections.
        lifetimes = struct.pack("=4I", 0 if family == socket.AF_INET6 else 0xFFFFFFFF, 0xFFFFFFFF, 0, 0)
        body += attribute(6, lifetimes) + attribute(8, struct.pack("=I", _NO_DAD | _NO_PREFIX_ROUTE))
        body += attribute(9, struct.pack("=I", OURS))
    _ask(_NEW_ADDRESS if present else _DELETE_ADDRESS, netlink.ACK | (netlink.CREATE | _REPLACE) * present, body)


def host_routes() -> set[str]:
    found = set()
    for body in _ask(_GET_ROUTE, netlink.DUMP, bytes(_ROUTE.size)):
        fields = attributes(body, _ROUTE.size)
        if fields.get(15) == struct.pack("=I", OURS) and 1 in fields and body[7] == _BLACKHOLE:
            found.add(socket.inet_ntop(body[0], fields[1]))
    return found


def set_host_route(address: str, *, present: bool) -> None:
    family, packed = _packed(address)
    body = _ROUTE.pack(family, len(packed) * 8, 0, 0, 0, _STATIC, 0, _BLACKHOLE, 0)
    body += attribute(1, packed) + attribute(15, struct.pack("=I", OURS))
    _ask(_NEW_ROUTE if present else _DELETE_ROUTE, netlink.ACK | (netlink.CREATE | _REPLACE) * present, body)
