"""The labels, expressions and sets that the policy rules and the load balancer's rules share."""

from nodegate.model.nets import VERSIONS
from nodegate_dataplane.nft.ruleset import Set

# Conntrack labels. Marks belong to other programs. No verdict depends on a label either.
BALANCED = 97  # Our rules chose the flow's backend.
MASQUERADE = 98
MARKED_BY_OTHERS = 99  # It stays off the fast path.

# All of these are by IP version.
IP = {4: "ip", 6: "ip6"}
ADDRESS = {4: "ipv4_addr", 6: "ipv6_addr"}
# The real ends of a flow, after DNAT and before SNAT, whichever way the packet goes.
CLIENT = {version: f"ct original {IP[version]} saddr" for version in VERSIONS}
SERVER = {version: f"ct reply {IP[version]} saddr" for version in VERSIONS}


def address_sets(name: str, *options: str, adding: bool = False, removing: bool = False) -> dict[int, Set]:
    """One set of addresses for each IP version. The flags say which change can forbid a flow."""
    return {
        version: Set(
            f"{name}{version}", (ADDRESS[version],), options=options, adding_forbids=adding, removing_forbids=removing
        )
        for version in VERSIONS
    }


def address_pair_sets(name: str, *options: str) -> dict[int, Set]:
    """One set of pairs of addresses for each IP version."""
    return {
        version: Set(f"{name}{version}", (ADDRESS[version], ADDRESS[version]), options=options) for version in VERSIONS
    }


PODS = address_sets("pods", removing=True)  # The addresses that local pods own.
POD_RANGES = address_sets("pod_ranges", "flags interval", adding=True)  # This node's pod CIDRs.
# Each address of `PODS`, paired with itself, because nft cannot compare two fields of a packet.
POD_TO_ITSELF = address_pair_sets("pod_to_itself")


def constant(value: int) -> str:
    """nft has no literal for a part of a lookup's key, so this draws from a range of one."""
    return f"numgen random mod 1 offset {value}" if value else "numgen random mod 1"
