"""Tells when another program has changed our tables."""

from nodegate_dataplane import netlink

from . import tables

_NFTABLES_GROUP = 1 << 6
_OUR_TABLE = netlink.text(1, tables.MAIN)


class TableWatch:
    def __init__(self, own_socket: netlink.Netlink) -> None:
        self.socket = netlink.Netlink(netlink.NETFILTER, _NFTABLES_GROUP, receive_buffer=32 << 20)
        self._own_port = own_socket.getsockname()[0]

    def tampered(self) -> bool:
        """Read what has arrived. Lost notifications count as a change."""
        found = False
        while True:
            try:
                for datagram in self.socket.waiting():
                    found |= netlink.HEADER.unpack_from(datagram)[4] != self._own_port and _OUR_TABLE in datagram
            except OSError:
                found = True
            else:
                return found
