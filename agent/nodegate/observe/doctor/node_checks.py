"""Checks of the kernel, the CNI folders and what else runs on the node."""

import os
from collections.abc import Iterator
from pathlib import Path

from nodegate.cni import chaining
from nodegate_dataplane.errors import KernelError
from nodegate_dataplane.netlink import links
from nodegate_dataplane.nft.compatibility import LibraryTooOld
from nodegate_dataplane.nft.library import Nft

from .facts import Facts
from .finding import Finding, verdict

_PROBE = """add table inet nodegate_probe
add set inet nodegate_probe ranges { typeof th dport . ip saddr; flags interval; }
add chain inet nodegate_probe nat { type nat hook prerouting priority 0; }
add rule inet nodegate_probe nat meta l4proto tcp numgen random mod 2 1 jhash ip saddr mod 2 1 dnat ip to 192.0.2.1
add chain inet nodegate_probe filter { type filter hook forward priority 0; }
add rule inet nodegate_probe filter fib saddr . iif oif missing ct label 1 limit rate 1/second log group 1 reject
add table bridge nodegate_probe"""


def kernel() -> Finding:
    fix = (
        "run as root on Linux 6.1 or later, with nf_tables and its inet, bridge, NAT, fib, numgen, hash and log modules"
    )
    try:
        Nft().check(_PROBE)
    except LibraryTooOld as error:
        return Finding("kernel", "fault", error.fault, error.FIX)
    except KernelError as error:
        return Finding("kernel", "fault", f"nftables cannot do what nodegate needs: {error}", fix)
    return Finding("kernel", "ok", f"Linux {os.uname().release} takes our rules")


def bridge_netfilter() -> Finding:
    found = links.links()
    bridges = {each.number for each in found if each.kind == "bridge"}
    is_needed = any(each.kind == "veth" and each.master in bridges for each in found)
    fault = "pods on a bridge bypass every rule" if is_needed and not links.has_bridge_netfilter() else ""
    fix = "modprobe br_netfilter, and list it in /etc/modules-load.d"
    return verdict("br_netfilter", fault, fix, "loaded" if links.has_bridge_netfilter() else "not needed")


def forwarding(facts: Facts) -> Finding:
    off = [links.FORWARDING[each] for each in facts.families if not links.forwards(each)]
    fix = f"sysctl -w {' '.join(f'{each}=1' for each in off)}"
    return verdict("forwarding", "the node does not forward packets" if off else "", fix, "on")


def plugin(facts: Facts) -> Finding:
    if not facts.does_policy:
        return Finding("plugin", "ok", "not needed, since the policy job is off")
    if not facts.cni_conf_dir:
        return Finding("plugin", "ok", "not checked, since no --cni-conf-dir is given")
    fix = "start the agent with the --cni-conf-dir and --cni-bin-dir that the container runtime uses"
    try:
        path = chaining.check(Path(facts.cni_conf_dir))
    except chaining.NotChained as error:
        return Finding("plugin", "fault", str(error), fix)
    is_missing = facts.cni_bin_dir and not os.access(Path(facts.cni_bin_dir, chaining.PLUGIN), os.X_OK)
    return verdict(
        "plugin", f"{facts.cni_bin_dir} lacks {chaining.PLUGIN}" if is_missing else "", fix, f"chained in {path}"
    )


def rivals(facts: Facts) -> Iterator[Finding]:
    if not facts.has_cluster:
        return
    for name, is_replaced, running, fix in (
        (
            "ServiceLB",
            facts.does_load_balancing,
            facts.servicelb and f"pod {facts.servicelb} runs here",
            "--disable=servicelb",
        ),
        ("kube-router", facts.does_policy, facts.kube_router, "--disable-network-policy"),
    ):
        if running and is_replaced:
            yield Finding(
                name, "warning", f"still on: {running}", f"restart each k3s server with {fix}, then each agent"
            )
        else:
            yield Finding(name, "ok", "keeps its job" if running else "not running")
