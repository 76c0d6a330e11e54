"""How each kind of object is read: the fields to take from its JSON, and the function that makes a model object."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nodegate.model import kinds
from nodegate.model.objects import Object

from . import read_core, read_policy, read_pool, read_service, wire


class Reader(NamedTuple):
    wire_type: type[wire.Object]
    read: Callable[[Any], Object]


READERS = {
    kinds.POD: Reader(wire.Pod, read_core.pod),
    kinds.NAMESPACE: Reader(wire.Object, read_core.namespace),
    kinds.NODE: Reader(wire.Node, read_core.node),
    kinds.POLICY: Reader(wire.Policy, read_policy.policy),
    kinds.SERVICE: Reader(wire.Service, read_service.service),
    kinds.SLICE: Reader(wire.Slice, read_core.endpoint_slice),
    kinds.POOL: Reader(wire.Pool, read_pool.pool),
    kinds.LEASE: Reader(wire.Lease, read_core.lease),
}
