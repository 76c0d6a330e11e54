"""One port of a Service in one family, as a value and as set elements."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.objects import Port
from nodegate_dataplane.nft.ruleset import Element, Ruleset, label

from . import maps
from .backends import Backends


class FrontendKey(NamedTuple):
    version: int
    address: str  # Nothing means every address that the node answers on.
    port: Port

    @property
    def maps(self) -> maps.ServiceMaps:
        return maps.service_maps(self.version, bool(self.address))

    @property
    def as_text(self) -> str:
        return " . ".join(filter(None, (self.address, self.port.protocol, str(self.port.number))))


class Needs(NamedTuple):
    """What a frontend needs of the fixed rules."""

    lane: maps.ServiceMaps
    has_source_ranges: bool
    affinity_seconds: int


class Frontend(NamedTuple):
    service: str
    key: FrontendKey
    backends: Backends
    local_backends: Backends | None = None  # What outside clients get under externalTrafficPolicy Local.
    source_ranges: tuple[nets.Range, ...] | None = None
    affinity_seconds: int = 0

    @property
    def every_backend(self) -> set[tuple[str, int]]:
        return {*self.backends, *(self.local_backends or ())}

    @property
    def needs(self) -> Needs:
        return Needs(self.key.maps, self.source_ranges is not None, self.affinity_seconds)

    def elements(self) -> Iterator[Element]:
        lane, key = self.key.maps, self.key.as_text
        yield Element(lane.ports.id, key, label(self.service))
        for which, backends in (("all", self.backends), ("local", self.local_backends)):
            if backends:
                yield Element(lane.sizes[which].id, f"{key} . {maps.ladder_step(len(backends))}")
                target = lane.backends[which].id
                for number, (address, port) in enumerate(backends):
                    yield Element(target, f"{key} . {number}", f"{address} . {port}")
        if self.local_backends is not None and self.backends:
            yield Element(lane.local.id, key)
        if self.source_ranges is not None:
            yield Element(lane.restricted.id, key)
            for each in self.source_ranges:
                if each.version == self.key.version:
                    yield Element(lane.ranges.id, f"{key} . {each}")
        if self.affinity_seconds:
            yield Element(lane.sticky.id, key)
            yield Element(lane.timeouts.id, f"{key} . {self.affinity_seconds}")


class Frontends:
    """The frontends in the ruleset, and the lanes that they need."""

    def __init__(self, ruleset: Ruleset) -> None:
        self.by_service: dict[str, tuple[Frontend, ...]] = {}
        self.by_key: dict[FrontendKey, Frontend] = {}
        self._before: dict[FrontendKey, Frontend | None] = {}
        self._ruleset = ruleset
        self._users: Counter[Needs] = Counter()
        self._in_use: set[Needs] | None = None
        ruleset.put("balancer", maps.hooks())

    @property
    def has_source_ranges(self) -> bool:
        return any(needs.has_source_ranges for needs in self._in_use or ())

    def take_changed(self) -> dict[FrontendKey, Frontend | None]:
        """Each frontend that has changed since the last call, as it was before. None means that it is new."""
        before, self._before = self._before, {}
        return before

    def put(self, service: str, new: tuple[Frontend, ...]) -> None:
        old = self.by_service.pop(service, ())
        if new:
            self.by_service[service] = new
        if old == new:
            return
        self._ruleset.swap(*([part for each in side for part in each.elements()] for side in (old, new)))
        for each in old:
            self._before.setdefault(each.key, each)
            self._users[each.needs] -= 1
            if self.by_key.get(each.key) is each:
                del self.by_key[each.key]
        for each in new:
            self._before.setdefault(each.key, None)
            self._users[each.needs] += 1
            self.by_key[each.key] = each

    def settle(self) -> None:
        self._users = +self._users
        if self._users.keys() != self._in_use:
            self._in_use = set(self._users)
            used = {needs.lane for needs in self._in_use}
            restricted = {needs.lane for needs in self._in_use if needs.has_source_ranges}
            timeouts = {(needs.lane, needs.affinity_seconds) for needs in self._in_use if needs.affinity_seconds}
            entries = maps.entries(used, restricted, timeouts)
            self._ruleset.put("lanes", (*(part for lane in used for part in lane.parts()), *entries))
