"""Carries out this node's duties for virtual IPs, and says how each stands."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from nodegate.loadbalancer.planner import LoadBalancerPlanner
from nodegate.model import nets
from nodegate.model.assignment import Mode
from nodegate.model.cluster import Cluster
from nodegate.support.interfaces import HostView, Sweeps
from nodegate.support.waiting import wait_and_clear
from nodegate_dataplane import sysctls
from nodegate_dataplane.layer2 import responder
from nodegate_dataplane.netlink import links
from nodegate_dataplane.netlink.breakers import Breaker
from nodegate_dataplane.nft.library import Nft

from . import interface_choice
from .duties import Duties, Duty
from .failover import TICK_SECONDS, Wish
from .heartbeat import Fitness, node_id
from .interface_choice import Choice, Network, NoInterface
from .layer2 import Layer2Interface, Surroundings
from .networks import Networks
from .routed import Routes
from .standing import Layer2, Standing

_SECONDS_BETWEEN_ROUTE_CHECKS = 2


class Contact(NamedTuple):
    """This agent's link to the cluster."""

    is_in_touch: Callable[[], bool]
    services_revision: Callable[[], int]
    report: Callable[[dict[str, Standing]], None]


class _HostView(NamedTuple):
    """All of the host that decides where an address can be announced."""

    links: dict[int, links.Link]
    networks: list[Network]
    uplink: links.Link | None
    addresses: frozenset[str]


class Announcer:
    def __init__(
        self,
        node: str,
        cluster: Cluster,
        balancer: LoadBalancerPlanner,
        follower: HostView,
        contact: Contact,
        nft: Nft,
        host_root: Path,
    ) -> None:
        self._node, self._cluster, self._balancer, self._follower = node, cluster, balancer, follower
        self._contact, self._nft, self._host_root = contact, nft, host_root
        self.standings: dict[str, Standing] = {}
        self._duties = Duties(node, cluster, balancer)
        self._routes = Routes(follower.host)
        self._networks: Networks | None = None  # Only while there is a duty.
        self._interfaces: dict[int, Layer2Interface] = {}  # By index.
        # Both by address.
        self._choices: dict[str, Choice] = {}
        self._obstacles: dict[str, Standing] = {}  # Why it has no interface here.
        self._own_macs: set[str] = set()  # Two interfaces on one network hear each other.
        self._revision = 0  # Of the Services that the kernel's rules have.
        self._stale_addresses: set[str] = set()
        self._host = _HostView({}, [], None, frozenset())
        self._has_host_changed = True
        self._next_route_check = 0.0
        self._wake = asyncio.Event()

    @property
    def addresses(self) -> list[str]:
        """The virtual IPs that this node holds or routes."""
        announced = [address for address, standing in self.standings.items() if standing.is_announcing]
        return sorted(announced, key=nets.order)

    def services_changed(self, keys: Iterable[str], sweeps: Sweeps) -> None:
        """Call once the kernel has the rules for these Services."""
        # A node has let go of an address only when no UDP flow still leads from it to the last Service's pods.
        sweeps.after_service_sweeps(partial(self._follow_services, keys, self._contact.services_revision()))

    def _follow_services(self, keys: Iterable[str], revision: int) -> None:
        self._revision = revision
        if changed := self._duties.refresh(keys):
            self._has_host_changed |= self._host.uplink is None  # The Node may have gained its address.
            self._stale_addresses |= changed
            self._wake.set()

    def host_changed(self) -> None:
        self._has_host_changed = True
        if self._duties.by_address:
            self._wake.set()

    def _take_over(self) -> None:
        """Go on with what an earlier process has left in the kernel, so that a restart moves nothing."""
        self._follower.update()
        held = responder.held_by_interface(self._nft.socket)
        added_by_old_release = [own for own in self._follower.host.addresses.values() if own.is_ours]
        for own in added_by_old_release:
            held.setdefault(own.link, set()).add(own.address)
        self._follow_duties({address: index for index, addresses in held.items() for address in addresses})
        self._step()
        for index in held.keys() - self._interfaces.keys():
            responder.remove(self._nft.socket, index)
        for own in added_by_old_release:
            links.delete_address(own)

    async def run(self) -> None:
        self._take_over()
        while True:
            self._step()
            if self._interfaces:
                await asyncio.sleep(TICK_SECONDS)
            else:
                await wait_and_clear(self._wake, _SECONDS_BETWEEN_ROUTE_CHECKS if self._duties.by_address else None)

    def _step(self) -> None:
        if self._networks and self._networks.update():
            self._has_host_changed = True
        has_changed = self._has_host_changed or bool(self._stale_addresses)
        if has_changed:
            self._follow_duties({})
        fitness = self._fitness()
        for index, interface in list(self._interfaces.items()):
            has_changed |= interface.tick(fitness, self._own_macs)
            if interface.contest.is_over:
                self._interfaces.pop(index).close()
        has_changed |= self._keep_routes(fitness)
        if has_changed:
            self._report()

    def _fitness(self) -> Fitness:
        node = self._cluster.nodes.get(self._node)
        return Fitness(self._contact.is_in_touch(), bool(node and node.is_excluded_from_load_balancers), self._revision)

    def _follow_duties(self, inherited: dict[str, int]) -> None:
        """`inherited` has the index of the interface on which the kernel already answers for each address."""
        duties = self._duties.by_address
        if duties and not self._networks:
            self._networks, self._has_host_changed = Networks(self._follower.host), True
        elif self._networks and not duties:
            self._networks.close()
            self._networks = None
        if self._has_host_changed:
            inherited = inherited | self._follow_host()
        if self._stale_addresses:
            self._next_route_check = 0
        for address in self._stale_addresses:
            self._follow_duty(address, inherited.get(address))
        self._stale_addresses.clear()

    def _follow_host(self) -> dict[str, int]:
        """Return what `_follow_links` does."""
        all_links = self._follower.host.links
        self._own_macs = {link.mac for link in all_links.values()}
        view = _HostView(
            # A pod's start changes none of this, since its interface is a bridge's port.
            links={index: link for index, link in all_links.items() if not link.master},
            networks=self._networks.all() if self._networks else [],
            uplink=self._follower.uplink(),
            addresses=self._balancer.host_addresses,
        )
        if view != self._host:
            self._host = view
            self._stale_addresses.update(self._duties.by_address)
        self._has_host_changed = False
        return self._follow_links()

    def _follow_links(self) -> dict[str, int]:
        """Close each interface whose name or MAC has changed, since its rules have both. Return what they held."""
        held: dict[str, int] = {}
        for index, interface in list(self._interfaces.items()):
            link = self._follower.host.links.get(index)
            if link and (link.name, link.mac) == (interface.link.name, interface.link.mac):
                interface.link = link
                continue
            held |= dict.fromkeys(interface.contest.held, index)
            self._stale_addresses.update(self._duties.by_address)
            self._interfaces.pop(index).close()
        return held

    def _follow_duty(self, address: str, held_on: int | None) -> None:
        duty, before = self._duties.by_address.get(address), self._choices.pop(address, None)
        self._obstacles.pop(address, None)
        choice = None
        if duty and address in self._host.addresses:
            self._obstacles[address] = Standing(Layer2.LOCAL)
        elif duty and (duty.is_offer or duty.may_hold):
            try:
                choice = self._choose(duty, before.link.number if before else held_on)
            except NoInterface as error:
                self._obstacles[address] = Standing(Layer2.NO_INTERFACE, str(error))
        has_left = before and (not choice or choice.link.number != before.link.number)
        if before and has_left and before.link.number in self._interfaces:
            self._interfaces[before.link.number].contest.withdraw(address)
        if duty and choice:
            wish = Wish(duty.identity, tuple(map(node_id, duty.candidates)))
            self._open(choice.link).contest.wish(address, wish, is_holder=held_on == choice.link.number)
            self._choices[address] = choice

    def _choose(self, duty: Duty, current: int | None) -> Choice:
        assignment, uplink = duty.assignment, self._host.uplink
        if Mode.LAYER2 not in assignment.announcement.modes:
            uplink = None  # A routed address is only checked, and only where it is on one of this node's networks.
        choice = interface_choice.choose(assignment, self._host.links, self._host.networks, uplink, current)
        if nets.version(assignment.address) == 6 and not sysctls.has_ipv6(choice.link.name):
            raise NoInterface(f"IPv6 is off on {choice.link.name}")
        return choice

    def _open(self, link: links.Link) -> Layer2Interface:
        if link.number not in self._interfaces:
            surroundings = Surroundings(self._cluster.tag, node_id(self._node), self._nft, self._host_root)
            self._interfaces[link.number] = Layer2Interface(
                link, surroundings, self._fitness(), self._duties.by_address
            )
        return self._interfaces[link.number]

    def _keep_routes(self, fitness: Fitness) -> bool:
        """Return whether that has changed any. Nothing tells us that a breaker has taken an IPv4 route away."""
        now = asyncio.get_running_loop().time()
        if now < self._next_route_check:
            return False
        self._next_route_check = now + _SECONDS_BETWEEN_ROUTE_CHECKS
        wanted = {
            address: Breaker.SHARED if len(duty.candidates) > 1 else Breaker.SOLE
            for address, duty in self._duties.by_address.items()
            if duty.must_route
        }
        before = self._routes.present
        if not wanted and self._routes.is_known_to_be_empty:
            return False
        self._follower.update()
        self._routes.keep(wanted, self._balancer.breaker_address, is_in_touch=fitness.is_in_touch)
        return self._routes.present != before

    def _report(self) -> None:
        standings = dict(self._obstacles)
        for address, (link, is_on_link) in self._choices.items():
            if link.has_carrier:
                standings[address] = self._interfaces[link.number].standing(address, is_on_link=is_on_link)
            else:
                standings[address] = Standing(Layer2.NO_INTERFACE, f"{link.name} has no link", is_on_link=is_on_link)
        for address, breaker in self._routes.present.items():
            standing = standings.get(address, Standing())
            standings[address] = msgspec.structs.replace(standing, is_routed=True, breaker=int(breaker or 0))
        if standings != self.standings:
            self.standings = standings
            self._contact.report(standings)
