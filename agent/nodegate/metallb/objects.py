"""What the import reads, and what it makes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from nodegate.model import nets
from nodegate.model.assignment import Mode
from nodegate.model.label_selector import Selector
from nodegate.model.objects import Labels, Node, Service

from . import selectors
from .selectors import Selectors

GROUP = "metallb.io"
USUAL_NAMESPACE = "metallb-system"

POOL = "IPAddressPool"
L2_ADVERTISEMENT = "L2Advertisement"
BGP_ADVERTISEMENT = "BGPAdvertisement"
CONVERTED_KINDS = (POOL, L2_ADVERTISEMENT, BGP_ADVERTISEMENT)


class Document(NamedTuple):
    """An object as it was found, before any check."""

    kind: str
    body: dict[str, Any]
    origin: str = ""  # FILE:LINE. It is empty for an object from a cluster.

    @property
    def name(self) -> str:
        return self._metadata_text("name")

    @property
    def namespace(self) -> str:
        return self._metadata_text("namespace")

    def section(self, key: str) -> dict[str, Any]:
        value = self.body.get(key)
        return value if isinstance(value, dict) else {}

    def _metadata_text(self, key: str) -> str:
        value = self.section("metadata").get(key)
        return "" if value is None else str(value)

    def __str__(self) -> str:
        key = f"{self.namespace}/{self.name}" if self.namespace else self.name
        title = f"{self.kind} {key or 'with no name'}"
        return f"{title} ({self.origin})" if self.origin else title


class LabelledService(NamedTuple):
    service: Service
    labels: Labels
    namespace_labels: Labels


class ClusterFacts(NamedTuple):
    """What only a cluster can tell. A field is None for files, and where the list was refused."""

    nodes: list[Node] | None = None
    namespace_labels: list[Labels] | None = None
    load_balancers: list[LabelledService] | None = None
    has_every_peer: bool = False  # Whether no BGPPeer can exist beside those that were read.


@dataclass(frozen=True)
class Announcement:
    modes: tuple[Mode, ...]
    nodes: Selectors = selectors.EVERYTHING
    interfaces: tuple[str, ...] = ()  # With none, any.
    is_parked: bool = False  # Whether `nodes` is meant to match no node.


@dataclass(frozen=True)
class Pool:
    """An IPAddressPool. Its fields already mean what an AddressPool's do."""

    document: Document
    labels: Labels
    ranges: tuple[nets.Range, ...]
    auto_assign: bool
    avoid_buggy_ips: bool
    priority: int | None
    namespace_selectors: tuple[Selector, ...]  # With none, any namespace may draw.
    service_selectors: tuple[Selector, ...]
    has_unknown_field: bool

    @property
    def name(self) -> str:
        return self.document.name

    def offers(self, address: str) -> bool:
        is_avoided = self.avoid_buggy_ips and nets.version(address) == 4 and address.endswith((".0", ".255"))
        return nets.within(address, self.ranges) and not is_avoided

    def admits(self, candidate: LabelledService) -> bool:
        admits_namespace = selectors.matches(selectors.or_all(self.namespace_selectors), candidate.namespace_labels)
        return admits_namespace and selectors.matches(selectors.or_all(self.service_selectors), candidate.labels)

    @property
    def admits_everyone(self) -> bool:
        both_lists = (self.namespace_selectors, self.service_selectors)
        return all(selectors.or_all(listed) == selectors.EVERYTHING for listed in both_lists)


@dataclass(frozen=True)
class Advertisement:
    document: Document
    mode: Mode
    pool_names: tuple[str, ...]
    pool_selectors: Selectors
    nodes: Selectors
    selects_services: bool
    interfaces: frozenset[str] | None = None  # None permits every interface.
    peers: tuple[str, ...] = ()
    communities: tuple[str, ...] = ()

    def applies_to(self, pool: Pool) -> bool:
        if not self.pool_names and not self.pool_selectors:
            return True
        return pool.name in self.pool_names or selectors.matches(self.pool_selectors, pool.labels)


class AddressPool(NamedTuple):
    pool: Pool
    announcement: Announcement
