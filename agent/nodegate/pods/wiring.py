"""Finds the host's side of a sandbox: its veth, and the bridge that this is a port of."""

from nodegate.cni.protocol import Request
from nodegate_dataplane.netlink.links import Host, Link

from .lifecycle import Sandbox


def describe(request: Request, host: Host) -> Sandbox:
    wiring = request.wiring
    named_links = filter(None, map(host.named, wiring.host_interfaces))
    veth = next((link for link in named_links if link.kind == "veth"), None)
    bridge = _bridge_of(veth, host) if veth else None
    bridge_ports = [link for link in host.links.values() if bridge and link.master == bridge.number]
    return Sandbox(
        id=request.sandbox,
        interface=request.interface,
        network=request.network,
        addresses=wiring.addresses,
        mac=wiring.mac,
        # The rules for a bridge's port need the pod's MAC.
        host_interface=veth.name if veth and (wiring.mac or not bridge) else "",
        bridge=bridge.name if bridge else "",
        bridge_is_private=bridge is not None and all(link.kind == "veth" for link in bridge_ports),
    )


def _bridge_of(veth: Link, host: Host) -> Link | None:
    master = host.links.get(veth.master)
    return master if master and master.kind == "bridge" else None
