"""Checks of what the kernel can do, and of its settings."""

import os

from nodegate_dataplane import sysctls
from nodegate_dataplane.errors import KernelError
from nodegate_dataplane.netlink import links
from nodegate_dataplane.nft.compatibility import LibraryTooOld
from nodegate_dataplane.nft.library import Nft

from .facts import Facts
from .finding import Finding, State

# One use of each kernel feature that our rules need. It is only checked, never committed.
_PROBE = """add table inet nodegate_probe
add set inet nodegate_probe ranges { typeof th dport . ip saddr; flags interval; }
add chain inet nodegate_probe nat { type nat hook prerouting priority 0; }
add rule inet nodegate_probe nat meta l4proto tcp numgen random mod 2 1 jhash ip saddr mod 2 1 dnat ip to 192.0.2.1
add chain inet nodegate_probe filter { type filter hook forward priority 0; }
add rule inet nodegate_probe filter fib saddr . iif oif missing ct label 1 limit rate 1/second log group 1 reject
add table bridge nodegate_probe"""


def kernel(_facts: Facts) -> Finding:
    try:
        Nft().check(_PROBE)
    except LibraryTooOld as error:
        return Finding("kernel", State.FAULT, error.fault, error.FIX)
    except KernelError as error:
        fix = (
            "run as root on Linux 6.1 or later, "
            "with nf_tables and its inet, bridge, NAT, fib, numgen, hash and log modules"
        )
        return Finding("kernel", State.FAULT, f"nftables cannot do what nodegate needs: {error}", fix)
    return Finding("kernel", State.OK, f"Linux {os.uname().release} takes our rules")


def bridge_netfilter(_facts: Facts) -> Finding:
    if sysctls.has_bridge_netfilter():
        return Finding("br_netfilter", State.OK, "loaded")
    interfaces = links.links()
    bridges = {interface.number for interface in interfaces if interface.kind == "bridge"}
    if any(interface.kind == "veth" and interface.master in bridges for interface in interfaces):
        fix = "modprobe br_netfilter, and list it in /etc/modules-load.d"
        return Finding("br_netfilter", State.FAULT, "pods on a bridge bypass every rule", fix)
    return Finding("br_netfilter", State.OK, "not needed")


def forwarding(facts: Facts) -> Finding:
    missing = [f"{sysctls.FORWARDING[family]}=1" for family in facts.families if not sysctls.forwards(family)]
    if missing:
        return Finding("forwarding", State.FAULT, "the node does not forward packets", f"sysctl -w {' '.join(missing)}")
    return Finding("forwarding", State.OK, "on")
