"""The maps that lead a packet from its pod's address to that pod's chain, and the chains that look it up there."""

from collections.abc import Iterator

from nodegate.model import nets
from nodegate.model.nets import VERSIONS
from nodegate.model.policy import Direction
from nodegate.rules.sets import ADDRESS, CLIENT, PODS, SERVER, address_sets
from nodegate_dataplane.nft.ruleset import Chain, Element, Set

from . import forwarding_sets
from .views import REPLIES, UNICAST, View

_POD_CHAINS = {
    (direction, view, version): Set(
        f"{direction}_{view.name}{version}", (ADDRESS[version],), ("verdict",), adding_forbids=True
    )
    for direction in Direction
    for view in UNICAST
    for version in VERSIONS
}
# The keys of those maps, because older kernels cannot test a map for a key.
# With a size the kernel uses a faster table, and every packet is looked up here.
_HAS_CHAIN = {direction: address_sets(f"has_{direction}_chain", "size 16384") for direction in Direction}
# The local addresses that a policy isolates, less those in audit mode.
ISOLATED = {direction: address_sets(f"isolated_{direction}") for direction in Direction}


def sets() -> Iterator[Set]:
    yield from _POD_CHAINS.values()
    for direction in Direction:
        yield from ISOLATED[direction].values()
        yield from _HAS_CHAIN[direction].values()


def elements(address: str, direction: Direction, view: View, verdict: str) -> Iterator[Element]:
    """The elements that give a local address's packets this verdict."""
    version = nets.version(address)
    yield Element(_POD_CHAINS[direction, view, version].id, address, verdict)
    yield Element(_HAS_CHAIN[direction][version].id, address)


def shortcuts(direction: Direction) -> list[str]:
    """Rules that accept a tracked packet, whichever way it goes, if its flow's own end has no chain."""
    own_address = direction.own(CLIENT, SERVER)
    return [f"{own_address[version]} != @{_HAS_CHAIN[direction][version].name} accept" for version in VERSIONS]


def chains(*, has_forwarders: bool) -> Iterator[Chain]:
    for direction in Direction:
        for view in UNICAST:
            rules = list(_lookups_by_pod_address(direction, view))
            if has_forwarders:
                rules += _lookups_by_forwarded_range(direction, view)
            if view == REPLIES:  # It may have been reached by a jump, and must not go on as a request.
                rules.append("accept")
            yield Chain(f"{direction}_{view.name}", tuple(rules))


def _lookups_by_pod_address(direction: Direction, view: View) -> Iterator[str]:
    for version in VERSIONS:
        yield f"{view.own(direction).address(version)} vmap @{_POD_CHAINS[direction, view, version].name}"


def _lookups_by_forwarded_range(direction: Direction, view: View) -> Iterator[str]:
    own = view.own(direction)
    for version in VERSIONS:
        address, pod_chains = own.address(version), forwarding_sets.POD_CHAINS[direction, view, version]
        yield f"{address} != @{PODS[version].name} {own.interface} . {address} vmap @{pod_chains.name}"
