"""Pools, and who has a virtual IP as another machine on the network would find out."""

import contextlib
import functools
import signal
import socket
import time

from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, ICMPv6NDOptSrcLLAddr, IPv6
from scapy.layers.l2 import ARP, Ether

from . import packets
from .cluster import eventually
from .emulation import SLOWDOWN

_LISTENING_SECONDS = 0.25 * SLOWDOWN  # An agent that answers by itself does so within 0.1 s.


def from_pool(name, **annotations):
    """For `Lab.service`."""
    return {"annotations": {"nodegate.dev/address-pool": name, **annotations}}


def at_address(*addresses, **annotations):
    """For `Lab.service`: these addresses, and only their families."""
    families = ["IPv6" if ":" in address else "IPv4" for address in addresses]
    return {"annotations": {"nodegate.dev/loadBalancerIPs": ",".join(addresses), **annotations}, "families": families}


def answering_macs(machine, addresses):
    """Ask the network behind the machine's eth0 for each address. Return the MACs that answer, by address."""
    own_mac = packets.mac_of(machine)
    found = {address: set() for address in addresses}
    with packets.Capture(machine) as capture, machine.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
        for address in addresses:
            sender.sendto(_question(machine, own_mac, address), ("eth0", 0))
        time.sleep(_LISTENING_SECONDS)
        for frame in capture.containing(bytes.fromhex(own_mac.replace(":", ""))):
            if ARP in frame and frame[ARP].op == 2:
                found.get(frame[ARP].psrc, set()).add(frame[ARP].hwsrc)
            elif ICMPv6ND_NA in frame:
                found.get(frame[ICMPv6ND_NA].tgt, set()).add(frame.src)
    return found


@functools.cache
def _question(machine, own_mac, address):
    if ":" not in address:
        request = ARP(hwsrc=own_mac, psrc=machine.addresses[4], pdst=address)
        return bytes(Ether(src=own_mac, dst="ff:ff:ff:ff:ff:ff") / request)
    last_bytes = socket.inet_pton(socket.AF_INET6, address)[-3:]
    group = socket.inet_ntop(socket.AF_INET6, socket.inet_pton(socket.AF_INET6, "ff02::1:ff00:0")[:-3] + last_bytes)
    solicitation = ICMPv6ND_NS(tgt=address) / ICMPv6NDOptSrcLLAddr(lladdr=own_mac)
    header = IPv6(src=machine.addresses[6], dst=group)
    return bytes(Ether(src=own_mac, dst=f"33:33:ff:{last_bytes.hex(':')}") / header / solicitation)


def holders_of_all(lab, addresses):
    """By address, the nodes that answer on the lab's switch. Any other machine that answers shows as its MAC."""
    nodes = {packets.mac_of(node): node for node in lab.nodes}
    found = answering_macs(lab.stranger, addresses)
    return {address: [nodes.get(mac, mac) for mac in sorted(macs)] for address, macs in found.items()}


def holders(lab, address):
    return holders_of_all(lab, [address])[address]


def holder(lab, address, seconds=30):
    """Wait until exactly one node answers for the address, and return that node."""

    def only_holder():
        found = holders(lab, address)
        return found[0] if len(found) == 1 and found[0] in lab.nodes else None

    return eventually(only_holder, seconds=seconds)


def routers(lab, address):
    """The nodes that have a route for a routing daemon to export."""
    family = "-6" if ":" in address else "-4"
    return [
        node
        for node in lab.nodes
        if f" {address} " in node.attempt("ip", family, "route", "show", "table", "9780").stdout
    ]


def served(lab, name="web", *ports, backends=None, **spec):
    """Create a Service, by default on port 80 of the pool `lan`. Return it and its addresses, once it has some."""
    backends = [lab.pod(name)] if backends is None else backends
    service = lab.service(name, *(ports or [80]), backends=backends, **(spec or from_pool("lan")))
    return service, eventually(lambda: lab.published(service), seconds=60)


def event_messages(lab, service, reason):
    return [event["message"] for event in lab.api.events(service) if event["reason"] == reason]


def link_down(lab, node):
    return _switch_port_set(lab, node, "down", afterwards="up")


def partitioned(lab, node):
    """The node keeps its carrier, and reaches nothing."""
    return _switch_port_set(lab, node, "nomaster", afterwards="master switch")


@contextlib.contextmanager
def _switch_port_set(lab, node, setting, afterwards):
    lab.network.switch.ip(f"link set {node.switch_interface} {setting}")
    try:
        yield
    finally:
        lab.network.switch.ip(f"link set {node.switch_interface} {afterwards}")


@contextlib.contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def killed(node):
    node.agent.stop(signal.SIGKILL)
    try:
        yield
    finally:
        node.agent.launch()
