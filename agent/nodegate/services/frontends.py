"""A *frontend* is one port of a Service in one IP family, on one address or on all of the node's."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.objects import Port
from nodegate_dataplane.nft.ruleset import Element, Ruleset, label

from . import chains
from .backends import Backend, Backends
from .maps import Scope, ServiceMaps, service_maps, size_for

# In place of one address: all the node's addresses on which Services answer. Its value is hashed into stored claim IDs.
ANY_NODE_ADDRESS = ""


class FrontendKey(NamedTuple):
    version: int
    address: str  # Or ANY_NODE_ADDRESS.
    port: Port

    @property
    def maps(self) -> ServiceMaps:
        return service_maps(self.version, self.address != ANY_NODE_ADDRESS)

    @property
    def as_text(self) -> str:
        port = f"{self.port.protocol} . {self.port.number}"
        return port if self.address == ANY_NODE_ADDRESS else f"{self.address} . {port}"


class RulesNeeded(NamedTuple):
    """All that the chains need to know of a frontend."""

    maps: ServiceMaps
    has_source_ranges: bool
    affinity_seconds: int


class Frontend(NamedTuple):
    service: str
    key: FrontendKey
    backends: Backends
    local_backends: Backends | None = None  # What outside clients get under externalTrafficPolicy Local.
    source_ranges: tuple[nets.Range, ...] | None = None  # None admits everyone.
    affinity_seconds: int = 0

    @property
    def every_backend(self) -> set[Backend]:
        return {*self.backends, *(self.local_backends or ())}

    @property
    def rules_needed(self) -> RulesNeeded:
        return RulesNeeded(self.key.maps, self.source_ranges is not None, self.affinity_seconds)

    def elements(self) -> Iterator[Element]:
        maps, key = self.key.maps, self.key.as_text
        yield Element(maps.ports.id, key, label(self.service))
        for scope, backends in ((Scope.ALL, self.backends), (Scope.LOCAL, self.local_backends)):
            if backends:
                yield Element(maps.sizes[scope].id, f"{key} . {size_for(len(backends))}")
                backend_map = maps.backends[scope].id
                for number, backend in enumerate(backends):
                    yield Element(backend_map, f"{key} . {number}", f"{backend.address} . {backend.port}")
        # With no backend on any node, an outside client is rejected like any other, and not dropped.
        if self.local_backends is not None and self.backends:
            yield Element(maps.local_policy.id, key)
        if self.source_ranges is not None:
            yield Element(maps.restricted.id, key)
            for source_range in self.source_ranges:
                if source_range.version == self.key.version:
                    yield Element(maps.ranges.id, f"{key} . {source_range}")
        if self.affinity_seconds:
            yield Element(maps.with_affinity.id, key)
            yield Element(maps.affinity_timeouts.id, f"{key} . {self.affinity_seconds}")


def elements_of(frontends: Iterable[Frontend]) -> list[Element]:
    return [element for frontend in frontends for element in frontend.elements()]


class Frontends:
    """Keeps the frontends in the ruleset, with the chains that they need."""

    def __init__(self, ruleset: Ruleset) -> None:
        self.by_service: dict[str, tuple[Frontend, ...]] = {}
        self.by_key: dict[FrontendKey, Frontend] = {}
        self._before: dict[FrontendKey, Frontend | None] = {}
        self._ruleset = ruleset
        self._frontends_needing: Counter[RulesNeeded] = Counter()
        self._planned_rules: set[RulesNeeded] | None = None  # None until the first `settle`.
        ruleset.put("service hooks", chains.hooks())

    @property
    def has_source_ranges(self) -> bool:
        return any(rules.has_source_ranges for rules in self._planned_rules or ())

    def take_changed(self) -> dict[FrontendKey, Frontend | None]:
        """Each frontend that has changed since the last call, as it was before. None means that it is new."""
        before, self._before = self._before, {}
        return before

    def put(self, service: str, new: tuple[Frontend, ...]) -> None:
        """Replace all of a Service's frontends."""
        old = self.by_service.get(service, ())
        if old == new:
            return  # The old values stay in both indexes, since `by_key` is compared by identity below.
        if new:
            self.by_service[service] = new
        else:
            del self.by_service[service]
        self._ruleset.swap(elements_of(old), elements_of(new))
        for frontend in old:
            self._before.setdefault(frontend.key, frontend)
            self._frontends_needing[frontend.rules_needed] -= 1
            if self.by_key.get(frontend.key) is frontend:  # Else another Service has just taken the port.
                del self.by_key[frontend.key]
        for frontend in new:
            self._before.setdefault(frontend.key, None)
            self._frontends_needing[frontend.rules_needed] += 1
            self.by_key[frontend.key] = frontend

    def settle(self) -> None:
        self._frontends_needing = +self._frontends_needing  # This drops the counts of zero.
        needed = set(self._frontends_needing)
        if needed == self._planned_rules:
            return
        self._planned_rules = needed
        parts = chains.for_groups(
            in_use={rules.maps for rules in needed},
            with_source_ranges={rules.maps for rules in needed if rules.has_source_ranges},
            affinity_timeouts={(rules.maps, rules.affinity_seconds) for rules in needed if rules.affinity_seconds},
        )
        self._ruleset.put("service chains", parts)
