"""Keeps the plan and the host in step: the host's addresses, its listening sockets and its pod bridges."""

import asyncio
import logging
from collections.abc import Callable

from nodegate.model import nets
from nodegate.model.objects import Port
from nodegate.plan.changes import Changes
from nodegate.plan.node import NodePlan
from nodegate.services.maps import NEVER_ANSWERED
from nodegate.support.interfaces import Commits
from nodegate.support.waiting import RETRY_SECONDS, Debounce
from nodegate_dataplane import sysctls
from nodegate_dataplane.netlink import links
from nodegate_dataplane.netlink.links import Link
from nodegate_dataplane.netlink.listeners import listeners
from nodegate_dataplane.nft.writer import Writer

from .pod_bridge import PodBridgeFollower, pod_bridges

log = logging.getLogger(__name__)

_LOOPBACK = nets.parse_list(("127.0.0.0/8", "::1/128"))
_IPVS_LINK = "kube-ipvs0"  # It holds every ClusterIP and externalIP.
_LISTENER_POLL_SECONDS = 5
NO_BRIDGE_NETFILTER = (
    "pods share a bridge, but br_netfilter is not loaded, so no rule sees their traffic: modprobe br_netfilter"
)


class HostFollower:
    def __init__(self, plan: NodePlan, commits: Commits, writer: Writer) -> None:
        self.host = links.Host()
        self.pod_bridge = PodBridgeFollower(plan, self.host, writer)
        self._plan, self._commits = plan, commits
        self._host_changed: Callable[[], None] = lambda: None
        self._pod_bridges: list[Link] = []
        self._bridge_problem = ""
        self._last_update_failed = False
        self._update_soon = Debounce(self.update, RETRY_SECONDS)
        self._filter_bridges_soon = Debounce(self.filter_bridges, RETRY_SECONDS)
        self._poll_listeners_soon = Debounce(self._poll_listeners, _LISTENER_POLL_SECONDS)
        asyncio.get_running_loop().add_reader(self.host.socket, self.update)
        self._follow_addresses()

    @property
    def problem(self) -> str:
        if self._pod_bridges and not sysctls.has_bridge_netfilter():
            return NO_BRIDGE_NETFILTER
        return self._bridge_problem

    def start(self, host_changed: Callable[[], None]) -> None:
        """From now on, call this function after each change of an interface or an address."""
        self._host_changed = host_changed

    def update(self) -> None:
        """Take in the kernel's notifications."""
        try:
            has_changed = self.host.update()
            if self._last_update_failed:  # Its notifications are used up.
                self.host.read_all()
            elif not has_changed:
                return
            self._follow_addresses()
            self.filter_bridges()
            if self.pod_bridge.host_changed():
                self._commits.schedule("the pod bridge")
            self._host_changed()
        except Exception:
            self._last_update_failed = True
            self._update_soon()
            raise
        self._last_update_failed = False

    def uplink(self) -> Link | None:
        """The interface with the node's own address."""
        node = self._plan.cluster.nodes.get(self._plan.settings.node)
        for own in self.host.addresses.values():
            if node and own.address in node.internal and not own.is_ours:
                return self.host.links.get(own.link)
        return None

    def filter_bridges(self) -> None:
        """Send the frames of each pod bridge through the IP hooks.

        This is done even while br_netfilter is not loaded, since the kernel does not announce that it has been.
        """
        if not (self._plan.policy and self._plan.has_been_committed):
            return
        self._pod_bridges = pod_bridges(self.host, self._plan.directory)
        problem = ""
        for bridge in self._pod_bridges:
            if bridge.has_netfilter_off:
                try:
                    links.filter_bridge(bridge.number)
                except OSError as error:
                    problem = f"cannot turn netfilter on for the bridge {bridge.name}: {error}"
                    self._filter_bridges_soon()
        if problem and problem != self._bridge_problem:
            log.error("%s", problem)
        self._bridge_problem = problem

    def read_listeners_if_needed(self) -> None:
        """A Service must not take a port on which a program of the host listens."""
        if self._plan.balancer and self._plan.balancer.has_new_claims:
            self._plan.balancer.set_listeners(_listening_ports())

    def after_commit(self, changes: Changes) -> None:
        self.pod_bridge.after_commit(changes)
        if self._plan.balancer and self._plan.balancer.port_claims.conflicts:
            self._poll_listeners_soon()

    def _poll_listeners(self) -> None:
        """The kernel does not announce that a program has stopped listening."""
        assert self._plan.balancer
        self._plan.balancer.set_listeners(_listening_ports())
        self._commits.schedule("the host's listeners")

    def _follow_addresses(self) -> None:
        every_address = frozenset(own.address for own in self.host.addresses.values())
        if self._plan.policy and self._plan.policy.forwarders.set_host_addresses(every_address):
            self._commits.schedule("the node's addresses")
        balancer = self._plan.balancer
        if not balancer:
            return
        ipvs_link, addresses = self.host.named(_IPVS_LINK), set()
        for own in self.host.addresses.values():
            is_a_services = own.is_ours or (ipvs_link is not None and own.link == ipvs_link.number)
            if not is_a_services and not nets.within(own.address, NEVER_ANSWERED):
                addresses.add(own.address)
        before = balancer.host_addresses
        balancer.set_addresses(addresses)
        if balancer.host_addresses != before:
            self._commits.schedule("the node's addresses")


def _listening_ports() -> set[Port]:
    """Those that can be reached from outside."""
    return {
        Port(*port)
        for port, addresses in listeners().items()
        if not all(nets.within(address, _LOOPBACK) for address in addresses)
    }
