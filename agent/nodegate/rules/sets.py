"""The labels, causes and set names that the policy rules and the load balancer's rules share."""

from nodegate.model.nets import VERSIONS
from nodegate_dataplane.nft.ruleset import Set

# Conntrack labels. Marks belong to other programs. No verdict depends on a label either.
BALANCED = 97  # Our rules chose the flow's backend.
MASQUERADE = 98
MARKED_BY_OTHERS = 99  # It stays off the fast path.

IP = {4: "ip", 6: "ip6"}
ADDRESS = {4: "ipv4_addr", 6: "ipv6_addr"}
# The real ends of a flow, after DNAT and before SNAT, whichever way the packet goes.
CLIENT = {each: f"ct original {IP[each]} saddr" for each in VERSIONS}
SERVER = {each: f"ct reply {IP[each]} saddr" for each in VERSIONS}

CAUSES = ("ingress", "egress", "source_range", "unknown", "forged", "held", "untracked", "not_addressed")
AUDITED = ("audit_ingress", "audit_egress")


def address_sets(name: str, *options: str, adding: bool = False, removing: bool = False) -> dict[int, Set]:
    """One set of addresses for each family. The flags say which change can forbid a flow."""
    return {
        each: Set(f"{name}{each}", (ADDRESS[each],), options=options, adding_forbids=adding, removing_forbids=removing)
        for each in VERSIONS
    }


PODS = address_sets("pods", removing=True)
POD_RANGES = address_sets("pod_ranges", "flags interval", adding=True)
SELF = {each: Set(f"self{each}", (ADDRESS[each],) * 2) for each in VERSIONS}


def constant(value: int) -> str:
    """nft has no literal for a part of a lookup's key, so this draws from a range of one."""
    return f"numgen random mod 1 offset {value}" if value else "numgen random mod 1"
