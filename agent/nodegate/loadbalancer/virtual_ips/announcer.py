"""Makes virtual IPs reachable: as an address on one node's uplink, or as a route on every serving node."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from typing import NamedTuple

from nodegate.loadbalancer.planner import LoadBalancerPlanner
from nodegate.model import nets
from nodegate.model.cluster import Cluster
from nodegate.model.settings import Settings
from nodegate.support.interfaces import HostView
from nodegate.support.waiting import wait_and_clear
from nodegate_dataplane.neighbours import Segment
from nodegate_dataplane.netlink import links, pyroute, virtual_ips

from . import failover
from .failover import Step, Watcher

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1


class _Candidate(NamedTuple):
    """This node as a candidate for one layer-2 address."""

    segment: Segment
    rank: int


class Announcer:
    def __init__(self, settings: Settings, cluster: Cluster, balancer: LoadBalancerPlanner, follower: HostView) -> None:
        self._settings, self._cluster, self._balancer, self._follower = settings, cluster, balancer, follower
        self._routes: set[str] = set()
        # Both by address.
        self._candidates: dict[str, _Candidate] = {}
        self._watchers: dict[str, Watcher] = {}
        self._segments: dict[links.Link, Segment] = {}
        self._refused_by_kernel: set[str] = set()
        self._changed = asyncio.Event()

    @property
    def addresses(self) -> list[str]:
        """The virtual IPs that this node owns or routes."""
        owned = [address for address, watcher in self._watchers.items() if watcher.is_owner]
        return sorted((*owned, *self._routes), key=nets.order)

    def wake(self) -> None:
        if self._settings.pools:
            self._changed.set()

    async def run(self) -> None:
        if self._settings.pools:
            await asyncio.to_thread(pyroute.preload)  # So that the first failover does not wait for it.
        self._routes = virtual_ips.host_routes()
        self._changed.set()
        while True:
            try:
                if self._changed.is_set():
                    self._changed.clear()
                    self._follow_plan()
                self._tick()
            except OSError as error:
                log.warning("cannot announce a virtual IP: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
                self._changed.set()
            await asyncio.sleep(failover.TICK_SECONDS)
            if not self._watchers:
                await wait_and_clear(self._changed)
                self._changed.set()

    def _follow_plan(self) -> None:
        self._follower.update()
        self._candidates = {}
        routed = set()
        for address, services in self._balancer.services_by_virtual_ip.groups.items():
            nodes = failover.candidates(self._cluster, self._balancer.eligibility, address, services.values())
            if self._settings.node not in nodes:
                continue
            pool = self._settings.pool_of(address)
            if pool and pool.routed:
                routed.add(address)
            elif link := self._follower.uplink(address):
                if link not in self._segments:
                    self._segments[link] = Segment(link)
                self._candidates[address] = _Candidate(self._segments[link], nodes.index(self._settings.node))
        self._close_unused_segments()
        self._set_routes(routed)
        owned = self._remove_unplanned_addresses()
        self._watchers = {address: self._watchers.get(address) or Watcher(address) for address in self._candidates}
        for address, watcher in self._watchers.items():
            watcher.is_owner = address in owned  # The kernel keeps an address while the agent restarts.

    def _close_unused_segments(self) -> None:
        in_use = {candidate.segment.link for candidate in self._candidates.values()}
        for link in self._segments.keys() - in_use:
            self._segments.pop(link).close()

    def _set_routes(self, wanted: set[str]) -> None:
        for address in wanted ^ self._routes:
            with self._tolerating_refusal(address):
                virtual_ips.set_host_route(address, present=address in wanted)
                if address in wanted:
                    self._routes.add(address)
                    log.info("added the route to %s", address)
                else:
                    self._routes.remove(address)
                    log.info("withdrew the route to %s", address)

    def _remove_unplanned_addresses(self) -> set[str]:
        """Return the virtual IPs that stay on the host's interfaces."""
        staying = set()
        for found in list(self._follower.host.addresses.values()):
            if not found.is_ours:
                continue
            candidate = self._candidates.get(found.address)
            if candidate and candidate.segment.link.number == found.link:
                staying.add(found.address)
            else:
                self._set_address(found.link, found.address, present=False)
        return staying

    def _tick(self) -> None:
        for link, segment in self._segments.items():
            for address, mac in set(segment.answers()):
                if address in self._watchers and self._candidates[address].segment is segment:
                    self._watchers[address].heard(link.mac, mac)
        for address, watcher in self._watchers.items():
            segment, rank = self._candidates[address]
            match watcher.tick(rank, link_up=segment.link.has_carrier):
                case Step.PROBE:
                    segment.probe(address)
                case Step.TAKE:
                    self._set_address(segment.link.number, address, present=True)
                    self._announce(segment, address)
                case Step.ANNOUNCE:
                    self._announce(segment, address)
                case Step.RELEASE:
                    self._set_address(segment.link.number, address, present=False)

    def _announce(self, segment: Segment, address: str) -> None:
        if address not in self._refused_by_kernel:
            segment.announce(address)

    def _set_address(self, interface_index: int, address: str, *, present: bool) -> None:
        with self._tolerating_refusal(address):
            virtual_ips.set_address(interface_index, address, present=present)
            log.info("this node %s for %s", "now answers" if present else "no longer answers", address)

    @contextlib.contextmanager
    def _tolerating_refusal(self, address: str) -> Iterator[None]:
        """An address that the kernel refuses, as where IPv6 is off, must not hold up the others."""
        try:
            yield
        except OSError as error:
            if address not in self._refused_by_kernel:
                log.warning("cannot serve the virtual IP %s here: %s", address, error)
            self._refused_by_kernel.add(address)
            self._changed.set()
        else:
            self._refused_by_kernel.discard(address)
