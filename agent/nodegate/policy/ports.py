"""Rules at a pod's own interface: it sends only as itself, and an isolated pod gets only what is addressed to it.

The inet hooks cannot see a bridge's port, so bridged pods are checked in a table of the bridge family.
Each hook exists only while a pod needs it.
"""

from collections.abc import Iterator
from functools import cache

from nodegate.model import nets
from nodegate.model.kernel_names import ADDRESS, IP
from nodegate.model.objects import Attachment
from nodegate_dataplane.ruleset import Chain, Element, Part, Set

from . import denial

_DISCOVERY = (
    "icmpv6 type { mld-listener-query, mld-listener-report, mld-listener-done, nd-router-solicit, "
    "nd-neighbor-solicit, nd-neighbor-advert, mld2-listener-report }"
)
_UNNAMED_SOURCE = ("ip saddr 0.0.0.0", "ip6 saddr ::", "ip6 saddr fe80::/10")
_TARGET = "@th,64,128"  # Of a neighbour advertisement.


def _set(name: str, family: str, *fields: str) -> Set:
    return Set(name, fields, family=family)


_PORTS = {family: _set("pod_ports", family, "ifname") for family in ("inet", "bridge")}
_ISOLATED = {
    (family, way): _set(f"{way}_ports", family, "ifname") for family in _PORTS for way in ("egress", "ingress")
}
_ROUTED = {v: _set(f"sources{v}", "inet", "ifname", ADDRESS[v]) for v in nets.VERSIONS}
_BRIDGED = {v: _set(f"sources{v}", "bridge", "ifname", "ether_addr", ADDRESS[v]) for v in nets.VERSIONS}
_BOUND = {v: _set(f"bound{v}", "bridge", ADDRESS[v]) for v in nets.VERSIONS}
_MACS = _set("macs", "bridge", "ifname", "ether_addr")
_TARGETS = Set("targets6", ("ifname", "raw128"), typeof=f"iifname . {_TARGET}", family="bridge")


def parts(attachment: Attachment, address: str, isolated: list[str]) -> Iterator[Part]:
    family = "bridge" if attachment.bridge else "inet"
    port, version = f'"{attachment.port}"', nets.version(address)
    yield Element(_PORTS[family].id, port)
    yield from (Element(_ISOLATED[family, way].id, port) for way in isolated)
    if not attachment.bridge:
        yield from _routed()
        yield Element(_ROUTED[version].id, f"{port} . {address}")
        return
    yield from _bridged()
    yield Element(_BRIDGED[version].id, f"{port} . {attachment.mac} . {address}")
    yield Element(_BOUND[version].id, address)
    yield Element(_MACS.id, f"{port} . {attachment.mac}")
    if version == 6:
        yield Element(_TARGETS.id, f"{port} . 0x{nets.number(address):x}")


def _other_sources(family: str) -> tuple[str, ...]:
    """For what a pod sends from none of its addresses: policy could not tell whose it is."""
    return (
        *(f"{source} {_DISCOVERY} accept" for source in _UNNAMED_SOURCE[1:]),
        f"iifname @{_ISOLATED[family, 'egress'].name} goto deny_forged",
        *(f"{source} accept" for source in _UNNAMED_SOURCE),
    )


def _sets(family: str) -> Iterator[Set]:
    return (each for each in (*_PORTS.values(), *_ISOLATED.values()) if each.family == family)


@cache
def _routed() -> tuple[Part, ...]:
    rules = (
        *(f"iifname . {IP[v]} saddr @{target.name} accept" for v, target in _ROUTED.items()),
        "iifname != @pod_ports accept",
        *_other_sources("inet"),
        "goto deny_forged",
    )
    # Before defragmentation, so that a forged fragment joins no other pod's datagram.
    hook = "type filter hook prerouting priority -450; policy accept;"
    return (*_sets("inet"), *_ROUTED.values(), Chain("from_pods", rules, hook))


@cache
def _bridged() -> tuple[Part, ...]:
    own = {v: f"iifname . ether saddr . {IP[v]} saddr @{target.name} accept" for v, target in _BRIDGED.items()}
    from_pods = (
        # br_netfilter does not look inside a tagged frame, and the receiver would take VLAN 0 as untagged.
        *(f"ether type {tag} iifname @pod_ports goto deny_forged" for tag in ("8021q", "8021ad")),
        own[4],
        f"icmpv6 type nd-neighbor-advert iifname @pod_ports @th,64,16 != 0xfe80 iifname . {_TARGET} != @targets6 "
        "goto deny_forged",
        own[6],
        *(f"{IP[v]} saddr @{target.name} goto deny_forged" for v, target in _BOUND.items()),
        "iifname != @pod_ports accept",
        "iifname . ether saddr != @macs goto deny_forged",
        "iifname . arp saddr ether . arp saddr ip @sources4 accept",
        "arp saddr ip 0.0.0.0 accept",
        *_other_sources("bridge"),
        "ether type { ip, arp, ip6 } goto deny_forged",
    )
    to_pods = (
        "oifname != @ingress_ports accept",
        *(f"oifname . ether daddr . {IP[v]} daddr @{target.name} accept" for v, target in _BRIDGED.items()),
        "ether type arp accept",
        f"{_DISCOVERY} accept",
        "goto deny_not_addressed",
    )
    return (
        *_sets("bridge"),
        *_BRIDGED.values(),
        *_BOUND.values(),
        _MACS,
        _TARGETS,
        *denial.parts(("forged", "not_addressed"), family="bridge"),
        Chain("from_pods", from_pods, "type filter hook prerouting priority dstnat; policy accept;", "bridge"),
        Chain("to_pods", to_pods, "type filter hook forward priority filter; policy accept;", "bridge"),
    )
