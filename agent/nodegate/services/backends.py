"""The endpoints behind a Service's port."""

from collections.abc import Iterable

from nodegate.model import nets
from nodegate.model.objects import Endpoint, ServicePort, Slice

Backend = tuple[str, int]
Backends = tuple[Backend, ...]
MAX_BACKENDS = 65536


def endpoints(slices: Iterable[Slice], port: ServicePort, version: int) -> list[tuple[Endpoint, int]]:
    return [
        (endpoint, target.number)
        for each in slices
        for name, target in each.ports
        if name == port.name and target.protocol == port.port.protocol
        for endpoint in each.endpoints
        if nets.version(endpoint.address) == version
    ]


def usable(found: list[tuple[Endpoint, int]]) -> Backends:
    """The ready endpoints, else those terminating but serving; sorted, so that equal input gives equal rules."""
    chosen = {(each.address, port) for each, port in found if each.ready}
    return tuple(sorted(chosen or {(each.address, port) for each, port in found if each.draining})[:MAX_BACKENDS])


def nodes_with_ready_endpoint(slices: Iterable[Slice]) -> set[str]:
    return {endpoint.node for each in slices for endpoint in each.endpoints if endpoint.ready}
