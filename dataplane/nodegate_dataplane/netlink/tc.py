"""Attaches eBPF programs to an interface's traffic-control hooks: as filters of a clsact qdisc."""

import contextlib
import socket
import struct
from typing import NamedTuple

from nodegate_dataplane import netlink
from nodegate_dataplane.errors import KernelError

from . import links

# linux/rtnetlink.h
RTM_NEWQDISC, RTM_DELQDISC, RTM_GETQDISC = 36, 37, 38
RTM_NEWTFILTER, RTM_DELTFILTER, RTM_GETTFILTER = 44, 45, 46
TCA_KIND, TCA_OPTIONS = 1, 2
# linux/pkt_sched.h
TC_H_CLSACT, TC_H_MAJ_MASK, TC_H_MIN_INGRESS, TC_H_MIN_EGRESS = 0xFFFFFFF1, 0xFFFF0000, 0xFFF2, 0xFFF3
# linux/pkt_cls.h
TCA_BPF_FD, TCA_BPF_NAME, TCA_BPF_FLAGS = 6, 7, 8
TCA_BPF_FLAG_ACT_DIRECT = 1
# linux/if_ether.h
ETH_P_ALL = 3

_CLSACT_HANDLE = TC_H_CLSACT & TC_H_MAJ_MASK
# The two hooks. A filter names one as its parent.
INGRESS = _CLSACT_HANDLE | TC_H_MIN_INGRESS
EGRESS = _CLSACT_HANDLE | TC_H_MIN_EGRESS

_TCMSG = struct.Struct("=4xiIII")  # After the family, which is unused, the fields of `_Header`.
_OUR_FILTER_INFO = links.OUR_TAG << 16 | socket.htons(ETH_P_ALL)
_OUR_FILTER_HANDLE = 1  # Fixed, so that a new program replaces the old one.
_SHAPING_QDISCS = {"ingress", "tbf"}  # What the CNI bandwidth plugin adds.


class _Header(NamedTuple):
    interface: int = 0
    handle: int = 0
    parent: int = 0
    info: int = 0  # For a filter, its priority and its protocol.

    def pack(self) -> bytes:
        return _TCMSG.pack(*self)

    @classmethod
    def unpack(cls, body: bytes) -> _Header:
        return cls(*_TCMSG.unpack_from(body))


def attach(link: int, programs: dict[int, int]) -> bool:
    """Give each hook its program's descriptor, replacing our old one in one step.

    Returns False, and detaches, where the programs would bypass the interface's shaping or another program's filters.
    Raises `KernelError` if the kernel lacks a module, so that no interface can have them.
    """
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        qdiscs = _qdiscs_by_interface(rtnetlink).get(link, set())
        if qdiscs & _SHAPING_QDISCS or _filter_infos(rtnetlink, link) - {_OUR_FILTER_INFO}:
            _detach(rtnetlink, link)
            return False
        if "clsact" not in qdiscs:
            qdisc = _clsact_header(link) + netlink.text(TCA_KIND, "clsact")
            _create(rtnetlink, RTM_NEWQDISC, qdisc, "the clsact qdisc (sch_ingress)")
        for hook, descriptor in programs.items():
            _create(rtnetlink, RTM_NEWTFILTER, _bpf_filter(link, hook, descriptor), "BPF filters (cls_bpf)")
    return True


def _create(rtnetlink: netlink.Netlink, message_type: int, body: bytes, feature: str) -> None:
    try:
        rtnetlink.request(message_type, body, netlink.NLM_F_CREATE)
    except FileNotFoundError as error:  # An unknown kind. An interface that has gone is another error, ENODEV.
        raise KernelError(f"the kernel lacks {feature}") from error


def detach_all(keep: frozenset[int] = frozenset()) -> None:
    """Remove our filters from every interface whose index is not in `keep`."""
    with netlink.Netlink(netlink.NETLINK_ROUTE) as rtnetlink:
        for interface, qdiscs in _qdiscs_by_interface(rtnetlink).items():
            if "clsact" in qdiscs and interface not in keep:
                with contextlib.suppress(OSError):  # The interface went meanwhile.
                    _detach(rtnetlink, interface)


def _detach(rtnetlink: netlink.Netlink, interface: int) -> None:
    filters = _filter_infos(rtnetlink, interface)
    if filters == {_OUR_FILTER_INFO}:
        rtnetlink.request(RTM_DELQDISC, _clsact_header(interface))
    elif _OUR_FILTER_INFO in filters:  # Another program uses the qdisc too, so it stays.
        for hook in (INGRESS, EGRESS):
            with contextlib.suppress(FileNotFoundError):
                rtnetlink.request(RTM_DELTFILTER, _Header(interface, parent=hook, info=_OUR_FILTER_INFO).pack())


def _qdiscs_by_interface(rtnetlink: netlink.Netlink) -> dict[int, set[str]]:
    kinds: dict[int, set[str]] = {}
    for body in rtnetlink.dump(RTM_GETQDISC, _Header().pack()):
        kind = netlink.read_text(netlink.attributes(body, _TCMSG.size)[TCA_KIND])
        kinds.setdefault(_Header.unpack(body).interface, set()).add(kind)
    return kinds


def _filter_infos(rtnetlink: netlink.Netlink, interface: int) -> set[int]:
    infos = set()
    for hook in (INGRESS, EGRESS):
        for body in rtnetlink.dump(RTM_GETTFILTER, _Header(interface, parent=hook).pack()):
            infos.add(_Header.unpack(body).info)
    return infos


def _clsact_header(interface: int) -> bytes:
    return _Header(interface, _CLSACT_HANDLE, parent=TC_H_CLSACT).pack()


def _bpf_filter(interface: int, hook: int, descriptor: int) -> bytes:
    header = _Header(interface, _OUR_FILTER_HANDLE, parent=hook, info=_OUR_FILTER_INFO)
    options = netlink.nested(
        TCA_OPTIONS,
        netlink.native_u32(TCA_BPF_FD, descriptor),
        netlink.text(TCA_BPF_NAME, "nodegate"),
        netlink.native_u32(TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT),
    )
    return header.pack() + netlink.text(TCA_KIND, "bpf") + options
