"""Finds the conntrack entries that a change has left wrong. These run in a thread, so each takes a snapshot."""

from collections.abc import Callable, Container, Iterator, Mapping

from nodegate.model import nets
from nodegate.model.objects import Port
from nodegate_dataplane.netlink import conntrack, links
from nodegate_dataplane.netlink.conntrack import Flow
from nodegate_dataplane.nft.elements import PROTOCOL_NAMES, PROTOCOL_NUMBERS

from . import stale_backends
from .frontends import Frontend, FrontendKey


def of_unknown_pods(ranges: tuple[nets.Range, ...], pod_addresses: frozenset[str]) -> Iterator[Flow]:
    known = pod_addresses | {found.address for found in links.addresses()}
    return conntrack.involving(lambda address: address not in known and nets.within(address, ranges))


def is_served(flow: Flow, frontends: Mapping[FrontendKey, Frontend], answering: frozenset[str]) -> bool:
    frontend = frontends.get(_place(flow, frontends, answering))
    return frontend is not None and _backend(flow) in frontend.every_backend


def of_lost_backends(
    frontends: Mapping[FrontendKey, Frontend | None],
    answering: frozenset[str],
    was_balanced: Callable[[Flow], bool] | None,
) -> Iterator[Flow]:
    """UDP and SCTP flows that go to no present backend. A place that maps to None was ours until now.

    Without `was_balanced` only these places are looked at. With it they are all that we serve, and any other flow
    that we balanced is stale too.
    """
    for version in nets.VERSIONS:
        for protocol in ("udp", "sctp"):
            ports = {p.port.number for p in frontends if (p.version, p.port.protocol) == (version, protocol)}
            if not ports and not was_balanced:
                continue
            for flow in conntrack.to_ports(version, PROTOCOL_NUMBERS[protocol], set() if was_balanced else ports):
                place = _place(flow, frontends, answering)
                if place in frontends:
                    ours = bool(flow.status & conntrack.IPS_DST_NAT)
                else:
                    ours = bool(was_balanced and was_balanced(flow))
                if stale_backends.is_stale(frontends.get(place), _backend(flow), ours=ours):
                    yield flow


def _place(flow: Flow, known: Container[FrontendKey], answering: frozenset[str]) -> FrontendKey:
    """Where the client sent its first packet: to a known address of a Service, or else to the node."""
    first = flow.original
    port = Port(PROTOCOL_NAMES[flow.protocol], first.destination_port)
    place = FrontendKey(nets.version(first.destination), first.destination, port)
    return place._replace(address="") if place not in known and first.destination in answering else place


def _backend(flow: Flow) -> tuple[str, int]:
    reply = flow.reply
    return reply.source, reply.source_port
