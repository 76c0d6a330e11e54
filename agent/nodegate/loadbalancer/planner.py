"""Turns Services into frontends on this node."""

from collections.abc import Iterator

from nodegate.model import nets
from nodegate.model.cluster import Cluster
from nodegate.model.index import Index
from nodegate.model.objects import Node, Pod, Port, Service, Slice
from nodegate.model.settings import Settings
from nodegate.rules.sets import SELF
from nodegate.services import backends, maps
from nodegate.services.frontends import Frontend, FrontendKey, Frontends
from nodegate_dataplane.nft.ruleset import Element, Part, Ruleset

from .eligibility import Eligibility
from .port_claims import ClaimedPort, PortClaim, PortClaims


class LoadBalancerPlanner:
    def __init__(self, settings: Settings, cluster: Cluster, ruleset: Ruleset) -> None:
        self.eligibility = Eligibility(settings, cluster)
        self.port_claims = PortClaims(self._obstacle)
        self.frontends = Frontends(ruleset)
        self.answering: frozenset[str] = frozenset()
        self.virtual: Index[str, Service] = Index()  # The Services served here on each virtual IP.
        self._stale_statuses: set[str] = set()
        self._settings = settings
        self._cluster = cluster
        self._ruleset = ruleset
        self._listeners: set[Port] = set()
        self._node_ports: Index[Port, Service] = Index()
        self._host_ports: Index[Port, Pod] = Index()
        self._virtual_of: dict[str, set[str]] = {}
        self._unclaimed: set[str] = set()
        self._unplanned: set[str] = set()

    @property
    def has_new_claims(self) -> bool:
        return bool(self._unclaimed)

    def take_stale_statuses(self) -> frozenset[str]:
        """The Services whose status may have to change, for all that has happened since the last call."""
        keys = frozenset(self._stale_statuses)
        self._stale_statuses.clear()
        return keys

    def service_changed(self, key: str, old: Service | None, new: Service | None) -> None:
        for port in old.node_ports if old else ():
            self._node_ports.discard(port, key)
        for port in new.node_ports if new else ():
            assert new
            self._node_ports.add(port, key, new)
        self.port_claims.reconsider(port for each in (old, new) if each for port in each.node_ports)
        self._unclaimed.add(key)

    def slice_changed(self, old: Slice | None, new: Slice | None) -> None:
        for each in filter(None, (old, new)):
            if service := self._cluster.services.get(each.service):
                self._unplanned.add(service.key)
                if service.local:
                    self._stale_statuses.add(service.key)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._unclaimed.update(self.eligibility.pod_changed(old, new))
        if old and old.host_ports and old.node == self._settings.node:
            for port in old.host_ports:
                self._host_ports.discard(port, old.key)
            self.port_claims.reconsider(old.host_ports)
        if new and new.host_ports and new.node == self._settings.node and not new.finished:
            for port in new.host_ports:
                self._host_ports.add(port, new.key, new)
            self.port_claims.reconsider(new.host_ports)

    def node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        was_opt_in = self.eligibility.is_opt_in
        self.eligibility.node_changed(name, new)
        moved = not (old and new and (old.internal, old.external) == (new.internal, new.external))
        if moved or name == self._settings.node or was_opt_in != self.eligibility.is_opt_in:
            self._unclaimed.update(self._cluster.services)
        self._stale_statuses.update(self._cluster.services)

    def set_listeners(self, ports: set[Port]) -> None:
        self.port_claims.reconsider(ports ^ self._listeners)
        self._listeners = ports

    def set_addresses(self, addresses: set[str]) -> None:
        """Take the host's addresses, less those on which no Service may ever answer."""
        allowed = self._settings.node_addresses
        answering = frozenset(each for each in addresses if allowed is None or nets.within(each, allowed))
        if answering != self.answering:
            self.answering = answering
            self._ruleset.put("answering", (Element(maps.ANSWERING[nets.version(a)].id, a) for a in answering))
            self._unplanned.update(k for k, each in self.port_claims.claims.items() if each.service.node_addresses)

    def settle(self) -> None:
        for key in self._unclaimed:
            self.port_claims.claim(key, self._claim(self._cluster.services.get(key)))
        self._stale_statuses |= self._unclaimed
        for key in self._unplanned | self._unclaimed | self.port_claims.decide():
            self._plan(key)
        self._unclaimed.clear()
        self._unplanned.clear()
        self.frontends.settle()

    def _obstacle(self, service: Service, port: Port) -> str:
        if service.claim_host_ports:
            return ""
        if others := self._node_ports[port].keys() - {service.key}:
            return f"the nodePort of Service {min(others)}"
        if pods := self._host_ports[port]:
            return f"the hostPort of pod {min(pods)}"
        return "a program that listens on the host" if port in self._listeners else ""

    def _claim(self, service: Service | None) -> PortClaim | None:
        node = self._cluster.nodes.get(self._settings.node)
        eligibility = self.eligibility
        if not (service and node and eligibility.is_ours(service)) or eligibility.exclusion(service, node):
            return None
        ports, is_served = dict.fromkeys(each.port for each in service.ports), eligibility.is_served(service)
        if eligibility.uses_pool(service):
            addresses = filter(self._settings.pool_of, service.ingress if is_served else ())
            return PortClaim(service, tuple(ClaimedPort(address, port) for address in addresses for port in ports))
        is_listed = not {*node.internal, *node.external}.isdisjoint(service.ingress)
        # While ServiceLB's pods go one by one, the ports are kept for the Service that has them.
        is_reserved = is_listed and eligibility.is_fronted(service)
        inherited = is_reserved or (is_listed and service.condition is None)
        return (
            PortClaim(service, tuple(ClaimedPort("", port) for port in ports), inherited)
            if is_served or is_reserved
            else None
        )

    def _plan(self, key: str) -> None:
        claim = self.port_claims.claims[key] if key in self.port_claims.held else None
        claim = claim if claim and self.eligibility.is_served(claim.service) else None
        for address in self._virtual_of.pop(key, ()):
            self.virtual.discard(address, key)
        virtual = {each.address for each in claim.slots if each.address} if claim else set()
        if claim and virtual:
            self._virtual_of[key] = virtual
            for address in virtual:
                self.virtual.add(address, key, claim.service)
        self.frontends.put(key, tuple(self._frontends(claim.service, virtual)) if claim else ())
        self._ruleset.put(("service", key), self._address_parts(key, virtual) if claim else ())

    def _frontends(self, service: Service, virtual: set[str]) -> Iterator[Frontend]:
        slices = self._cluster.slices_of[service.key].values()
        for version in service.families:
            if virtual or service.node_addresses is not None:
                listed = virtual or (a for a in self.answering if nets.within(a, service.node_addresses or ()))
                addresses = sorted(each for each in listed if nets.version(each) == version)
            else:
                addresses = [""]
            for port in {each.port: each for each in service.ports}.values():
                found = backends.endpoints(slices, port, version)
                here = [each for each in found if each[0].node == self._settings.node]
                chosen = backends.usable(found), backends.usable(here) if service.local else None
                for address in addresses:
                    place = FrontendKey(version, address, port.port)
                    yield Frontend(service.key, place, *chosen, service.source_ranges, service.affinity_seconds)

    def _address_parts(self, key: str, virtual: set[str]) -> Iterator[Part]:
        yield from (Element(maps.VIRTUAL[nets.version(each)].id, each) for each in virtual)
        for each in self._cluster.slices_of[key].values():
            for address, node, *_ in each.endpoints:
                if node == self._settings.node:
                    yield Element(SELF[nets.version(address)].id, f"{address} . {address}")
