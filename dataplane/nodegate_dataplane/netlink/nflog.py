"""Reads the packets that `log group` rules report."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from nodegate_dataplane import netlink, packet_headers

# linux/netfilter/nfnetlink_log.h
NFULNL_MSG_PACKET, NFULNL_MSG_CONFIG = 0, 1
NFULA_IFINDEX_INDEV, NFULA_IFINDEX_PHYSINDEV, NFULA_PAYLOAD, NFULA_PREFIX = 4, 6, 9, 10
NFULA_CFG_CMD, NFULA_CFG_MODE, NFULA_CFG_QTHRESH = 1, 2, 5
NFULNL_CFG_CMD_BIND = 1
NFULNL_COPY_PACKET = 2

_PACKET = netlink.netfilter_type(netlink.NFNL_SUBSYS_ULOG, NFULNL_MSG_PACKET)
_CONFIG = netlink.netfilter_type(netlink.NFNL_SUBSYS_ULOG, NFULNL_MSG_CONFIG)
_COPIED_BYTES = 256  # Of each packet: enough for its headers.
_PACKETS_PER_BATCH = 1  # Otherwise the kernel would delay a report while it waits for more.


class Logged(NamedTuple):
    prefix: str
    protocol: str
    source: str
    destination: str
    source_port: int
    destination_port: int
    link: int  # The index of the interface on which it arrived. On a bridge, that of the veth.


def subscribe(group: int) -> netlink.Netlink:
    """Return a socket whose datagrams `parse` reads."""
    config = (
        netlink.netfilter_header(resource=group)
        + netlink.attribute(NFULA_CFG_CMD, NFULNL_CFG_CMD_BIND.to_bytes(1))
        + netlink.attribute(NFULA_CFG_MODE, struct.pack("!IBx", _COPIED_BYTES, NFULNL_COPY_PACKET))
        + netlink.attribute(NFULA_CFG_QTHRESH, _PACKETS_PER_BATCH.to_bytes(4))
    )
    netfilter = netlink.Netlink(netlink.NETLINK_NETFILTER)
    try:
        netfilter.request(_CONFIG, config)
    except OSError:
        netfilter.close()
        raise
    return netfilter


def parse(datagram: bytes) -> Iterator[Logged]:
    """Skips a packet that cannot be read."""
    for message_type, body in netlink.messages(datagram):
        if message_type != _PACKET or not body:
            continue
        _family, fields = netlink.netfilter_body(body)
        headers = packet_headers.parse(fields.get(NFULA_PAYLOAD, b""))
        if headers:
            prefix = netlink.read_text(fields.get(NFULA_PREFIX, b""))
            interface = fields.get(NFULA_IFINDEX_PHYSINDEV) or fields.get(NFULA_IFINDEX_INDEV, b"")
            yield Logged(prefix, *headers, link=int.from_bytes(interface))
