"""Reads the packet counters in our tables."""

import itertools
from collections import Counter

from nodegate.model import nets
from nodegate.rules import denial
from nodegate.services import maps
from nodegate_dataplane.netlink import Netlink
from nodegate_dataplane.nft import elements


def connections_by_service(reader: Netlink) -> Counter[str]:
    """A Service's key is cut as `ruleset.label` cuts it."""
    connections: Counter[str] = Counter()
    for version, by_address in itertools.product(nets.VERSIONS, (False, True)):
        for element in elements.read(reader, maps.service_maps(version, by_address).ports.id):
            connections[element.comment] += element.packets
    return connections


def drops_by_cause(reader: Netlink) -> dict[str, int]:
    drops = {cause.value: 0 for cause in denial.Cause}
    for family in ("inet", "bridge"):
        for element in elements.read(reader, denial.counters(family).id):
            drops[element.comment] = drops.get(element.comment, 0) + element.packets
    return drops
