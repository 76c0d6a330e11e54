"""Chooses the backends of a Service's port from its EndpointSlices."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.objects import Endpoint, ServicePort, Slice

MAX_BACKENDS = 65536


class Backend(NamedTuple):
    """What a connection's destination is translated to."""

    address: str
    port: int


type Backends = tuple[Backend, ...]


def choose(slices: Iterable[Slice], port: ServicePort, version: int, on_node: str | None = None) -> Backends:
    """The ready endpoints, else those terminating but serving; sorted, so that equal input gives equal rules."""
    ready: set[Backend] = set()
    draining: set[Backend] = set()
    for endpoints, target_port in _endpoints_of(slices, port):
        for endpoint in endpoints:
            if nets.version(endpoint.address) != version or (on_node is not None and endpoint.node != on_node):
                continue
            if endpoint.ready:
                ready.add(Backend(endpoint.address, target_port))
            elif endpoint.draining:
                draining.add(Backend(endpoint.address, target_port))
    return tuple(sorted(ready or draining)[:MAX_BACKENDS])


def _endpoints_of(slices: Iterable[Slice], port: ServicePort) -> Iterator[tuple[tuple[Endpoint, ...], int]]:
    """The endpoints of each slice that has this port, with the number on which they listen."""
    for endpoint_slice in slices:
        for name, target in endpoint_slice.ports:
            if name == port.name and target.protocol == port.port.protocol:
                yield endpoint_slice.endpoints, target.number


def nodes_with_ready_endpoint(slices: Iterable[Slice]) -> set[str]:
    return {endpoint.node for endpoint_slice in slices for endpoint in endpoint_slice.endpoints if endpoint.ready}
