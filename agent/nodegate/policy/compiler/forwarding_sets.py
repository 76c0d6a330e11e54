"""The sets of the ranges that local pods route for. `forwarders` fills them."""

from collections.abc import Iterable, Iterator

from nodegate.model import nets
from nodegate.model.nets import VERSIONS
from nodegate.model.objects import Attachment
from nodegate.model.policy import Direction
from nodegate.rules.sets import ADDRESS
from nodegate_dataplane.nft.ruleset import Element, Set

from .views import UNICAST, View

FAMILIES = ("inet", "bridge")
_INTERVALS = ("flags interval",)

# For the checks at a pod's own interface: what it may send from, and the addresses within that which no pod may.
BY_POD_INTERFACE = {
    (family, version): Set(f"forwarded{version}", ("ifname", ADDRESS[version]), options=_INTERVALS, family=family)
    for family in FAMILIES
    for version in VERSIONS
}
NEVER_FORWARDED = {
    (family, version): Set(f"never_forwarded{version}", (ADDRESS[version],), family=family)
    for family in FAMILIES
    for version in VERSIONS
}
# The IPv6 ranges again, as the raw bytes of a neighbour advertisement's target.
ADVERT_TARGETS = Set("forwarded_advert_targets6", ("ifname", "raw128"), options=_INTERVALS, family="bridge")

# For the IP hooks, by `Attachment.ip_interface`. The interface is part of the key, because the same addresses may
# also come from elsewhere, and the pod's policies do not apply to those packets.
BY_IP_INTERFACE = {
    version: Set(f"forwarded_by_ip_interface{version}", ("ifname", ADDRESS[version]), options=_INTERVALS)
    for version in VERSIONS
}
POD_CHAINS = {
    (direction, view, version): Set(
        f"forwarded_{direction}_{view.name}{version}",
        ("ifname", ADDRESS[version]),
        ("verdict",),
        options=_INTERVALS,
        adding_forbids=True,
    )
    for direction in Direction
    for view in UNICAST
    for version in VERSIONS
}


def family_of(attachment: Attachment) -> str:
    """The family of the table that can see the pod's own interface."""
    return "bridge" if attachment.bridge else "inet"


def elements(attachment: Attachment, ranges: Iterable[nets.Range]) -> Iterator[Element]:
    """The elements that let a pod route for these ranges."""
    interface = f'"{attachment.host_interface}"'
    for routed in ranges:
        yield Element(BY_POD_INTERFACE[family_of(attachment), routed.version].id, f"{interface} . {routed}")
        yield Element(BY_IP_INTERFACE[routed.version].id, f'"{attachment.ip_interface}" . {routed}')
        if routed.version == 6 and attachment.bridge:
            targets = f"{routed.first:#x}" if routed.first == routed.last else f"{routed.first:#x}-{routed.last:#x}"
            yield Element(ADVERT_TARGETS.id, f"{interface} . {targets}")


def dispatch_elements(
    attachment: Attachment, ranges: Iterable[nets.Range], direction: Direction, view: View, verdict: str
) -> Iterator[Element]:
    """The elements that give the packets of a pod's ranges this verdict."""
    for routed in ranges:
        pod_chains = POD_CHAINS[direction, view, routed.version]
        yield Element(pod_chains.id, f'"{attachment.ip_interface}" . {routed}', verdict)
