"""Removes all that nodegate keeps in the kernel. It needs only the standard library, so it runs on any host."""

from nodegate_dataplane.netlink import links, tc
from nodegate_dataplane.nft import tables

from . import netlink


def remove_everything() -> None:
    tc.detach_all()
    # Addresses go before the rules that keep the host's daemons off them.
    for each in links.addresses():
        if each.is_ours:
            links.set_address(each.link, each.address, present=False)
    for address in links.host_routes():
        links.set_host_route(address, present=False)
    with netlink.Netlink(netlink.NETFILTER) as link:
        for name in (tables.MAIN, tables.TWIN):
            link.transact(tables.deletion(family, name) for family in tables.flags_by_family(link, name))
