"""What this node has to do for each virtual IP, worked out from the Services' status. It does no I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from nodegate.loadbalancer.eligibility import has_untolerated_taint
from nodegate.loadbalancer.planner import LoadBalancerPlanner
from nodegate.model.assignment import Assignment, Mode
from nodegate.model.cluster import Cluster
from nodegate.model.digest import digest
from nodegate.model.index import Index
from nodegate.model.objects import Node, Service

_IDENTITY_LENGTH = 8


class Duty(NamedTuple):
    assignment: Assignment
    identity: str  # It stands for the Services that have the address, so it changes when another gets it.
    is_offer: bool  # If so, every node checks that it is vacant, and none announces it.
    # The nodes that may announce it, the most preferred first. It is empty unless this node is among them.
    candidates: tuple[str, ...] = ()
    must_route: bool = False

    @property
    def may_hold(self) -> bool:
        return bool(self.candidates) and Mode.LAYER2 in self.assignment.announcement.modes


class Duties:
    def __init__(self, node: str, cluster: Cluster, balancer: LoadBalancerPlanner) -> None:
        self._node, self._cluster, self._balancer = node, cluster, balancer
        self.by_address: dict[str, Duty] = {}
        self._assignments: Index[str, tuple[Service, Assignment]] = (
            Index()
        )  # By address, and then by the Service's key.
        self._addresses_by_service: dict[str, list[str]] = {}

    def refresh(self, service_keys: Iterable[str]) -> set[str]:
        """Take in the changes of these Services, and return the addresses whose duty has changed."""
        touched: set[str] = set()
        for key in service_keys:
            for address in self._addresses_by_service.pop(key, ()):
                self._assignments.discard(address, key)
                touched.add(address)
            if not (service := self._cluster.services.get(key)):
                continue
            for assignment in self._assignments_of(service):
                self._assignments.add(assignment.address, key, (service, assignment))
                self._addresses_by_service.setdefault(key, []).append(assignment.address)
                touched.add(assignment.address)
        changed = set()
        for address in touched:
            before = self.by_address.pop(address, None)
            if self._assignments[address]:
                self.by_address[address] = self._duty(address)
            if self.by_address.get(address) != before:
                changed.add(address)
        return changed

    def _assignments_of(self, service: Service) -> list[Assignment]:
        eligibility = self._balancer.eligibility
        if not eligibility.pools.uses_pool(service) or not eligibility.is_served(service):
            return []
        addresses = {*service.ingress, *(assignment.address for assignment in service.assignments or ())}
        return [assignment for address in addresses if (assignment := eligibility.pools.assignment(service, address))]

    def _duty(self, address: str) -> Duty:
        services = [service for service, _assignment in self._assignments[address].values()]
        first = min(services, key=lambda service: (address not in service.ingress, service.age_order))
        _first, assignment = self._assignments[address][first.key]
        identity = digest(first.sharing_key or first.uid)[:_IDENTITY_LENGTH]
        # Who announces it now is left out, so that a move changes no duty.
        settings = assignment._replace(holder="", interface="", routers=())
        candidates = self._candidates(assignment)
        must_route = bool(candidates) and Mode.ROUTED in assignment.announcement.modes and self._is_needed(assignment)
        return Duty(settings, identity, address not in first.ingress, candidates, must_route)

    def _candidates(self, assignment: Assignment) -> tuple[str, ...]:
        served_here = self._balancer.services_by_virtual_ip[assignment.address].values()
        if not served_here:
            return ()
        eligibility = self._balancer.eligibility
        nodes = [
            node
            for node in self._cluster.nodes.values()
            if not eligibility.hindrance_to_announcing(
                node, assignment, served_here, serves_them=node.key == self._node
            )
        ]

        def preference(node: Node) -> tuple[bool, bool, str]:
            # The others cannot tell that a tainted node still serves, so it waits for them. The hash spreads addresses.
            return not node.ready, has_untolerated_taint(node, served_here), digest(assignment.address, node.key)

        nodes.sort(key=preference)
        names = tuple(node.key for node in nodes)
        return names if self._node in names else ()

    def _is_needed(self, assignment: Assignment) -> bool:
        """A node that is excluded from load balancers routes an address only while no other kind of node does."""
        nodes = self._cluster.nodes
        if not nodes[self._node].is_excluded_from_load_balancers:
            return True
        return all(nodes[name].is_excluded_from_load_balancers for name in assignment.routers if name in nodes)
