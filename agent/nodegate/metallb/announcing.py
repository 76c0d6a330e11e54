"""Folds a pool's advertisements into one list of nodes, one of interfaces, and the modes.

Advertisements only ever add to each other, so leaving one out cannot widen anything. The result must permit no
combination of node, interface and mode that none of them does, whatever labels a node gets later.
"""

import re
from dataclasses import dataclass

from nodegate.model import names
from nodegate.model.assignment import Mode
from nodegate.model.digest import digest
from nodegate.model.label_selector import Selector
from nodegate.model.objects import Node

from . import selectors
from .findings import Findings, Level
from .objects import Advertisement, Announcement, Pool
from .selectors import Selectors, describe_nodes

_MAX_LABEL_NAME_LENGTH = 63
# NO_EXPORT, NO_ADVERTISE, NO_EXPORT_SUBCONFED (RFC 1997) and NOPEER (RFC 3765).
_CONFINING_COMMUNITY = re.compile(r"65535:6528[1-4]")

type Interfaces = frozenset[str] | None  # None permits every interface.


@dataclass(frozen=True)
class Surroundings:
    nodes: list[Node] | None  # None where they are not known. So too for `peers`.
    peers: frozenset[str] | None
    community_aliases: dict[str, str]

    def has_no_node(self, wanted: Selectors) -> bool:
        if not self.nodes:
            return not wanted
        return not any(selectors.matches(wanted, node.labels) for node in self.nodes)


class PoolAnnouncer:
    def __init__(self, pool: Pool, surroundings: Surroundings, findings: Findings) -> None:
        self._pool, self._surroundings, self._findings = pool, surroundings, findings

    def announce(self, advertisements: list[Advertisement]) -> Announcement:
        applying = [advertisement for advertisement in advertisements if advertisement.applies_to(self._pool)]
        usable = [advertisement for advertisement in applying if self._is_usable(advertisement)]
        if not usable or self._pool.has_unknown_field:
            return self._parked(applying)
        layer2_nodes, interfaces = self._layer2([found for found in usable if found.mode is Mode.LAYER2])
        routed_nodes = selectors.union(
            selector for found in usable if found.mode is Mode.ROUTED for selector in found.nodes
        )
        modes, nodes = self._join_modes(layer2_nodes, routed_nodes)
        nodes = self._without_excluded_nodes(nodes)
        if not nodes:
            return self._parked(applying)
        if self._surroundings.has_no_node(nodes):
            self._report(Level.DIFFERS, f"it is announced from {describe_nodes(nodes)}, and there is none at present")
        if Mode.LAYER2 in modes:
            self._report_shared_addresses(applying)
        return Announcement(modes, nodes, tuple(sorted(interfaces or ())) if Mode.LAYER2 in modes else ())

    def _report(self, level: Level, text: str) -> None:
        self._findings.add(level, self._pool.document, text)

    def _is_usable(self, advertisement: Advertisement) -> bool:
        if advertisement.selects_services:
            reason = "its serviceSelectors cannot be expressed"
            remedy = "To announce those Services, give them a pool of their own"
        elif restriction := self._bgp_restriction(advertisement):
            reason = f"{restriction} cannot be expressed"
            remedy = "Put that restriction in the routing daemon's export filter, and then use the mode Routed"
        else:
            return advertisement.interfaces != frozenset()
        self._report(Level.NARROWER, f"{advertisement.document} is not applied, since {reason}. {remedy}")
        return False

    def _bgp_restriction(self, advertisement: Advertisement) -> str | None:
        every_peer = self._surroundings.peers
        if advertisement.peers and not (every_peer and every_peer <= set(advertisement.peers)):
            return f"its limit to the peers {', '.join(advertisement.peers)}"
        for community in advertisement.communities:
            value = self._surroundings.community_aliases.get(community, community)
            if ":" not in value:
                return f"the community {community}, which no Community defines and which may confine the route,"
            if _CONFINING_COMMUNITY.fullmatch(value):
                return f"the community {community}, which confines the route,"
        return None

    def _parked(self, applying: list[Advertisement]) -> Announcement:
        label_name = f"announce-{self._pool.name}"
        if len(label_name) > _MAX_LABEL_NAME_LENGTH:
            label_name = f"announce-{digest(self._pool.name)}"
        label = f"nodegate.dev/{label_name}"
        level, cause = Level.NARROWER, "it is announced nowhere"
        if not applying:
            level, cause = Level.DIFFERS, "no advertisement applies to it, so it is announced nowhere"
        self._report(
            level,
            f"{cause}: its nodeSelectors ask for the label {label}=true. Its Services keep their addresses. "
            "To announce them, label some nodes so, or edit nodeSelectors",
        )
        # The modes and interfaces are those that come into force once a node is labelled.
        modes = tuple(mode for mode in Mode if any(found.mode is mode for found in applying)) or (Mode.LAYER2,)
        interfaces = sorted({name for found in applying for name in found.interfaces or ()})
        return Announcement(modes, (selectors.having(label, "true"),), tuple(interfaces), is_parked=True)

    def _layer2(self, advertisements: list[Advertisement]) -> tuple[Selectors, Interfaces]:
        """Keep as many of the node selectors as one list of interfaces can serve, and then as many interfaces."""
        permitted = {
            selector: _interfaces_of(selector, advertisements)
            for advertisement in advertisements
            for selector in advertisement.nodes
        }
        listed = sorted({name for interfaces in permitted.values() for name in interfaces or ()})
        if not listed:
            return selectors.union(permitted), None

        def selectors_with(name: str) -> list[Selector]:
            return [selector for selector, allowed in permitted.items() if allowed is None or name in allowed]

        kept = max(map(selectors_with, listed), key=len)
        nodes = selectors.union(kept)
        lists = [allowed for selector in kept if (allowed := permitted[selector]) is not None]
        interfaces = frozenset.intersection(*lists)
        if any(allowed != interfaces for allowed in permitted.values()):
            sources = ", ".join(advertisement.document.name for advertisement in advertisements)
            self._report(
                Level.NARROWER,
                f"the L2Advertisements {sources} give different nodes different interfaces, and a pool has one list. "
                f"It is announced on {', '.join(sorted(interfaces))} from {describe_nodes(nodes)}. "
                "To widen that, add to its interfaces and nodeSelectors",
            )
        return nodes, interfaces

    def _join_modes(self, layer2_nodes: Selectors, routed_nodes: Selectors) -> tuple[tuple[Mode, ...], Selectors]:
        if not routed_nodes:
            return (Mode.LAYER2,), layer2_nodes
        if not layer2_nodes:
            return (Mode.ROUTED,), routed_nodes
        if layer2_nodes == routed_nodes:
            return (Mode.LAYER2, Mode.ROUTED), layer2_nodes
        shared = selectors.intersection(layer2_nodes, routed_nodes)
        modes: tuple[Mode, ...]
        if not self._surroundings.has_no_node(shared):
            modes, nodes, outcome = (Mode.LAYER2, Mode.ROUTED), shared, f"Both use {describe_nodes(shared)}"
        elif self._surroundings.has_no_node(layer2_nodes):
            modes, nodes, outcome = (Mode.ROUTED,), routed_nodes, "No node has both, so only Routed is kept"
        else:
            modes, nodes, outcome = (Mode.LAYER2,), layer2_nodes, "No node has both, so only Layer2 is kept"
        self._report(
            Level.NARROWER,
            f"MetalLB uses {describe_nodes(layer2_nodes)} for layer 2 and {describe_nodes(routed_nodes)} for BGP, "
            f"and a pool has one list. {outcome}. To widen that, add to its nodeSelectors and modes",
        )
        return modes, nodes

    def _without_excluded_nodes(self, nodes: Selectors) -> Selectors:
        """MetalLB never announces from such a node, and the agent would as a last resort."""
        excluded = sorted(
            node.key
            for node in self._surroundings.nodes or ()
            if names.EXCLUDED_FROM_LOAD_BALANCERS in node.labels and selectors.matches(nodes, node.labels)
        )
        if not excluded:
            return nodes
        self._report(
            Level.DIFFERS,
            f"its nodeSelectors leave out {', '.join(excluded)}, labelled {names.EXCLUDED_FROM_LOAD_BALANCERS}. "
            "If MetalLB's speakers run with --ignore-exclude-lb, remove that requirement",
        )
        return selectors.intersection(nodes, (selectors.lacking(names.EXCLUDED_FROM_LOAD_BALANCERS),))

    def _report_shared_addresses(self, applying: list[Advertisement]) -> None:
        for advertisement in applying:
            if advertisement.selects_services and advertisement.mode is Mode.LAYER2:
                self._report(
                    Level.WIDER,
                    f"MetalLB does not announce a Service with allow-shared-ip that {advertisement.document} selects, "
                    "even under another advertisement. nodegate announces it like the rest of the pool",
                )


def _interfaces_of(selector: Selector, advertisements: list[Advertisement]) -> Interfaces:
    """The interfaces that MetalLB permits on every node that the selector matches."""
    interfaces: set[str] = set()
    for advertisement in advertisements:
        if selectors.covers(advertisement.nodes, selector):
            if advertisement.interfaces is None:
                return None
            interfaces |= advertisement.interfaces
    return frozenset(interfaces)
