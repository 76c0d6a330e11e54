"""Removes all that nodegate keeps in the kernel. It needs only the standard library, so it runs on any host."""

from pathlib import Path

from nodegate_dataplane import netlink
from nodegate_dataplane.netlink import breakers, links, proxies, routes, tc
from nodegate_dataplane.nft import tables


def remove_everything(host_root: Path) -> None:
    tc.detach_all()
    remove_virtual_ips(host_root)  # They go first, so that another node can take them at once.
    with netlink.Netlink(netlink.NETLINK_NETFILTER) as netfilter:
        for table in (tables.MAIN, tables.TWIN):
            families = tables.flags_by_family(netfilter, table)
            netfilter.transact(tables.deletion(family, table) for family in families)


def remove_virtual_ips(host_root: Path) -> None:
    for assigned in links.addresses():
        if assigned.is_ours:
            links.delete_address(assigned)
    for interface, addresses in proxies.ours().items():
        for address in addresses:
            proxies.delete(interface, address)
    with netlink.Netlink(netlink.NETLINK_NETFILTER) as netfilter:
        layer2_tables = tables.layer2_tables(netfilter).values()
        netfilter.transact(tables.deletion(tables.LAYER2_FAMILY, table) for table in layer2_tables)
    for link in links.links():
        proxies.undo_enable(link.name, host_root)
    for address in routes.host_routes():
        routes.delete_host_route(address)
    for breaker in breakers.Breaker:
        breakers.remove(breaker)
