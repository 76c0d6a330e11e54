"""The sets and maps in which Services are elements. `chains` has the rules that read them.

There are four groups of them, one for each IP family and each kind of key. The group is the end of a set's name:

    node4, node6          protocol . port              a Service on all of the node's addresses
    address4, address6    address . protocol . port    a Service on a virtual IP, or on some of the node's addresses

Some names must not change between releases. Counters (`services_*`) and affinity maps are carried over by name.
klipper containers of two releases may share a table, and keep each other's elements by the set's name: those of
`services_*`, `sizes_all_*`, `backends_all_*`, `restricted_*` and `ranges_*`.
"""

import enum
from collections.abc import Iterator
from functools import cache

from nodegate.model.nets import VERSIONS, parse_list
from nodegate.rules.sets import ADDRESS, address_sets
from nodegate_dataplane.nft.ruleset import Set

NEVER_ANSWERED = parse_list(("127.0.0.0/8", "169.254.0.0/16", "::1/128", "fe80::/10"))
NODE_ADDRESS_SETS = address_sets("node_addresses")  # Those of the node's addresses on which Services answer.
VIRTUAL_IP_SETS = address_sets("virtual_ips")


def _affinity_map(name: str, version: int, data: str) -> Set:
    # The key: a hash of the client's address, a hash of the Service's address or 0, the protocol, the Service's port.
    # nft 1.0.6 aborts on an update whose key or value passes 16 bytes: hence the hashes, and the two maps.
    fields = ("integer", "integer", "inet_proto", "inet_service")
    return Set(f"{name}{version}", fields, (data,), ("size 65535", "flags dynamic,timeout"), is_state=True)


# The backend that each client last reached. Packets fill these.
AFFINITY_ADDRESS = {version: _affinity_map("affinity_address", version, ADDRESS[version]) for version in VERSIONS}
AFFINITY_PORT = {version: _affinity_map("affinity_port", version, "udp_port") for version in VERSIONS}


class Scope(enum.StrEnum):
    """Which of a Service's backends a connection may reach."""

    ALL = "all"
    LOCAL = "local"  # Those on this node, for an outside client under externalTrafficPolicy Local.


def size_for(backend_count: int) -> int:
    """The count, rounded up to a power of two. One chain for each such size serves any number of backends."""
    return 1 << (backend_count - 1).bit_length()


class ServiceMaps:
    """One group of sets and maps. It is in the ruleset while any frontend uses it."""

    def __init__(self, version: int, by_address: bool) -> None:
        self.version, self.by_address = version, by_address
        self.name = f"address{version}" if by_address else f"node{version}"
        address = ADDRESS[version]
        key = (address, "inet_proto", "inet_service") if by_address else ("inet_proto", "inet_service")
        key_and_number = (*key, "integer")

        # Every frontend, with a count of its new connections.
        self.ports = Set(f"services_{self.name}", key, options=("counter",))
        # The frontends with externalTrafficPolicy Local.
        self.local_policy = Set(f"traffic_policy_local_{self.name}", key)
        # The frontends with sessionAffinity ClientIP, and the seconds for which it lasts at each.
        self.with_affinity = Set(f"session_affinity_{self.name}", key)
        self.affinity_timeouts = Set(f"affinity_timeouts_{self.name}", key_and_number)
        # The frontends with loadBalancerSourceRanges, and the ranges that each admits.
        self.restricted = Set(f"restricted_{self.name}", key, adding_forbids=True)
        self.ranges = Set(f"ranges_{self.name}", (*key, address), options=("flags interval",), removing_forbids=True)
        # Each frontend's `size_for`, and its backends, numbered from 0.
        self.sizes = {scope: Set(f"sizes_{scope}_{self.name}", key_and_number) for scope in Scope}
        backend = (address, "inet_service")
        self.backends = {scope: Set(f"backends_{scope}_{self.name}", key_and_number, backend) for scope in Scope}

    def frontend_sets(self) -> Iterator[Set]:
        """The sets whose elements start with a frontend's key."""
        yield from (self.ports, self.local_policy, self.with_affinity, self.affinity_timeouts)
        yield from (self.restricted, self.ranges, *self.sizes.values(), *self.backends.values())


@cache
def service_maps(version: int, by_address: bool) -> ServiceMaps:
    return ServiceMaps(version, by_address)
