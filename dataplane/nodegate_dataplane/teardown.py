"""Removes all that nodegate keeps in the kernel. It needs only the standard library, so it runs on any host."""

import contextlib

from . import links, netlink, tc

_DELETE_TABLE = 2


def remove_everything() -> None:
    tc.detach_all()
    # Addresses go before the rules that keep the host's daemons off them.
    for each in links.addresses():
        if each.is_ours:
            links.set_address(each.link, each.address, present=False)
    for address in links.host_routes():
        links.set_host_route(address, present=False)
    with netlink.Netlink(netlink.NETFILTER) as link:
        for family in netlink.FAMILY_NUMBERS.values():
            with contextlib.suppress(FileNotFoundError):
                link.transact([(_DELETE_TABLE, 0, netlink.netfilter_header(family) + netlink.text(1, "nodegate"))])
