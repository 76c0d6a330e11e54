"""Rules at a pod's own interface: it sends only as itself, and an isolated pod gets only what its policies admit.

The inet hooks cannot see a bridge's port, so bridged pods are checked in a table of the bridge family.
Each hook exists only while a pod needs it.
"""

from collections.abc import Iterator, Mapping
from functools import cache

from nodegate.model import nets
from nodegate.model.objects import Attachment
from nodegate.rules import denial
from nodegate.rules.sets import ADDRESS, IP
from nodegate_dataplane.nft.ruleset import Chain, Element, Hook, Part, Set

from . import forwarding
from .views import DIRECTIONS

_DISCOVERY = (
    "icmpv6 type { mld-listener-query, mld-listener-report, mld-listener-done, nd-router-solicit, "
    "nd-neighbor-solicit, nd-neighbor-advert, mld2-listener-report }"
)
_UNNAMED_SOURCE = ("ip saddr 0.0.0.0", "ip6 saddr ::", "ip6 saddr fe80::/10")
_TARGET = "@th,64,128"  # Of a neighbour advertisement.


def _set(name: str, family: str, *fields: str) -> Set:
    return Set(name, fields, family=family)


def _learnt(name: str, *fields: str) -> Set:
    """Its entries last as long as those of a bridge's own table."""
    return Set(name, fields, (), ("size 65535", "flags dynamic,timeout", "timeout 5m"), "bridge", is_state=True)


_PORTS = {family: _set("pod_ports", family, "ifname") for family in ("inet", "bridge")}
_ISOLATED = {(family, way): _set(f"{way}_ports", family, "ifname") for family in _PORTS for way in DIRECTIONS}
_ADDRESSES = {
    (family, v): _set(f"addresses{v}", family, "ifname", ADDRESS[v]) for family in _PORTS for v in nets.VERSIONS
}
# The usual case in one lookup: the pod's own MAC and address.
# A size makes the lookup faster. A bridge has at most 1,024 ports, and a pod four addresses.
_SOURCES = {
    v: Set(f"sources{v}", ("ifname", "ether_addr", ADDRESS[v]), options=("size 8192",), family="bridge")
    for v in nets.VERSIONS
}
_BOUND = {v: _set(f"bound{v}", "bridge", ADDRESS[v]) for v in nets.VERSIONS}
_OWN_MACS = _set("own_macs", "bridge", "ifname", "ether_addr")
_POD_MACS = _set("pod_macs", "bridge", "ether_addr")
# Any other MAC, such as that of a VM behind a pod, belongs to the port that has used it first.
OTHER_MACS = _learnt("other_macs", "ether_addr")
OTHER_MACS_BY_PORT = _learnt("other_macs_by_port", "ifname", "ether_addr")
_TARGETS = _set("targets6", "bridge", "ifname", "raw128")
_ON_LINK_CHAINS = {way: Set(f"{way}_on_link", ("ifname",), ("verdict",), family="bridge") for way in DIRECTIONS}


def parts(attachment: Attachment, address: str, isolated: list[str], on_link: Mapping[str, Chain]) -> Iterator[Part]:
    """`on_link` has, for each direction, the chain that admits multicast, broadcast and link-local packets."""
    family = "bridge" if attachment.bridge else "inet"
    port, version = f'"{attachment.host_interface}"', nets.version(address)
    yield Element(_PORTS[family].id, port)
    yield Element(_ADDRESSES[family, version].id, f"{port} . {address}")
    yield from (Element(_ISOLATED[family, way].id, port) for way in isolated)
    if not attachment.bridge:
        yield from _routed()
        return
    yield from _bridged()
    yield Element(_SOURCES[version].id, f"{port} . {attachment.mac} . {address}")
    yield Element(_BOUND[version].id, address)
    yield Element(_OWN_MACS.id, f"{port} . {attachment.mac}")
    yield Element(_POD_MACS.id, attachment.mac)
    if version == 6:
        yield Element(_TARGETS.id, f"{port} . 0x{nets.number(address):x}")
    for way, chain in on_link.items():
        yield from (chain, Element(_ON_LINK_CHAINS[way].id, port, f"jump {chain.name}"))


def _own_addresses(family: str, link: str, end: str) -> Iterator[str]:
    return (f"{link} . {IP[v]} {end} @{_ADDRESSES[family, v].name} accept" for v in nets.VERSIONS)


def _forwarded(family: str, link: str, end: str) -> Iterator[str]:
    for v in nets.VERSIONS:
        ranges, reserved = forwarding.ROUTED_BY[family, v], forwarding.RESERVED[family, v]
        yield f"{link} . {IP[v]} {end} @{ranges.name} {IP[v]} {end} != @{reserved.name} accept"


def _other_sources(family: str) -> tuple[str, ...]:
    """For what a pod sends from none of its addresses: the inet hooks could not tell whose it is."""
    admitting = f"iifname vmap @{_ON_LINK_CHAINS['egress'].name}"
    return (
        *(f"{source} {_DISCOVERY} accept" for source in _UNNAMED_SOURCE[1:]),
        *(f"{source} {admitting}" for source in _UNNAMED_SOURCE if family == "bridge"),
        f"iifname @{_ISOLATED[family, 'egress'].name} goto deny_forged",
        *(f"{source} accept" for source in _UNNAMED_SOURCE),
    )


def _sets(family: str) -> Iterator[Set]:
    groups = (_PORTS, _ISOLATED, _ADDRESSES, forwarding.ROUTED_BY, forwarding.RESERVED)
    return (target for group in groups for target in group.values() if target.family == family)


@cache
def _routed() -> tuple[Part, ...]:
    rules = (
        *_own_addresses("inet", "iifname", "saddr"),
        "iifname != @pod_ports accept",
        *_forwarded("inet", "iifname", "saddr"),
        *_other_sources("inet"),
        "goto deny_forged",
    )
    # Before defragmentation, so that a forged fragment joins no other pod's datagram.
    return (*_sets("inet"), Chain("from_pods", rules, Hook("filter", "prerouting", -450)))


@cache
def _bridged() -> tuple[Part, ...]:
    usual = {v: f"iifname . ether saddr . {IP[v]} saddr @{target.name}" for v, target in _SOURCES.items()}
    routed, reserved = forwarding.ROUTED_BY["bridge", 4], forwarding.RESERVED["bridge", 4]
    from_pods = (
        f"{usual[4]} ether type ip accept",  # The type rules out a VLAN tag. At the front, nft would not list it.
        # br_netfilter does not look inside a tagged frame, and the receiver would take VLAN 0 as untagged.
        *(f"ether type {tag} iifname @pod_ports goto deny_forged" for tag in ("8021q", "8021ad")),
        "icmpv6 type nd-neighbor-advert iifname @pod_ports jump neighbour_advert",
        f"{usual[6]} accept",
        "iifname != @pod_ports goto from_other_ports",
        f"iifname . ether saddr != @{_OWN_MACS.name} jump other_mac",
        *_own_addresses("bridge", "iifname", "saddr"),
        "iifname . arp saddr ip @addresses4 accept",
        "arp saddr ip 0.0.0.0 accept",
        f"iifname . arp saddr ip @{routed.name} arp saddr ip != @{reserved.name} accept",
        *_forwarded("bridge", "iifname", "saddr"),
        *_other_sources("bridge"),
        "ether type { ip, arp, ip6 } goto deny_forged",
    )
    # Beside the ICMP type, nft 1.1 would list the target as an address, and could then not load its own listing.
    neighbour_advert = (
        f"iifname . {_TARGET} @{forwarding.ADVERTISED_BY.name} return",
        f"@th,64,16 != 0xfe80 iifname . {_TARGET} != @{_TARGETS.name} goto deny_forged",
    )
    learn = f"update @{OTHER_MACS.name} {{ ether saddr }}"
    from_other_ports = (*(f"{IP[v]} saddr @{target.name} goto deny_forged" for v, target in _BOUND.items()), learn)
    other_mac = (
        f"ether saddr @{_POD_MACS.name} goto deny_forged",
        f"ether saddr @{OTHER_MACS.name} iifname . ether saddr != @{OTHER_MACS_BY_PORT.name} goto deny_forged",
        f"update @{OTHER_MACS_BY_PORT.name} {{ iifname . ether saddr }} {learn}",
    )
    admitting = f"oifname vmap @{_ON_LINK_CHAINS['ingress'].name}"
    to_pods = (
        "oifname != @ingress_ports accept",
        *_own_addresses("bridge", "oifname", "daddr"),
        "ether type arp accept",
        f"{_DISCOVERY} accept",
        *_forwarded("bridge", "oifname", "daddr"),
        # A bridge also floods frames for another pod whose port it does not know. No policy admits those.
        f"meta pkttype {{ broadcast, multicast }} {admitting}",
        f"ip6 daddr fe80::/10 oifname . ether daddr @{_OWN_MACS.name} {admitting}",
        "goto deny_not_addressed",
    )
    return (
        *_sets("bridge"),
        *_SOURCES.values(),
        *_BOUND.values(),
        *_ON_LINK_CHAINS.values(),
        *(_OWN_MACS, _POD_MACS, OTHER_MACS, OTHER_MACS_BY_PORT, _TARGETS, forwarding.ADVERTISED_BY),
        *denial.parts(("forged", "not_addressed"), family="bridge"),
        Chain("from_other_ports", from_other_ports, family="bridge"),
        Chain("neighbour_advert", neighbour_advert, family="bridge"),
        Chain("other_mac", other_mac, family="bridge"),
        Chain("from_pods", from_pods, Hook("filter", "prerouting", -300), "bridge"),
        Chain("to_pods", to_pods, Hook("filter", "forward", -200), "bridge"),
    )
