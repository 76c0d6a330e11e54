"""What is recorded of each virtual IP in its Service's status: where it came from, and how it is announced.

The record outlives the pool, so an address is announced as before when its pool shrinks or goes.
"""

import enum
from collections.abc import Collection
from typing import NamedTuple

from .label_selector import Selector


class Mode(enum.StrEnum):
    LAYER2 = "Layer2"  # One node answers ARP or neighbour discovery.
    ROUTED = "Routed"  # Every serving node keeps a route, for a routing daemon to export.


class Announcement(NamedTuple):
    """How a pool's addresses are made reachable. An empty `interfaces` or `node_selectors` restricts nothing."""

    modes: tuple[Mode, ...] = (Mode.LAYER2,)
    interfaces: tuple[str, ...] = ()
    node_selectors: tuple[Selector, ...] = ()

    def is_within(self, other: Announcement) -> bool:
        """Whether this surely announces nowhere that the other does not."""
        return (
            set(self.modes) <= set(other.modes)
            # With no list the network decides, so a named interface may be one that the other would never use.
            and (self.interfaces == other.interfaces or _is_part_of(self.interfaces, other.interfaces))
            and (not other.node_selectors or _is_part_of(self.node_selectors, other.node_selectors))
        )


def _is_part_of(part: Collection[object], whole: Collection[object]) -> bool:
    return bool(part) and set(part) <= set(whole)


class Assignment(NamedTuple):
    """One address of one Service. It is an *offer* until the nodes have found it vacant and the status shows it."""

    address: str
    pool: str
    announcement: Announcement
    is_retained: bool = False  # Its pool no longer has it for this Service, which keeps it all the same.
    # Whether any node has had an interface on its network. From then on, no other interface may stand in.
    is_on_link: bool = False
    # The node and the interface that answer for it, and the nodes that have a route to it.
    holder: str = ""
    interface: str = ""
    routers: tuple[str, ...] = ()
    sharing_key: str = ""  # The Service's, when this was last written.
