"""Which conntrack and affinity entries a change has left pointing at the wrong backend."""

from collections.abc import Iterable, Mapping

from nodegate.model.objects import Port

from .frontends import Frontend, FrontendKey

AffinityEntry = tuple[Port, str, int]  # A Service's port, and a backend.


def frontends_with_stale_flows(
    before: Mapping[FrontendKey, Frontend | None], now: Mapping[FrontendKey, Frontend]
) -> list[FrontendKey]:
    """Places at which UDP or SCTP flows may be stale: a backend left, or the place is new or was empty."""

    def may_be_stale(old: Frontend | None, new: Frontend | None) -> bool:
        if old and new:
            return (
                not old.backends
                or not old.every_backend <= new.every_backend
                or old.local_backends != new.local_backends
            )
        return old != new

    return [
        place for place, old in before.items() if place.port.protocol != "tcp" and may_be_stale(old, now.get(place))
    ]


def is_stale(frontend: Frontend | None, backend: tuple[str, int], *, ours: bool) -> bool:
    """`ours` says that our rules made the flow's binding."""
    return backend not in frontend.every_backend if frontend else ours


def stale_affinity(
    before: Mapping[FrontendKey, Frontend | None], now: Mapping[FrontendKey, Frontend]
) -> set[AffinityEntry]:
    """The backends to which clients may no longer stick."""
    found: set[AffinityEntry] = set()
    for place, old in before.items():
        if old and old.affinity_seconds:
            new, leaving = now.get(place), old.every_backend
            if new and new.affinity_seconds and (old.local_backends is None) == (new.local_backends is None):
                leaving -= new.every_backend
                leaving |= set(old.local_backends or ()) - set(new.local_backends or ())
            found.update((place.port, *each) for each in leaving)
    return found


def valid_affinity(frontends: Iterable[Frontend]) -> set[AffinityEntry]:
    """The backends that are right for any client, for a start at which earlier changes are unknown."""
    sticky = (each for each in frontends if each.affinity_seconds)
    return {(f.key.port, *b) for f in sticky for b in (f.backends if f.local_backends is None else f.local_backends)}
