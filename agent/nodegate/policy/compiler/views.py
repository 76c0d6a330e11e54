"""The ways in which a packet shows the flow that it belongs to. A policy becomes one chain for each.

Policy is judged on every packet, after DNAT and before SNAT, where its own addresses are the flow's real ends.
"""

from typing import NamedTuple

from nodegate.rules.sets import IP

DIRECTIONS = ("egress", "ingress")


class End(NamedTuple):
    """The fields of a packet that show one end of its flow."""

    address_field: str
    port_field: str
    link: str

    def address(self, version: int) -> str:
        return f"{IP[version]} {self.address_field}"


_SENDER, _RECEIVER = End("saddr", "sport", "iifname"), End("daddr", "dport", "oifname")


class View(NamedTuple):
    name: str
    family: str
    client: End
    server: End

    def own(self, direction: str) -> End:
        """The end whose policies apply in this direction."""
        return self.client if direction == "egress" else self.server

    def other(self, direction: str) -> End:
        return self.server if direction == "egress" else self.client


REQUESTS = View("requests", "inet", _SENDER, _RECEIVER)
REPLIES = View("replies", "inet", _RECEIVER, _SENDER)
# Multicast, broadcast and link-local packets. Their addresses name no pod, so a pod is known by its bridge port.
ON_LINK = View("on_link", "bridge", _SENDER, _RECEIVER)
UNICAST = (REQUESTS, REPLIES)
