"""The ways in which a packet shows the flow that it belongs to. A policy becomes one chain for each.

Policy is judged on every packet, after DNAT and before SNAT, where its own addresses are the flow's real ends.
"""

from typing import NamedTuple

from nodegate.model.policy import Direction
from nodegate.rules.sets import IP


class Fields(NamedTuple):
    """The fields of a packet that show one end of its flow."""

    address_field: str
    port: str
    interface: str

    def address(self, version: int) -> str:
        return f"{IP[version]} {self.address_field}"


SENDER = Fields("saddr", "sport", "iifname")
RECEIVER = Fields("daddr", "dport", "oifname")


class View(NamedTuple):
    name: str
    family: str
    client: Fields
    server: Fields

    def own(self, direction: Direction) -> Fields:
        return direction.own(self.client, self.server)

    def other(self, direction: Direction) -> Fields:
        return direction.other(self.client, self.server)


REQUESTS = View("requests", "inet", client=SENDER, server=RECEIVER)
REPLIES = View("replies", "inet", client=RECEIVER, server=SENDER)
# Multicast, broadcast and link-local packets. Their addresses name no pod, so a pod is known by its interface.
ON_LINK = View("on_link", "bridge", client=SENDER, server=RECEIVER)
UNICAST = (REQUESTS, REPLIES)
