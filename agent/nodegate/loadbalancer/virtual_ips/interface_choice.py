"""Chooses the one interface on which this node would answer for a virtual IP. It does no I/O."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from nodegate.model import nets
from nodegate.model.assignment import Assignment

if TYPE_CHECKING:
    from nodegate_dataplane.netlink.links import Link

# These lead to a node's own containers and VMs, so every node has its own network behind them, and no client is there.
_INNER_INTERFACE = re.compile(r"docker|br-[0-9a-f]{12}$|podman|virbr|lx[cd]br|incusbr|cni|cbr|flannel|cali|veth")


class Network(NamedTuple):
    """Addresses that an interface reaches with no router between, by one of its own addresses or by a route."""

    addresses: nets.Range
    link: Link
    metric: int

    @property
    def size(self) -> int:
        return self.addresses.last - self.addresses.first


class Choice(NamedTuple):
    link: Link
    is_on_link: bool


class NoInterface(Exception):
    """Says why, in words for people."""


def choose(
    assignment: Assignment,
    links: Mapping[int, Link],
    networks: Iterable[Network],
    uplink: Link | None,
    current: int | None,
) -> Choice:
    """`current` is the index of the interface in use, which stays while it is as good as any."""
    address, allowed = assignment.address, assignment.announcement.interfaces

    def is_allowed(link: Link) -> bool:
        return link.is_ethernet and (link.name in allowed if allowed else not _INNER_INTERFACE.match(link.name))

    def preference(link: Link) -> tuple[bool, bool]:
        return not link.has_carrier, link.number != current

    on_link = [network for network in networks if network.addresses.contains(address) and is_allowed(network.link)]
    if on_link:
        best = min(on_link, key=lambda network: (network.size, preference(network.link), network.metric, network.link))
        return Choice(best.link, is_on_link=True)
    if allowed:
        if not (named := [link for link in links.values() if is_allowed(link)]):
            raise NoInterface(f"it has no Ethernet interface named {' or '.join(allowed)}")
        return Choice(min(named, key=lambda link: (preference(link), allowed.index(link.name))), is_on_link=False)
    # A pool may be a network of its own, which a router sends onto the nodes' network. But if other nodes are on the
    # pool's network, this one's uplink is another, where the address must not appear.
    if uplink and uplink.is_ethernet and not assignment.is_on_link:
        return Choice(uplink, is_on_link=False)
    raise NoInterface("it has no Ethernet interface on the address's network")
