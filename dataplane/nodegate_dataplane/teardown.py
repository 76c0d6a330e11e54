"""Removes all that nodegate keeps in the kernel. It needs only the standard library, so it runs on any host."""

from nodegate_dataplane import netlink
from nodegate_dataplane.netlink import links, tc, virtual_ips
from nodegate_dataplane.nft import tables


def remove_everything() -> None:
    tc.detach_all()
    # Virtual IPs go first: without the rules, the host's own daemons would be reachable on them.
    for assigned in links.addresses():
        if assigned.is_ours:
            virtual_ips.set_address(assigned.link, assigned.address, present=False)
    for address in virtual_ips.host_routes():
        virtual_ips.set_host_route(address, present=False)
    with netlink.Netlink(netlink.NETLINK_NETFILTER) as netfilter:
        for table in (tables.MAIN, tables.TWIN):
            families = tables.flags_by_family(netfilter, table)
            netfilter.transact(tables.deletion(family, table) for family in families)
