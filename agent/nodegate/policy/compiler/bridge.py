"""The bridge table: a bridged pod sends only as itself, and an isolated one gets only what its policies allow."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from nodegate.model import nets
from nodegate.model.nets import VERSIONS
from nodegate.model.objects import Attachment
from nodegate.model.policy import Direction
from nodegate.rules import denial, lapse
from nodegate.rules.sets import ADDRESS, IP
from nodegate_dataplane.nft.ruleset import Chain, Element, Hook, Part, Set

from . import forwarding_sets, interfaces
from .views import RECEIVER, SENDER

_FAMILY = "bridge"
# The bridge family's standard priorities.
_DSTNAT_PRIORITY = -300
_FILTER_PRIORITY = -200
# The target address of a neighbour advertisement, and the test that it is not link-local.
_TARGET = "@th,64,128"
_TARGET_IS_NOT_LINK_LOCAL = "@th,64,16 != 0xfe80"


def _set(name: str, *fields: str) -> Set:
    return Set(name, fields, family=_FAMILY)


def _learnt_set(name: str, *fields: str) -> Set:
    """Its entries last as long as those of a bridge's own table."""
    options = ("size 65535", "flags dynamic,timeout", "timeout 5m")
    return Set(name, fields, options=options, family=_FAMILY, is_state=True)


_POD_INTERFACES = interfaces.POD_INTERFACES[_FAMILY]
# The usual case in one lookup: the pod's own MAC and address.
# A size makes the lookup faster. A bridge has at most 1,024 interfaces, and a pod four addresses.
_OWN_SOURCES = {
    version: Set(
        f"own_mac_and_address{version}",
        ("ifname", "ether_addr", ADDRESS[version]),
        options=("size 8192",),
        family=_FAMILY,
    )
    for version in VERSIONS
}
_POD_ADDRESSES = {version: _set(f"pod_addresses{version}", ADDRESS[version]) for version in VERSIONS}
_OWN_MACS = _set("own_macs", "ifname", "ether_addr")
_POD_MACS = _set("pod_macs", "ether_addr")
# Any other MAC, such as that of a VM behind a pod, belongs to the interface that has used it first.
# These two sets outlive an upgrade, so their names must stay.
OTHER_MACS = _learnt_set("other_macs", "ether_addr")
OTHER_MACS_BY_INTERFACE = _learnt_set("other_macs_by_port", "ifname", "ether_addr")
_LEARN_MAC = f"update @{OTHER_MACS.name} {{ ether saddr }}"
_ADVERT_TARGETS = _set("advert_targets6", "ifname", "raw128")
_ON_LINK_CHAINS = {
    direction: Set(f"{direction}_on_link", ("ifname",), ("verdict",), family=_FAMILY) for direction in Direction
}


def pod_parts(
    attachment: Attachment, address: str, isolated: Iterable[Direction], on_link: Mapping[Direction, Chain]
) -> Iterator[Part]:
    """`on_link` has, for each direction, the chain that allows multicast, broadcast and link-local packets."""
    interface, version = f'"{attachment.host_interface}"', nets.version(address)
    yield from _fixed_parts()
    yield from interfaces.elements(attachment, address, isolated)
    yield Element(_OWN_SOURCES[version].id, f"{interface} . {attachment.mac} . {address}")
    yield Element(_POD_ADDRESSES[version].id, address)
    yield Element(_OWN_MACS.id, f"{interface} . {attachment.mac}")
    yield Element(_POD_MACS.id, attachment.mac)
    if version == 6:
        yield Element(_ADVERT_TARGETS.id, f"{interface} . {nets.number(address):#x}")
    for direction, chain in on_link.items():
        yield chain
        yield Element(_ON_LINK_CHAINS[direction].id, interface, f"jump {chain.name}")


@cache
def _fixed_parts() -> tuple[Part, ...]:
    return (
        *interfaces.sets(_FAMILY),
        *_OWN_SOURCES.values(),
        *_POD_ADDRESSES.values(),
        *_ON_LINK_CHAINS.values(),
        _OWN_MACS,
        _POD_MACS,
        OTHER_MACS,
        OTHER_MACS_BY_INTERFACE,
        _ADVERT_TARGETS,
        forwarding_sets.ADVERT_TARGETS,
        *denial.parts((denial.Cause.FORGED, denial.Cause.NOT_ADDRESSED), family=_FAMILY),
        lapse.CHECK_BRIDGE,
        _from_other_interfaces(),
        _check_neighbour_advert(),
        _check_other_mac(),
        _from_pods(),
        _to_pods(),
    )


def _from_pods() -> Chain:
    def has_own_source(version: int) -> str:
        return f"iifname . ether saddr . {IP[version]} saddr @{_OWN_SOURCES[version].name}"

    is_from_a_pod = f"iifname @{_POD_INTERFACES.name}"
    rules = (
        # The type rules out a VLAN tag. At the front of the rule, nft would not list it.
        f"{has_own_source(4)} ether type ip accept",
        # br_netfilter does not look inside a tagged frame, and the receiver would take VLAN 0 as untagged.
        f"ether type 8021q {is_from_a_pod} goto deny_forged",
        f"ether type 8021ad {is_from_a_pod} goto deny_forged",
        f"icmpv6 type nd-neighbor-advert {is_from_a_pod} jump check_neighbour_advert",
        f"{has_own_source(6)} accept",
        f"iifname != @{_POD_INTERFACES.name} goto from_other_interfaces",
        f"iifname . ether saddr != @{_OWN_MACS.name} jump check_other_mac",
        *interfaces.accept_own_addresses(_FAMILY, SENDER),
        f"iifname . arp saddr ip @{interfaces.ADDRESSES[_FAMILY, 4].name} accept",
        "arp saddr ip 0.0.0.0 accept",
        interfaces.accept_forwarded(_FAMILY, 4, "iifname", "arp saddr ip"),
        *interfaces.accept_forwarded_ranges(_FAMILY, SENDER),
        *interfaces.judge_anonymous_sources(_FAMILY, f"iifname vmap @{_ON_LINK_CHAINS[Direction.EGRESS].name}"),
        "ether type { ip, arp, ip6 } goto deny_forged",
    )
    return Chain("from_pods", rules, Hook("filter", "prerouting", _DSTNAT_PRIORITY), _FAMILY)


def _check_neighbour_advert() -> Chain:
    # In one rule with the ICMP type, nft 1.1 would list the target as an address, and could not load its own listing.
    rules = (
        f"iifname . {_TARGET} @{forwarding_sets.ADVERT_TARGETS.name} return",
        f"{_TARGET_IS_NOT_LINK_LOCAL} iifname . {_TARGET} != @{_ADVERT_TARGETS.name} goto deny_forged",
    )
    return Chain("check_neighbour_advert", rules, family=_FAMILY)


def _from_other_interfaces() -> Chain:
    suspect = f"meta priority set {lapse.SUSPECT_PRIORITY} accept"
    rules = [f"{IP[version]} saddr @{_POD_ADDRESSES[version].name} {suspect}" for version in VERSIONS]
    return Chain("from_other_interfaces", (*rules, _LEARN_MAC), family=_FAMILY)


def _check_other_mac() -> Chain:
    rules = (
        f"ether saddr @{_POD_MACS.name} goto deny_forged",
        f"ether saddr @{OTHER_MACS.name} iifname . ether saddr != @{OTHER_MACS_BY_INTERFACE.name} goto deny_forged",
        f"update @{OTHER_MACS_BY_INTERFACE.name} {{ iifname . ether saddr }} {_LEARN_MAC}",
    )
    return Chain("check_other_mac", rules, family=_FAMILY)


def _to_pods() -> Chain:
    jump_to_policies = f"oifname vmap @{_ON_LINK_CHAINS[Direction.INGRESS].name}"
    rules = (
        f"oifname != @{interfaces.ISOLATED_INTERFACES[_FAMILY, Direction.INGRESS].name} accept",
        *interfaces.accept_own_addresses(_FAMILY, RECEIVER),
        "ether type arp accept",
        f"{interfaces.DISCOVERY} accept",
        *interfaces.accept_forwarded_ranges(_FAMILY, RECEIVER),
        # A bridge also floods frames for another pod whose interface it does not know. No policy allows those.
        f"meta pkttype {{ broadcast, multicast }} {jump_to_policies}",
        f"ip6 daddr fe80::/10 oifname . ether daddr @{_OWN_MACS.name} {jump_to_policies}",
        "goto deny_not_addressed",
    )
    return Chain("to_pods", rules, Hook("filter", "forward", _FILTER_PRIORITY), _FAMILY)
