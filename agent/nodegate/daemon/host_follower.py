"""Keeps the plan and the host's interfaces in step: its addresses, its listeners and its pod bridges."""

import asyncio
import logging
from collections.abc import Callable

from nodegate.model import nets
from nodegate.model.objects import Port
from nodegate.services.maps import NEVER_ANSWERED
from nodegate.support.waiting import RETRY_SECONDS, Debounce
from nodegate_dataplane.netlink import links
from nodegate_dataplane.netlink.links import Link
from nodegate_dataplane.netlink.listeners import listeners

from .commit_loop import CommitLoop

log = logging.getLogger(__name__)

_LOOPBACK = nets.parse_list(("127.0.0.0/8", "::1/128"))
_IPVS_LINK = "kube-ipvs0"  # It holds every ClusterIP and externalIP.
NO_BRIDGE_NETFILTER = (
    "pods share a bridge, but br_netfilter is not loaded, so no rule sees their traffic: modprobe br_netfilter"
)


class HostFollower:
    def __init__(self, commits: CommitLoop) -> None:
        self.host = links.Host()
        self.on_change: list[Callable[[], None]] = []
        self._commits, self._plan = commits, commits.plan
        self._bridges: list[Link] = []
        self._look_again = Debounce(self._reread_listeners, 5)
        self._unfiltered = ""  # Why netfilter could not be turned on for a bridge.
        self._filter_again = Debounce(self.filter_bridges, RETRY_SECONDS)
        self._is_update_unfinished = False
        self._update_again = Debounce(self.update, RETRY_SECONDS)
        asyncio.get_running_loop().add_reader(self.host.socket, self.update)
        commits.before_planning.append(self._before_planning)
        commits.after_commit.append(lambda _: self._after_commit())
        self._follow_addresses()

    @property
    def problem(self) -> str:
        if self._bridges and not links.has_bridge_netfilter():
            return NO_BRIDGE_NETFILTER
        return self._unfiltered

    def update(self) -> None:
        try:
            if self._is_update_unfinished:
                # The notifications of the failed update are used up.
                self.host.update()
                self.host.links = {link.number: link for link in links.links()}
                self.host.addresses = {(found.link, found.address): found for found in links.addresses()}
            elif not self.host.update():
                return
            self._follow_addresses()
            self.filter_bridges()
            for step in self.on_change:
                step()
        except Exception:
            self._is_update_unfinished = True
            self._update_again()
            raise
        self._is_update_unfinished = False

    def uplink(self, address: str = "") -> Link | None:
        """The interface on whose network an address lies, else the one with the node's own address."""
        node = self._plan.cluster.nodes.get(self._plan.settings.node)
        own = [each for each in self.host.addresses.values() if not each.is_ours]
        near = (each for each in own if address and nets.Range.parse(f"{each.address}/{each.prefix}").holds(address))
        named = (each for each in own if node and each.address in node.internal)
        found = next(near, None) or next(named, None)
        return self.host.links.get(found.link) if found else None

    def filter_bridges(self) -> None:
        if not (self._plan.policy and self._commits.enforcing.is_set()):
            return
        directory = self._plan.directory
        ranges = directory.own_ranges()
        gateways = {each.link for each in self.host.addresses.values() if nets.within(each.address, ranges)}
        named = {each.bridge for each in directory.attachments.values()}
        bridges = (each for each in self.host.links.values() if each.kind == "bridge")
        self._bridges = [each for each in bridges if each.number in gateways or each.name in named]
        problem = ""
        for bridge in (each for each in self._bridges if not each.is_filtered and links.has_bridge_netfilter()):
            try:
                links.filter_bridge(bridge.number)
            except OSError as error:
                problem = f"cannot turn netfilter on for the bridge {bridge.name}: {error}"
                self._filter_again()
        if problem and problem != self._unfiltered:
            log.error("%s", problem)
        self._unfiltered = problem

    def _follow_addresses(self) -> None:
        every_address = frozenset(found.address for found in self.host.addresses.values())
        if self._plan.policy and self._plan.policy.forwarders.set_host_addresses(every_address):
            self._commits.schedule("the node's addresses")
        if balancer := self._plan.balancer:
            ipvs, before = self.host.named(_IPVS_LINK), balancer.answering
            own = (
                each
                for each in self.host.addresses.values()
                if not each.is_ours and each.link != (ipvs and ipvs.number)
            )
            balancer.set_addresses({each.address for each in own if not nets.within(each.address, NEVER_ANSWERED)})
            if balancer.answering != before:
                self._commits.schedule("the node's addresses")

    def _before_planning(self) -> None:
        if self._plan.balancer and self._plan.balancer.has_new_claims:
            self._plan.balancer.set_listeners(_listening())

    def _after_commit(self) -> None:
        if self._plan.balancer and self._plan.balancer.port_claims.refused:
            self._look_again()

    def _reread_listeners(self) -> None:
        """The kernel does not announce that a daemon has stopped."""
        assert self._plan.balancer
        self._plan.balancer.set_listeners(_listening())
        self._commits.schedule("the host's listeners")


def _listening() -> set[Port]:
    return {
        Port(*port) for port, bound in listeners().items() if not all(nets.within(each, _LOOPBACK) for each in bound)
    }
