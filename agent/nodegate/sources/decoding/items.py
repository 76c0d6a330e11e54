"""Turns one object of a list or a watch into the model's form. One that cannot be read spoils no other."""

import logging
from typing import NamedTuple

import msgspec

from nodegate.model import kinds, pools
from nodegate.model.objects import Object

from . import read_policy, wire
from .readers import READERS

log = logging.getLogger(__name__)


class Identity(wire.Wire):
    """The part of an object's metadata that the API server sets and checks itself."""

    name: str = ""
    namespace: str = ""
    resource_version: str = "0"

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def version(self) -> int:
        return int(self.resource_version)


class _Identified(wire.Wire):
    metadata: Identity


class Item(NamedTuple):
    key: str
    version: int
    value: Object | None  # None where it cannot be read.


def identify(raw: bytes | msgspec.Raw) -> Identity:
    return msgspec.json.decode(raw, type=_Identified).metadata


def decode(kind: kinds.Kind, raw: bytes | msgspec.Raw) -> Item:
    try:
        source = msgspec.json.decode(raw, type=READERS[kind].wire_type)
        value = READERS[kind].read(source)
    except Exception as error:  # Whatever an odd object leads a reader to, it concerns that object alone.
        identity = identify(raw)
        return Item(identity.key, identity.version, _stand_in(kind, identity.key, error))
    return Item(value.key, int(source.metadata.resource_version), value)


def unreadable(kind: kinds.Kind, version: int) -> Item:
    """It stands in for all the objects of a custom kind that the agent may not read, until a list replaces it."""
    assert kind is kinds.POOL
    return Item(pools.UNREADABLE.key, version, pools.UNREADABLE)


def _stand_in(kind: kinds.Kind, key: str, error: Exception) -> Object | None:
    if kind is kinds.POLICY:
        return read_policy.unreadable_policy(key, error)
    log.error("%s %s is left out, because it cannot be read: %s", kind.name, key, error)
    return None
