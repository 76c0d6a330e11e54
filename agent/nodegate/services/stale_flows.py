"""Finds the conntrack entries that a change has left wrong. The searches run in a thread, so each takes a snapshot.

`node_addresses` are those of the node's addresses on which Services answer.
"""

from collections.abc import Callable, Container, Iterator, Mapping

from nodegate.model import nets
from nodegate.model.objects import Port
from nodegate_dataplane.netlink import conntrack, links
from nodegate_dataplane.netlink.conntrack import Flow
from nodegate_dataplane.protocols import PROTOCOL_NAMES, PROTOCOL_NUMBERS

from . import stale_backends
from .backends import Backend
from .frontends import ANY_NODE_ADDRESS, Frontend, FrontendKey


def of_unknown_pods(ranges: tuple[nets.Range, ...], pod_addresses: frozenset[str]) -> Iterator[Flow]:
    known = pod_addresses | {found.address for found in links.addresses()}
    return conntrack.involving(lambda address: address not in known and nets.within(address, ranges))


def is_served(flow: Flow, frontends: Mapping[FrontendKey, Frontend], node_addresses: frozenset[str]) -> bool:
    frontend = frontends.get(_frontend_key(flow, frontends, node_addresses))
    return frontend is not None and _backend(flow) in frontend.every_backend


def of_lost_backends(
    frontends: Mapping[FrontendKey, Frontend | None],
    node_addresses: frozenset[str],
    was_balanced: Callable[[Flow], bool] | None,
) -> Iterator[Flow]:
    """UDP and SCTP flows that go to no present backend. A key that maps to None is a frontend that has just gone.

    Without `was_balanced` only these frontends are looked at. With it they are all that we serve, and any other flow
    that we balanced is stale too.
    """
    for flow in _udp_and_sctp_flows(frontends, to_any_port=was_balanced is not None):
        key = _frontend_key(flow, frontends, node_addresses)
        if key in frontends:
            is_ours = bool(flow.status & conntrack.IPS_DST_NAT)
        else:
            is_ours = was_balanced is not None and was_balanced(flow)
        if stale_backends.is_stale(frontends.get(key), _backend(flow), was_balanced=is_ours):
            yield flow


def _udp_and_sctp_flows(frontends: Mapping[FrontendKey, object], *, to_any_port: bool) -> Iterator[Flow]:
    for version in nets.VERSIONS:
        for protocol in ("udp", "sctp"):
            ports = {key.port.number for key in frontends if key.version == version and key.port.protocol == protocol}
            if to_any_port:
                yield from conntrack.to_ports(version, PROTOCOL_NUMBERS[protocol], set())
            elif ports:
                yield from conntrack.to_ports(version, PROTOCOL_NUMBERS[protocol], ports)


def _frontend_key(flow: Flow, known: Container[FrontendKey], node_addresses: frozenset[str]) -> FrontendKey:
    """Where the client sent its first packet: to a known address of a Service, or else to the node."""
    original = flow.original
    port = Port(PROTOCOL_NAMES[flow.protocol], original.destination_port)
    key = FrontendKey(nets.version(original.destination), original.destination, port)
    if key not in known and original.destination in node_addresses:
        return key._replace(address=ANY_NODE_ADDRESS)
    return key


def _backend(flow: Flow) -> Backend:
    reply = flow.reply
    return Backend(reply.source, reply.source_port)
