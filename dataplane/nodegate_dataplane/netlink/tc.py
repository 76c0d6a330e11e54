"""Attaches eBPF programs to an interface's traffic-control hooks."""

import contextlib
import socket
import struct

from nodegate_dataplane import netlink

from . import attribute, attributes, links, nested

INGRESS, EGRESS = 0xFFFFFFF2, 0xFFFFFFF3
_NEW_QDISC, _DELETE_QDISC, _GET_QDISC, _NEW_FILTER, _DELETE_FILTER, _GET_FILTER = 36, 37, 38, 44, 45, 46
_MESSAGE = struct.Struct("=B3xiIII")
_CLSACT = (0xFFFF0000, 0xFFFFFFF1)  # Handle and parent.
_EVERY_PROTOCOL = socket.htons(3)
_OUR_FILTER = links.OURS << 16 | _EVERY_PROTOCOL  # Priority and protocol.


def _qdiscs(route: netlink.Netlink) -> dict[int, set[bytes]]:
    found: dict[int, set[bytes]] = {}
    for body in route.ask(_GET_QDISC, netlink.DUMP, bytes(_MESSAGE.size)):
        found.setdefault(_MESSAGE.unpack_from(body)[1], set()).add(attributes(body, _MESSAGE.size)[1].rstrip(b"\0"))
    return found


def _filters(route: netlink.Netlink, link: int) -> set[int]:
    dumps = (
        list(route.ask(_GET_FILTER, netlink.DUMP, _MESSAGE.pack(0, link, 0, hook, 0))) for hook in (INGRESS, EGRESS)
    )
    return {_MESSAGE.unpack_from(body)[4] for dump in dumps for body in dump}


def attach(link: int, programs: dict[int, int]) -> bool:
    """Replace our programs in one step each. Leaves alone an interface whose shaping or filters we would bypass."""
    with netlink.Netlink(netlink.ROUTE) as route:
        qdiscs = _qdiscs(route).get(link, set())
        if qdiscs & {b"ingress", b"tbf"} or _filters(route, link) - {_OUR_FILTER}:
            _detach(route, link)
            return False
        if b"clsact" not in qdiscs:
            body = _MESSAGE.pack(0, link, *_CLSACT, 0) + netlink.text(1, "clsact")
            list(route.ask(_NEW_QDISC, netlink.ACK | netlink.CREATE, body))
        for hook, descriptor in programs.items():
            direct_action = attribute(8, struct.pack("=I", 1))
            options = nested(2, attribute(6, struct.pack("=I", descriptor)), netlink.text(7, "nodegate"), direct_action)
            body = _MESSAGE.pack(0, link, 1, hook, _OUR_FILTER) + netlink.text(1, "bpf") + options
            list(route.ask(_NEW_FILTER, netlink.ACK | netlink.CREATE, body))
    return True


def _detach(route: netlink.Netlink, link: int) -> None:
    filters = _filters(route, link)
    if filters == {_OUR_FILTER}:
        route.tell(_DELETE_QDISC, _MESSAGE.pack(0, link, *_CLSACT, 0))
    elif _OUR_FILTER in filters:
        for hook in (INGRESS, EGRESS):
            with contextlib.suppress(FileNotFoundError):
                route.tell(_DELETE_FILTER, _MESSAGE.pack(0, link, 0, hook, _OUR_FILTER))


def detach_all(keep: frozenset[int] = frozenset()) -> None:
    with netlink.Netlink(netlink.ROUTE) as route:
        for link, qdiscs in _qdiscs(route).items():
            if b"clsact" in qdiscs and link not in keep:
                with contextlib.suppress(OSError):  # The interface went meanwhile.
                    _detach(route, link)
