"""Reads the session affinity maps from the kernel."""

import socket
from collections.abc import Callable

from nodegate.model.objects import Port
from nodegate_dataplane import netlink, protocols
from nodegate_dataplane.netlink import conntrack
from nodegate_dataplane.nft import elements

from . import maps
from .backends import Backend
from .stale_backends import AffinityEntry

# Each field takes 4 bytes, and is padded at its end. A key has two hashes, the protocol and the Service's port.
_PROTOCOL_IN_KEY = 8
_PORT_IN_KEY = slice(12, 14)
_PORT_IN_DATA = slice(0, 2)


def find_keys(version: int, matches: Callable[[AffinityEntry], bool]) -> list[bytes]:
    """The keys of the matching entries, which are the same in both maps."""
    with netlink.Netlink(netlink.NETLINK_NETFILTER) as reader:
        port_elements = elements.read(reader, maps.AFFINITY_PORT[version].id)
        backend_ports = {element.key: int.from_bytes(element.data[_PORT_IN_DATA]) for element in port_elements}
        address_elements = elements.read(reader, maps.AFFINITY_ADDRESS[version].id)
    keys = []
    for element in address_elements:
        protocol = protocols.PROTOCOL_NAMES[element.key[_PROTOCOL_IN_KEY]]
        service_port = Port(protocol, int.from_bytes(element.key[_PORT_IN_KEY]))
        backend_address = socket.inet_ntop(conntrack.FAMILIES[version], element.data)
        if matches(AffinityEntry(service_port, Backend(backend_address, backend_ports.get(element.key, 0)))):
            keys.append(element.key)
    return keys
