"""Flows that a conntrack helper expects, such as FTP's data: they last as long as their control connection is allowed.

No rule can see a flow's control connection, so the agent judges those, and lists the ends of the forbidden ones.
"""

from collections.abc import Iterable, Iterator

from nodegate.model import nets
from nodegate.model.directory import AddressDirectory
from nodegate.model.objects import Port
from nodegate.model.policy import End
from nodegate.policy.evaluator import evaluate
from nodegate.rules.sets import IP, address_pair_sets, constant
from nodegate_dataplane.nft.ruleset import Element, Part, Set

# Counts the flows that have a helper or were expected by one. While it is 0 there is nothing to judge.
HELPED_FLOWS = Set("helped_flows", ("integer",), options=("counter",))
_FORBIDDEN = address_pair_sets("forbidden_control")
# nft has no name for the status bit IPS_HELPER.
HAS_HELPER = "0x2000"

COUNTING_RULE = f"ct status expected,{HAS_HELPER} {constant(0)} @{HELPED_FLOWS.name}"


def parts() -> Iterator[Part]:
    yield from (HELPED_FLOWS, *_FORBIDDEN.values())
    yield Element(HELPED_FLOWS.id, "0")


def accept_expected() -> Iterator[str]:
    for version, forbidden in _FORBIDDEN.items():
        yield f"ct status expected {IP[version]} saddr . {IP[version]} daddr != @{forbidden.name} accept"


def forbidden_ends(
    directory: AddressDirectory, control: Iterable[tuple[str, str, Port]], own_addresses: set[str], *, audit: bool
) -> Iterator[Element]:
    """Judge control connections, each a client, a server and a port."""

    def end(address: str) -> End:
        owner = directory.owners.get(address)
        return End(address, owner.pod if owner else None, directory.node if address in own_addresses else "")

    for client, server, port in control:
        verdict = evaluate(directory.cluster, end(client), end(server), port, audit=audit)
        if not verdict.lets_through:
            target = _FORBIDDEN[nets.version(client)].id
            yield Element(target, f"{client} . {server}")
            yield Element(target, f"{server} . {client}")
