"""Keeps this node's host routes for routed virtual IPs, each behind a breaker that the leader can trip."""

import logging
import time
from collections.abc import Mapping

from nodegate.model import nets
from nodegate.support import failures
from nodegate_dataplane.netlink import breakers, routes
from nodegate_dataplane.netlink.breakers import Breaker
from nodegate_dataplane.netlink.links import Host

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_FAILED_ATTEMPTS = 60  # To make a breaker. Each changes the host's interfaces, which prompts the next.


class Routes:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.present: dict[str, Breaker | None] = {}  # The addresses that have a route.
        self.is_known_to_be_empty = False
        self._next_attempt = 0.0

    def keep(self, wanted: Mapping[str, Breaker], node_address: str | None, *, is_in_touch: bool) -> None:
        """`node_address` is where the leader would reach this node. With none, the routes have no breaker."""
        self.is_known_to_be_empty = False
        found = routes.host_routes()
        for address in found.keys() - wanted.keys():
            routes.delete_host_route(address)
            log.info("withdrew the route to %s", address)
        present: dict[str, Breaker | None] = {}
        for breaker in Breaker:
            addresses = [address for address in wanted if wanted[address] is breaker]
            # The leader has withdrawn those routes because it does not hear from us, and that has not changed.
            if not addresses or (self._is_tripped(breaker) and not is_in_touch):
                continue
            is_armed = node_address is not None and self._arm(breaker, node_address)
            for address in addresses:
                if self._add(address, breaker if is_armed else None, found.get(address)):
                    present[address] = breaker if is_armed else None
        self.present = present
        if not wanted:
            for breaker in Breaker:
                if self._host.named(breaker.bridge):
                    breakers.remove(breaker)
            self.is_known_to_be_empty = True

    def _is_tripped(self, breaker: Breaker) -> bool:
        bridge = self._host.named(breaker.bridge)
        return bridge is not None and not bridge.has_carrier

    def _arm(self, breaker: Breaker, node_address: str) -> bool:
        if self._host.named(breaker.bridge) and not self._is_tripped(breaker):
            return True
        if time.monotonic() < self._next_attempt:
            return False
        try:
            breakers.create(breaker, over_ipv6=nets.version(node_address) == 6)
        except OSError as error:
            breakers.remove(breaker)
            self._next_attempt = time.monotonic() + _SECONDS_BETWEEN_FAILED_ATTEMPTS
            summary = "no other node can withdraw this one's routes if its agent dies"
            failures.INTERNAL.failed("virtual_ips", summary, error, breaker.bridge)
            return False
        failures.INTERNAL.resolved("virtual_ips", breaker.bridge)
        return True

    def _add(self, address: str, breaker: Breaker | None, next_hop_found: int | None) -> bool:
        """An address that the kernel refuses, as where IPv6 is off, must not hold up the others."""
        version = nets.version(address)
        if next_hop_found == (breaker.next_hop(version) if breaker else 0):
            return True
        try:
            routes.add_host_route(address, breakers.add_next_hop(breaker, version) if breaker else 0)
        except OSError as error:
            failures.INTERNAL.failed("virtual_ips", f"cannot add the route to {address}", error, address)
            return False
        failures.INTERNAL.resolved("virtual_ips", address)
        if next_hop_found is None:
            log.info("added the route to %s", address)
        return True
