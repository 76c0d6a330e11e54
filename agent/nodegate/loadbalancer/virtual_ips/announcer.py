"""Makes virtual IPs reachable: as an address on one node's uplink, or as a route on every serving node."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from nodegate.loadbalancer.planner import LoadBalancerPlanner
from nodegate.model import nets
from nodegate.model.cluster import Cluster
from nodegate.model.settings import Settings
from nodegate.support.interfaces import HostView
from nodegate.support.waiting import wait_and_clear
from nodegate_dataplane.neighbours import Segment
from nodegate_dataplane.netlink import links

from . import failover
from .failover import Step, Watcher

log = logging.getLogger(__name__)


class Announcer:
    def __init__(self, settings: Settings, cluster: Cluster, balancer: LoadBalancerPlanner, follower: HostView) -> None:
        self.watchers: dict[str, Watcher] = {}
        self.routes: set[str] = set()
        self._settings, self._cluster, self._balancer, self._follower = settings, cluster, balancer, follower
        self._places: dict[str, tuple[Segment, int]] = {}  # With this node's rank among the candidates.
        self._segments: dict[links.Link, Segment] = {}
        self._refused: set[str] = set()
        self._changed = asyncio.Event()

    @property
    def addresses(self) -> list[str]:
        """The virtual IPs that this node holds or routes."""
        held = [address for address, watcher in self.watchers.items() if watcher.holding]
        return sorted((*held, *self.routes), key=nets.order)

    def wake(self) -> None:
        if self._settings.pools:
            self._changed.set()

    async def run(self) -> None:
        self.routes = links.host_routes()
        self._changed.set()
        while True:
            try:
                if self._changed.is_set():
                    self._changed.clear()
                    self._follow_plan()
                self._tick()
            except OSError as error:
                log.warning("cannot announce a virtual IP: %s", error)
                await asyncio.sleep(1)
                self._changed.set()
            await asyncio.sleep(failover.TICK)
            if not self.watchers:
                await wait_and_clear(self._changed)
                self._changed.set()

    def _follow_plan(self) -> None:
        self._follower.update()
        settings, routed, self._places = self._settings, set(), {}
        for address, services in self._balancer.virtual.groups.items():
            nodes = failover.candidates(self._cluster, self._balancer.eligibility, address, services.values())
            pool = settings.pool_of(address)
            if settings.node in nodes and pool and pool.routed:
                routed.add(address)
            elif settings.node in nodes and (link := self._follower.uplink(address)):
                if link not in self._segments:
                    self._segments[link] = Segment(link)
                self._places[address] = self._segments[link], nodes.index(settings.node)
        for link in self._segments.keys() - {segment.link for segment, _ in self._places.values()}:
            self._segments.pop(link).close()
        for address in routed ^ self.routes:
            with self._alone(address):
                links.set_host_route(address, present=address in routed)
                self.routes ^= {address}
                log.info("%s the route to %s", "added" if address in routed else "withdrew", address)
        held = set()
        for each in [each for each in self._follower.host.addresses.values() if each.is_ours]:
            if each.address in self._places and self._places[each.address][0].link.number == each.link:
                held.add(each.address)
            else:
                self._set(each.link, each.address, present=False)
        self.watchers = {each: self.watchers.get(each) or Watcher(each) for each in self._places}
        for address, watcher in self.watchers.items():
            watcher.holding = address in held

    def _tick(self) -> None:
        for link, segment in self._segments.items():
            for address, mac in set(segment.answers()):
                if address in self.watchers and self._places[address][0] is segment:
                    self.watchers[address].heard(link.mac, mac)
        for address, watcher in self.watchers.items():
            segment, rank = self._places[address]
            step = watcher.tick(rank, link_up=segment.link.has_carrier)
            if step in (Step.TAKE, Step.RELEASE):
                self._set(segment.link.number, address, present=step is Step.TAKE)
            if step in (Step.TAKE, Step.ANNOUNCE) and address not in self._refused:
                segment.announce(address)
            elif step is Step.PROBE:
                segment.probe(address)

    def _set(self, link: int, address: str, *, present: bool) -> None:
        with self._alone(address):
            links.set_address(link, address, present=present)
            log.info("this node %s for %s", "now answers" if present else "no longer answers", address)

    @contextlib.contextmanager
    def _alone(self, address: str) -> Iterator[None]:
        """An address that the kernel refuses, as where IPv6 is off, must not hold up the others."""
        try:
            yield
        except OSError as error:
            if address not in self._refused:
                log.warning("cannot serve the virtual IP %s here: %s", address, error)
            self._refused.add(address)
            self._changed.set()
        else:
            self._refused.discard(address)
