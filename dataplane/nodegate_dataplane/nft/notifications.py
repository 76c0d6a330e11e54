"""Tells when another program has changed our tables."""

from nodegate_dataplane import netlink

from . import tables

NFNLGRP_NFTABLES = 7  # linux/netfilter/nfnetlink.h

_GROUP_MASK = 1 << (NFNLGRP_NFTABLES - 1)
_BUFFER_BYTES = 32 << 20
# A notification about a chain, a rule, a set or an element names its table with these same bytes.
_OUR_TABLE = netlink.text(tables.NFTA_TABLE_NAME, tables.MAIN)


class TableWatch:
    def __init__(self, own_socket: netlink.Netlink) -> None:
        """Changes that are made through `own_socket` do not count."""
        self.socket = netlink.Netlink(netlink.NETLINK_NETFILTER, _GROUP_MASK, receive_buffer=_BUFFER_BYTES)
        self._own_port_id = own_socket.port_id

    def tampered(self) -> bool:
        """Read all that has arrived. Lost notifications count as a change."""
        tampered = False
        while True:
            try:
                for datagram in self.socket.waiting():
                    if netlink.sender_port_id(datagram) != self._own_port_id and _OUR_TABLE in datagram:
                        tampered = True
            except OSError:  # The buffer overflowed. What it holds must still be read.
                tampered = True
            else:
                return tampered
