"""Turns Services into frontends on this node. It does no I/O.

A Service that this node may serve claims its ports. If they are granted, its frontends go into the ruleset.
"""

from collections.abc import Container, Iterator

import msgspec

from nodegate.model import nets
from nodegate.model.assignment import Announcement, Assignment, Mode
from nodegate.model.cluster import Cluster
from nodegate.model.index import Index
from nodegate.model.objects import Node, Pod, Port, Service, Slice
from nodegate.model.pools import Pool
from nodegate.model.settings import Settings
from nodegate.rules.sets import POD_TO_ITSELF
from nodegate.services import backends, maps
from nodegate.services.frontends import ANY_NODE_ADDRESS, Frontend, FrontendKey, Frontends
from nodegate_dataplane import breaker_packet
from nodegate_dataplane.nft.ruleset import Chain, Element, Hook, Part, Ruleset

from .eligibility import Eligibility, is_in_status
from .obstacles import Obstacles
from .port_claims import ClaimedPort, PortClaim, PortClaims, claim_id

_BREAKER_PRIORITY = -30


def _all_addresses(node: Node) -> tuple[object, ...]:
    return node.internal, node.external, node.pod_ranges


class LoadBalancerPlanner:
    def __init__(self, settings: Settings, cluster: Cluster, ruleset: Ruleset) -> None:
        self._settings = settings
        self._cluster = cluster
        self._ruleset = ruleset
        self._obstacles = Obstacles(settings.node)
        self.eligibility = Eligibility(settings, cluster)
        self.port_claims = PortClaims(self._obstacles.find)
        self.frontends = Frontends(ruleset)
        self.node_addresses: frozenset[str] = frozenset()  # The node's addresses on which Services answer.
        self.host_addresses: frozenset[str] = frozenset()  # The same, before --node-addresses has limited them.
        self.services_by_virtual_ip: Index[str, Service] = Index()  # Only those that are served here.
        self._virtual_ips_by_service: dict[str, set[str]] = {}
        # The keys of the Services that need work.
        self._stale_claims: set[str] = set()
        self._stale_frontends: set[str] = set()
        self._stale_statuses: set[str] = set()

    @property
    def has_new_claims(self) -> bool:
        return bool(self._stale_claims)

    @property
    def breaker_address(self) -> str | None:
        """Where the leader would reach this node to withdraw its routes."""
        node = self._cluster.nodes.get(self._settings.node)
        return node.internal[0] if node and node.internal else None

    def take_stale_statuses(self) -> frozenset[str]:
        """The Services whose status may have to change, for all that has happened since the last call."""
        keys = frozenset(self._stale_statuses)
        self._stale_statuses.clear()
        return keys

    def service_changed(self, key: str, old: Service | None, new: Service | None) -> None:
        self.port_claims.reconsider(self._obstacles.service_changed(old, new))
        if old and (not new or new.assignments is not None or new.ingress != old.ingress):
            self.eligibility.pools.inherited.pop(old.uid, None)
        self._stale_claims.add(key)

    def slice_changed(self, old: Slice | None, new: Slice | None) -> None:
        for endpoint_slice in (old, new):
            if endpoint_slice and (service := self._cluster.services.get(endpoint_slice.service)):
                self._stale_frontends.add(service.key)
                if service.local:
                    self._stale_statuses.add(service.key)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._stale_claims.update(self.eligibility.pod_changed(old, new))
        if ports := self._obstacles.pod_changed(old, new):
            self.port_claims.reconsider(ports)

    def node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        affects_other_nodes = self.eligibility.node_changed(name, old, new)
        has_same_addresses = old and new and _all_addresses(old) == _all_addresses(new)
        if not has_same_addresses:
            self.eligibility.pools.invalidate()
        if not has_same_addresses or name == self._settings.node or affects_other_nodes:
            self._stale_claims.update(self._cluster.services)
        self._stale_statuses.update(self._cluster.services)

    def pool_changed(self, old: Pool | None, new: Pool | None) -> None:
        if old and new and msgspec.structs.replace(old, status=new.status) == new:
            return
        self.eligibility.pools.invalidate()
        self._stale_claims.update(self._cluster.services)

    def namespace_changed(self, name: str) -> None:
        if self.eligibility.pools.selects_namespaces:
            self.eligibility.pools.invalidate()
            self._stale_claims.update(key for key, found in self._cluster.services.items() if found.namespace == name)

    def inherit_virtual_ips(self, routed: Container[str]) -> None:
        """Release 0.2.0 kept no record of its virtual IPs, but this node's remembered claims show which they were."""
        for service in self._cluster.services.values():
            if service.assignments is not None or not service.ports:
                continue
            port, inherited = service.ports[0].port, []
            for address in set(service.ingress).difference(self._cluster.node_addresses):
                if claim_id(service.uid, ClaimedPort(address, port)) in self.port_claims.remembered:
                    announcement = Announcement(modes=(Mode.ROUTED if address in routed else Mode.LAYER2,))
                    is_in_no_pool = not self.eligibility.pools.containing(address)
                    inherited.append(Assignment(address, "", announcement, is_on_link=is_in_no_pool))
            if inherited:
                self.eligibility.pools.inherited[service.uid] = tuple(inherited)

    def set_listeners(self, ports: set[Port]) -> None:
        self.port_claims.reconsider(self._obstacles.set_listeners(ports))

    def set_addresses(self, addresses: set[str]) -> None:
        """Take the host's addresses, less those on which no Service may ever answer."""
        if changed := addresses ^ self.host_addresses:
            self.host_addresses = frozenset(addresses)
            services = self._cluster.services.items()
            self._stale_claims.update(key for key, service in services if not changed.isdisjoint(service.ingress))
        allowed = self._settings.node_addresses
        answering = frozenset(address for address in addresses if allowed is None or nets.within(address, allowed))
        if answering == self.node_addresses:
            return
        self.node_addresses = answering
        elements = (Element(maps.NODE_ADDRESS_SETS[nets.version(address)].id, address) for address in answering)
        self._ruleset.put("node addresses", elements)
        for key, claim in self.port_claims.claims.items():
            if claim.service.node_addresses:
                self._stale_frontends.add(key)

    def settle(self) -> None:
        for key in self._stale_claims:
            self.port_claims.claim(key, self._claim_of(self._cluster.services.get(key)))
        self._stale_statuses |= self._stale_claims
        decided = self.port_claims.decide()
        for key in self._stale_frontends | self._stale_claims | decided:
            self._plan_service(key)
        self._stale_claims.clear()
        self._stale_frontends.clear()
        self.frontends.settle()

    def _claim_of(self, service: Service | None) -> PortClaim | None:
        node = self._cluster.nodes.get(self._settings.node)
        if not service or not node or not self.eligibility.is_ours(service):
            return None
        claim = self._claim_if_eligible(service, node)
        if claim and self.eligibility.exclusion(service, node, serves_it=self.port_claims.owns_a_port_of(claim)):
            return None
        return claim

    def _claim_if_eligible(self, service: Service, node: Node) -> PortClaim | None:
        eligibility = self.eligibility
        ports = dict.fromkeys(service_port.port for service_port in service.ports)
        is_served = eligibility.is_served(service)
        if eligibility.pools.uses_pool(service):
            if not is_served:
                return None
            # If another program has put one on this node, our rules for it would drop that program's packets.
            virtual_ips = [
                address
                for address in service.ingress
                if address not in self.host_addresses and eligibility.pools.assignment(service, address)
            ]
            return PortClaim(service, tuple(ClaimedPort(address, port) for address in virtual_ips for port in ports))
        is_listed = is_in_status(node, service)
        # While ServiceLB's pods go one by one, the ports are kept for the Service that has them.
        is_reserved = is_listed and eligibility.has_servicelb_pods(service)
        if not is_served and not is_reserved:
            return None
        # A status without our condition was written by another controller.
        inherited = is_reserved or (is_listed and service.condition is None)
        return PortClaim(service, tuple(ClaimedPort(ANY_NODE_ADDRESS, port) for port in ports), inherited)

    def _plan_service(self, key: str) -> None:
        for address in self._virtual_ips_by_service.pop(key, ()):
            self.services_by_virtual_ip.discard(address, key)
        claim = self.port_claims.claims[key] if key in self.port_claims.granted else None
        if not claim or not self.eligibility.is_served(claim.service):
            self.frontends.put(key, ())
            self._ruleset.put(("service", key), ())
            return
        virtual_ips = {claimed.address for claimed in claim.ports if not claimed.is_on_node_addresses}
        if virtual_ips:
            self._virtual_ips_by_service[key] = virtual_ips
        for address in virtual_ips:
            self.services_by_virtual_ip.add(address, key, claim.service)
        self.frontends.put(key, tuple(self._frontends_of(claim.service, virtual_ips)))
        parts: list[Part] = [
            *self._address_elements(key, virtual_ips),
            *self._breaker_chains(claim.service, virtual_ips),
        ]
        self._ruleset.put(("service", key), parts)

    def _breaker_chains(self, service: Service, virtual_ips: set[str]) -> Iterator[Chain]:
        """A routed address has a breaker, whose UDP port must be closed to all but the leader."""
        assignments = filter(None, (self.eligibility.pools.assignment(service, address) for address in virtual_ips))
        if self.breaker_address and any(Mode.ROUTED in assignment.announcement.modes for assignment in assignments):
            rule = breaker_packet.drop_strangers_rule(self._cluster.nodes[self._settings.node].secret)
            yield Chain("protect_breakers", (rule,), Hook("filter", "input", _BREAKER_PRIORITY))

    def _frontends_of(self, service: Service, virtual_ips: set[str]) -> Iterator[Frontend]:
        slices = self._cluster.slices_of[service.key].values()
        distinct_ports = {service_port.port: service_port for service_port in service.ports}
        for version in service.families:
            addresses = self._frontend_addresses(service, virtual_ips, version)
            for port, service_port in distinct_ports.items():
                all_backends, local_backends = backends.choose(slices, service_port, version), None
                if service.local:
                    local_backends = backends.choose(slices, service_port, version, on_node=self._settings.node)
                for address in addresses:
                    key = FrontendKey(version, address, port)
                    yield Frontend(
                        service.key, key, all_backends, local_backends, service.source_ranges, service.affinity_seconds
                    )

    def _frontend_addresses(self, service: Service, virtual_ips: set[str], version: int) -> list[str]:
        if virtual_ips:
            addresses = virtual_ips
        elif service.node_addresses is not None:
            addresses = {address for address in self.node_addresses if nets.within(address, service.node_addresses)}
        else:
            return [ANY_NODE_ADDRESS]
        return sorted(address for address in addresses if nets.version(address) == version)

    def _address_elements(self, key: str, virtual_ips: set[str]) -> Iterator[Element]:
        for address in virtual_ips:
            yield Element(maps.VIRTUAL_IP_SETS[nets.version(address)].id, address)
        # A local backend may reach itself through the Service, and must then be masqueraded.
        for endpoint_slice in self._cluster.slices_of[key].values():
            for endpoint in endpoint_slice.endpoints:
                if endpoint.node == self._settings.node:
                    address = endpoint.address
                    yield Element(POD_TO_ITSELF[nets.version(address)].id, f"{address} . {address}")
