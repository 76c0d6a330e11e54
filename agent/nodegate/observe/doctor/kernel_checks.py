"""Checks of what the kernel can do, and of its settings."""

import os
from typing import assert_never

from nodegate_dataplane import sysctls
from nodegate_dataplane.errors import KernelError
from nodegate_dataplane.netlink import breakers, links
from nodegate_dataplane.nft import features
from nodegate_dataplane.nft.compatibility import LibraryTooOld
from nodegate_dataplane.nft.features import Purpose
from nodegate_dataplane.nft.library import Nft

from .facts import Facts
from .finding import Finding, State

_KERNEL = "kernel"
_INSTALL_FIX = "install the kernel's modules, and reboot if it has been upgraded; or use a kernel that is built with it"


def kernel(facts: Facts) -> list[Finding]:
    """One finding for each missing feature that this node's jobs may need."""
    try:
        lacking = features.missing_subsystems() or features.missing(Nft())
    except LibraryTooOld as error:
        return [Finding(_KERNEL, State.FAULT, error.fault, error.FIX)]
    except KernelError as error:
        return [Finding(_KERNEL, State.FAULT, f"cannot use nftables: {error}", "run as root on Linux 5.10 or later")]
    findings = []
    for feature in lacking:
        if state := _state_without(feature.purpose, facts):
            message = f"{features.describe([feature])}, which is needed for {feature.purpose.value}"
            findings.append(Finding(_KERNEL, state, message, _INSTALL_FIX))
    if facts.does_load_balancing and not breakers.kernel_has_vxlan():
        message = "the kernel lacks VXLAN (vxlan), which is needed for withdrawing a dead agent's routed virtual IPs"
        findings.append(Finding(_KERNEL, State.WARNING, message, _INSTALL_FIX))
    return findings or [Finding(_KERNEL, State.OK, f"Linux {os.uname().release} takes our rules")]


def _state_without(purpose: Purpose, facts: Facts) -> State | None:
    """None where nothing on this node could need the feature."""
    match purpose:
        case Purpose.EVERYTHING:
            return State.FAULT
        case Purpose.SERVICES:
            return State.FAULT if facts.does_load_balancing else None
        case Purpose.VIRTUAL_IPS | Purpose.ANSWERS_WITHOUT_AN_AGENT:
            return State.WARNING if facts.does_load_balancing else None
        case Purpose.BRIDGED_PODS:
            if not facts.does_policy:
                return None
            return State.FAULT if _has_bridged_pods() else State.WARNING
        case _:
            assert_never(purpose)


def fast_path(facts: Facts) -> list[Finding]:
    state = facts.agent.fast_path if facts.agent else "off"
    if state == "off":
        return []
    if state in ("on", "loading"):
        return [Finding("fast path", State.OK, state)]
    fix = "give it what it lacks and restart the agent, or set --fast-path off"
    return [Finding("fast path", State.WARNING, f"nftables carries everything, because {state}", fix)]


def bridge_netfilter(_facts: Facts) -> Finding:
    if sysctls.has_bridge_netfilter():
        return Finding("br_netfilter", State.OK, "loaded")
    if _has_bridged_pods():
        fix = "modprobe br_netfilter, and list it in /etc/modules-load.d"
        return Finding("br_netfilter", State.FAULT, "pods on a bridge bypass every rule", fix)
    return Finding("br_netfilter", State.OK, "not needed")


def _has_bridged_pods() -> bool:
    interfaces = links.links()
    bridges = {interface.number for interface in interfaces if interface.kind == "bridge"}
    return any(interface.kind == "veth" and interface.master in bridges for interface in interfaces)


def forwarding(facts: Facts) -> Finding:
    missing = [f"{sysctls.FORWARDING[family]}=1" for family in facts.families if not sysctls.forwards(family)]
    if missing:
        return Finding("forwarding", State.FAULT, "the node does not forward packets", f"sysctl -w {' '.join(missing)}")
    return Finding("forwarding", State.OK, "on")
