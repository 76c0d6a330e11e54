"""The load balancer's rules. They name no Service: those are elements of the sets in `maps`.

The first packet of a connection to a Service with three backends, on one of the node's IPv4 addresses:

    nat_prerouting or nat_output
      find_service                    checks the source ranges, and looks the port up
        service_dnat_node4            applies externalTrafficPolicy, and labels the flow
          choose_backend_all_node4    translates to the client's last backend, under session affinity, or else
            random_of_4_all_node4     to a random one
    record_affinity_postrouting
      record_affinity                 notes the backend, under session affinity
    nat_postrouting
      service_snat                    masquerades, if the reply would not come back through this node otherwise
"""

from collections.abc import Iterable, Iterator

from nodegate.model.nets import VERSIONS
from nodegate.rules import lapse
from nodegate.rules.sets import BALANCED, CLIENT, IP, MASQUERADE, POD_RANGES, POD_TO_ITSELF, PODS, constant
from nodegate_dataplane.nft.ruleset import Chain, Hook, Part

from .backends import MAX_BACKENDS
from .maps import AFFINITY_ADDRESS, AFFINITY_PORT, NODE_ADDRESS_SETS, VIRTUAL_IP_SETS, Scope, ServiceMaps

# Before kube-proxy's -100 and 100: the first NAT binding wins.
_DNAT_PRIORITY, _SNAT_PRIORITY = -120, 80
# Before masquerading, which ends a flow's way through the NAT chains.
_RECORD_AFFINITY_PRIORITY = 78

_HAS_PORTS = "meta l4proto { tcp, udp, sctp }"
_ICMP = {4: "icmp", 6: "icmpv6"}
_SIZES = tuple(1 << power for power in range(MAX_BACKENDS.bit_length()))
_RANDOM_TRIES = 8
_WITHOUT_BACKEND = {Scope.ALL: ("meta l4proto tcp reject with tcp reset", "reject"), Scope.LOCAL: ("drop",)}


def hooks() -> Iterator[Part]:
    """What is there even with no Service."""
    yield from (*NODE_ADDRESS_SETS.values(), *VIRTUAL_IP_SETS.values())
    for point in ("prerouting", "output"):
        yield Chain(f"nat_{point}", ("jump find_service",), Hook("nat", point, _DNAT_PRIORITY))
    snat_hook = Hook("nat", "postrouting", _SNAT_PRIORITY)
    yield Chain("nat_postrouting", (f"ct label {BALANCED} goto service_snat",), snat_hook)
    rules = [f"ct label {MASQUERADE} masquerade fully-random"]
    for version in VERSIONS:
        # A pod that reaches itself would otherwise answer itself directly.
        rules.append(f"{IP[version]} saddr . {IP[version]} daddr @{POD_TO_ITSELF[version].name} masquerade")
    yield Chain("service_snat", tuple(rules))


def for_groups(
    in_use: Iterable[ServiceMaps],
    with_source_ranges: Iterable[ServiceMaps],
    affinity_timeouts: Iterable[tuple[ServiceMaps, int]],
) -> Iterator[Part]:
    """The sets and chains of the groups in use, and the chains that lead into them.

    Every translated packet passes the source ranges, so only a group with a restricted Service gets a rule there.
    """
    groups = sorted(in_use, key=lambda group: group.name)
    for group in groups:
        yield from group.frontend_sets()
        yield from (AFFINITY_ADDRESS[group.version], AFFINITY_PORT[group.version])
        yield _dnat_chain(group)
        for scope in Scope:
            yield from _backend_chains(group, scope)
    yield _find_service_chain(groups)
    yield Chain("source_ranges", tuple(sorted(map(_source_range_rule, with_source_ranges))))
    if recording := sorted(_record_affinity_rule(group, seconds) for group, seconds in affinity_timeouts):
        yield Chain("record_affinity", tuple(recording))
        for point in ("input", "postrouting"):
            hook = Hook("nat", point, _RECORD_AFFINITY_PRIORITY, only_records=True)
            yield Chain(f"record_affinity_{point}", ("ct status dnat jump record_affinity",), hook)


def _find_service_chain(groups: list[ServiceMaps]) -> Chain:
    rules = ["jump source_ranges"]
    for group in groups:
        to_node = _to_node_address(group, f"{IP[group.version]} daddr")
        rules.append(f"{to_node}{_key(group)} @{group.ports.name} goto service_dnat_{group.name}")
    for version in sorted({group.version for group in groups if group.by_address}):
        # No interface has a virtual IP, so the node would send its other packets back where they came from.
        to_virtual_ip = f"{IP[version]} daddr @{VIRTUAL_IP_SETS[version].name}"
        rules.append(f"{to_virtual_ip} jump {lapse.ACCEPT_IF_REPLACED}")
        rules.append(f"{to_virtual_ip} {_ICMP[version]} type echo-request redirect")
        # The node's own packets and its pods' may leave, since another machine may have taken the address.
        rules.append(f"{to_virtual_ip} {_from_outside(version)} drop")
    return Chain("find_service", tuple(rules))


def _dnat_chain(group: ServiceMaps) -> Chain:
    not_from_pod, from_outside = _not_from_pod(group.version), _from_outside(group.version)
    rules = (
        f"jump {lapse.ACCEPT_IF_REPLACED}",
        f"jump {lapse.ACCEPT_IF_GONE[group.version]}",
        f"ct label set {BALANCED}",
        f"{_key(group)} @{group.local_policy.name} {from_outside} goto {_choosing_chain_name(group, Scope.LOCAL)}",
        # A local pod keeps its address, so that the backend's policy sees who calls.
        f"{not_from_pod} ct label set {MASQUERADE}",
        f"goto {_choosing_chain_name(group, Scope.ALL)}",
    )
    return Chain(f"service_dnat_{group.name}", rules)


def _not_from_pod(version: int) -> str:
    return f"{IP[version]} saddr != @{PODS[version].name} {IP[version]} saddr != @{POD_RANGES[version].name}"


def _from_outside(version: int) -> str:
    return f"{_not_from_pod(version)} fib saddr type != local"


def _choosing_chain_name(group: ServiceMaps, scope: Scope) -> str:
    return f"choose_backend_{scope}_{group.name}"


def _backend_chains(group: ServiceMaps, scope: Scope) -> Iterator[Chain]:
    """`numgen` takes only a fixed modulus, so there is a chain for each power of two, and one that picks among them."""
    rules = [_follow_affinity_rule(group)]
    for size in _SIZES:
        chain = _random_chain(group, scope, size)
        yield chain
        rules.append(f"{_key(group)} . {constant(size)} @{group.sizes[scope].name} goto {chain.name}")
    yield Chain(_choosing_chain_name(group, scope), (*rules, *_WITHOUT_BACKEND[scope]))


def _random_chain(group: ServiceMaps, scope: Scope, size: int) -> Chain:
    """For a frontend with at most `size` backends, and more than half as many."""

    def to_one_of(count: int) -> str:
        return (
            f"dnat {IP[group.version]} to {_key(group)} . numgen random mod {count} map @{group.backends[scope].name}"
        )

    name = f"random_of_{size}_{scope}_{group.name}"
    if size <= 2:
        return Chain(name, (to_one_of(size),))
    # A number past the last backend falls through to the next try. One from the lower half cannot miss.
    tries = [to_one_of(size)] * _RANDOM_TRIES
    return Chain(name, (*tries, to_one_of(size // 2)))


def _source_range_rule(group: ServiceMaps) -> str:
    to_node = _to_node_address(group, f"ct original {IP[group.version]} daddr")
    is_restricted = f"{_original_key(group)} @{group.restricted.name}"
    is_outside = f"{_original_key(group)} . {CLIENT[group.version]} != @{group.ranges.name}"
    return f"{_HAS_PORTS} {to_node}{is_restricted} {is_outside} goto deny_source_range"


def _follow_affinity_rule(group: ServiceMaps) -> str:
    """It falls through for a client that the maps do not have."""
    ip = IP[group.version]
    client = _affinity_key(group, f"{ip} saddr", f"{ip} daddr", "th dport")
    address = f"{client} map @{AFFINITY_ADDRESS[group.version].name}"
    port = f"{client} map @{AFFINITY_PORT[group.version].name}"
    return f"{_HAS_PORTS} {_key(group)} @{group.with_affinity.name} dnat {ip} to {address}:{port}"


def _record_affinity_rule(group: ServiceMaps, seconds: int) -> str:
    """It runs after DNAT, when the packet's destination is the backend."""
    ip = IP[group.version]
    service_address = f"ct original {ip} daddr"
    has_timeout = f"{_original_key(group)} . {constant(seconds)} @{group.affinity_timeouts.name}"
    client = _affinity_key(group, CLIENT[group.version], service_address, "ct original proto-dst")
    entry = f"{client} timeout {_duration(seconds)}"
    record_address = f"update @{AFFINITY_ADDRESS[group.version].name} {{ {entry} : {ip} daddr }}"
    record_port = f"update @{AFFINITY_PORT[group.version].name} {{ {entry} : th dport }}"
    return f"{_HAS_PORTS} {_to_node_address(group, service_address)}{has_timeout} {record_address} {record_port}"


def _key(group: ServiceMaps) -> str:
    """The frontend's key, read from a packet before DNAT."""
    port = "meta l4proto . th dport"
    return f"{IP[group.version]} daddr . {port}" if group.by_address else port


def _original_key(group: ServiceMaps) -> str:
    """The frontend's key, read from conntrack, so that it is the same for every packet of a flow."""
    port = "ct protocol . ct original proto-dst"
    return f"ct original {IP[group.version]} daddr . {port}" if group.by_address else port


def _to_node_address(group: ServiceMaps, destination: str) -> str:
    """The match, with a space after it, that a rule needs where the key has no address."""
    return "" if group.by_address else f"{destination} @{NODE_ADDRESS_SETS[group.version].name} "


def _affinity_key(group: ServiceMaps, client: str, service_address: str, service_port: str) -> str:
    service = _hashed(service_address) if group.by_address else constant(0)
    return f"{_hashed(client)} . {service} . meta l4proto . {service_port}"


def _hashed(expression: str) -> str:
    return f"jhash {expression} mod 4294967295 seed 0x1"


def _duration(total_seconds: int) -> str:
    """As nft lists it, such as 1h30m."""
    minutes, seconds = divmod(total_seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    counts = {"d": days, "h": hours, "m": minutes, "s": seconds}
    return "".join(f"{count}{unit}" for unit, count in counts.items() if count)
