"""Decides which conntrack and affinity entries a change has left pointing at the wrong backend. It does no I/O.

`before` has each frontend that has changed, as it was, or None where it is new. `now` has every present frontend.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nodegate.model.objects import Port

from .backends import Backend
from .frontends import Frontend, FrontendKey


class AffinityEntry(NamedTuple):
    """What can be read of an element of the affinity maps. The client's and the Service's addresses are hashed."""

    service_port: Port
    backend: Backend


def frontends_with_stale_flows(
    before: Mapping[FrontendKey, Frontend | None], now: Mapping[FrontendKey, Frontend]
) -> list[FrontendKey]:
    """A TCP client notices a lost backend and connects anew. A UDP or SCTP flow keeps its binding while it sends."""
    return [key for key, old in before.items() if key.port.protocol != "tcp" and _may_be_stale(old, now.get(key))]


def _may_be_stale(old: Frontend | None, new: Frontend | None) -> bool:
    if old is None or new is None:
        return old != new
    if not old.backends:
        return True
    has_lost_backend = not old.every_backend <= new.every_backend
    return has_lost_backend or old.local_backends != new.local_backends


def is_stale(frontend: Frontend | None, backend: Backend, *, was_balanced: bool) -> bool:
    """Judge a flow that goes to `backend`. `was_balanced` says that our rules made its binding."""
    if frontend is None:
        return was_balanced
    return backend not in frontend.every_backend


def stale_affinity(
    before: Mapping[FrontendKey, Frontend | None], now: Mapping[FrontendKey, Frontend]
) -> set[AffinityEntry]:
    """The entries that would send a client to a backend that it may no longer reach."""
    stale: set[AffinityEntry] = set()
    for key, old in before.items():
        if old and old.affinity_seconds:
            stale.update(AffinityEntry(key.port, backend) for backend in _lost_for_affinity(old, now.get(key)))
    return stale


def _lost_for_affinity(old: Frontend, new: Frontend | None) -> set[Backend]:
    if new is None or not new.affinity_seconds:
        return old.every_backend
    was_local, is_local = old.local_backends is not None, new.local_backends is not None
    if was_local != is_local:
        return old.every_backend
    no_longer_local = set(old.local_backends or ()) - set(new.local_backends or ())
    return (old.every_backend - new.every_backend) | no_longer_local


def valid_affinity(frontends: Iterable[Frontend]) -> set[AffinityEntry]:
    """The entries that are right for any client, for a start at which earlier changes are unknown."""
    valid: set[AffinityEntry] = set()
    for frontend in frontends:
        if frontend.affinity_seconds:
            backends = frontend.backends if frontend.local_backends is None else frontend.local_backends
            valid.update(AffinityEntry(frontend.key.port, backend) for backend in backends)
    return valid
