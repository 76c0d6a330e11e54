"""IPv6 proxy neighbour entries, as `ip neighbour show proxy` lists them. The kernel answers solicitations for each."""

import contextlib
import socket
import struct
from pathlib import Path

from nodegate_dataplane import netlink

from .links import OUR_TAG

# linux/rtnetlink.h and linux/neighbour.h
RTM_NEWNEIGH, RTM_DELNEIGH, RTM_GETNEIGH = 28, 29, 30
NDA_DST, NDA_PROTOCOL = 1, 12
NTF_PROXY = 0x08
NUD_PERMANENT = 0x80

_NDMSG = struct.Struct("=B3xiHBx")  # Family, interface index, state, flags.
_OUR_PROTOCOL = bytes([178])  # It tells our entries from another program's.
_SYSCTLS = "proc/sys/net/ipv6"
_KERNELS_PROXY_DELAY = "80"


def ours() -> dict[int, set[str]]:
    """The addresses, by the interface's index."""
    found: dict[int, set[str]] = {}
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        for body in rtnetlink.dump(RTM_GETNEIGH, _NDMSG.pack(socket.AF_INET6, 0, 0, NTF_PROXY)):
            _family, interface, _state, _flags = _NDMSG.unpack_from(body)
            fields = netlink.attributes(body, _NDMSG.size)
            if fields.get(NDA_PROTOCOL) == _OUR_PROTOCOL:
                found.setdefault(interface, set()).add(socket.inet_ntop(socket.AF_INET6, fields[NDA_DST]))
    return found


def add(interface: int, address: str) -> None:
    """This also joins the multicast group in which neighbours ask for the address."""
    body = _entry(interface, address) + netlink.attribute(NDA_PROTOCOL, _OUR_PROTOCOL)
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        rtnetlink.request(RTM_NEWNEIGH, body, netlink.NLM_F_CREATE)


def delete(interface: int, address: str) -> None:
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink, contextlib.suppress(FileNotFoundError):
        rtnetlink.request(RTM_DELNEIGH, _entry(interface, address))


def enable(interface_name: str, host_root: Path) -> None:
    """Make the kernel use an interface's entries, and answer at once. A container's own /proc/sys is read-only."""
    switch, delay = _sysctls(interface_name, host_root)
    if switch.read_text().strip() == "0":
        switch.write_text(str(OUR_TAG))  # Any number but 0 turns it on, and this one says who did.
    if delay.read_text().strip() != "0":
        delay.write_text("0")


def undo_enable(interface_name: str, host_root: Path) -> None:
    switch, delay = _sysctls(interface_name, host_root)
    with contextlib.suppress(FileNotFoundError):  # The interface has no IPv6.
        if switch.read_text().strip() == str(OUR_TAG):
            delay.write_text(_KERNELS_PROXY_DELAY)
            switch.write_text("0")


def _sysctls(interface_name: str, host_root: Path) -> tuple[Path, Path]:
    folder = host_root / _SYSCTLS
    return folder / "conf" / interface_name / "proxy_ndp", folder / "neigh" / interface_name / "proxy_delay"


def _entry(interface: int, address: str) -> bytes:
    header = _NDMSG.pack(socket.AF_INET6, interface, NUD_PERMANENT, NTF_PROXY)
    return header + netlink.attribute(NDA_DST, socket.inet_pton(socket.AF_INET6, address))
