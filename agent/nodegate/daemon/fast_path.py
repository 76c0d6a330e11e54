"""Keeps the fast path on the uplink and on each pod, and ends its flows whenever a verdict may have changed."""

import asyncio
import logging

from nodegate.plan.changes import Changes
from nodegate.plan.node import NodePlan
from nodegate.support.waiting import Debounce
from nodegate_bpf import loader
from nodegate_dataplane.errors import KernelError
from nodegate_dataplane.netlink import tc
from nodegate_dataplane.netlink.links import Link

from .host_follower import HostFollower

log = logging.getLogger(__name__)

_ETHERNET_MAC_LENGTH = len("00:00:00:00:00:00")


class FastPath:
    def __init__(self, plan: NodePlan, follower: HostFollower) -> None:
        self.programs: loader.Programs | None = None
        self.state = "loading" if plan.settings.fast_path else "off"  # Later "on", or why it could not be loaded.
        self._plan, self._follower = plan, follower
        self._attached: dict[int, str] = {}  # As `_wanted_links` returns them.
        self._follow_links_soon = Debounce(self._follow_links, 0.05)

    async def run(self) -> None:
        if self._plan.settings.fast_path:
            try:
                self.programs = await asyncio.to_thread(loader.load)
            except (KernelError, OSError) as error:
                self._turn_off(error)
        if not self.programs:
            tc.detach_all()
            return
        self.state = "on"
        log.info("the fast path is loaded")
        self._follow_links()

    def _turn_off(self, error: Exception) -> None:
        self.forget_flows()
        self.programs, self.state = None, str(error)
        log.warning("the fast path is off, and nftables carries everything: %s", error)

    def forget_flows(self) -> None:
        """Send each flow's next packet through nftables again."""
        if self.programs:
            self.programs.forget_flows()

    def interfaces_changed(self) -> None:
        if self.programs:
            self._follow_links_soon()

    def after_commit(self, changes: Changes) -> None:
        if changes.rules_written:
            self.forget_flows()
        # Adding a qdisc makes an interface drop packets for a moment, so that must be over before ADD returns.
        if changes.local_pods_changed:
            self._follow_links()

    def _follow_links(self) -> None:
        if not self.programs:
            return
        wanted = self._wanted_links()
        if wanted == self._attached:
            return
        tc.detach_all(keep=frozenset(wanted))
        self.programs.set_links(wanted)
        for number in wanted.keys() - self._attached.keys():
            try:
                tc.attach(number, {tc.INGRESS: self.programs.ingress, tc.EGRESS: self.programs.egress})
            except KernelError as error:
                tc.detach_all()
                self._turn_off(error)
                return
            except OSError as error:
                log.warning("interface %d stays on the normal path: %s", number, error)
        self._attached = wanted

    def _wanted_links(self) -> dict[int, str]:
        """Each interface's index, with its pod's MAC. An uplink has none."""
        by_name = {link.name: link for link in self._follower.host.links.values()}
        wanted = {}
        for attachment in self._plan.directory.attachments.values():
            if attachment.host_interface in by_name and attachment.mac and not attachment.pod.shaped:
                wanted[by_name[attachment.host_interface].number] = attachment.mac
        for link in self._uplinks():
            if len(link.mac) == _ETHERNET_MAC_LENGTH and link.name != "lo":
                wanted[link.number] = ""
        return wanted

    def _uplinks(self) -> list[Link]:
        if uplink := self._follower.uplink():
            return [uplink]
        # With no Node object: whatever has an IPv4 address and is no part of the pod network.
        host, pod_network = self._follower.host, set[str]()
        for attachment in self._plan.directory.attachments.values():
            pod_network |= {attachment.host_interface, attachment.bridge}
        addressed = (host.links.get(found.link) for found in host.addresses.values() if ":" not in found.address)
        return [
            link for link in addressed if link and link.name not in pod_network and link.kind not in ("bridge", "vxlan")
        ]
