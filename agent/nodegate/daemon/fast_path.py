"""Keeps the fast path on the uplink and on each pod, and ends its flows whenever a verdict may have changed."""

import asyncio
import logging

from nodegate.model.directory import Owner
from nodegate.support.waiting import Debounce
from nodegate_bpf import loader
from nodegate_dataplane.errors import KernelError
from nodegate_dataplane.netlink import tc
from nodegate_dataplane.netlink.links import Link
from nodegate_dataplane.nft.writer import Commit

from .commit_loop import CommitLoop
from .host_follower import HostFollower
from .sweeper import Sweeper

log = logging.getLogger(__name__)


class FastPath:
    def __init__(self, commits: CommitLoop, follower: HostFollower, sweeper: Sweeper) -> None:
        self.programs: loader.Programs | None = None
        self.problem = ""
        self._attached: dict[int, str] = {}
        self._pods_changed = False
        self._commits, self._plan, self._follower, self._sweeper = commits, commits.plan, follower, sweeper

    async def run(self) -> None:
        await self._commits.enforcing.wait()
        if self._plan.settings.fast_path:
            try:
                self.programs = await asyncio.to_thread(loader.load)
            except (KernelError, OSError) as error:
                self.problem = str(error)
                log.warning("the fast path is off, and nftables carries everything: %s", error)
        if not (programs := self.programs):
            tc.detach_all()
            return
        log.info("the fast path is loaded")
        self._plan.address_observers.append(self._address_changed)
        self._commits.after_commit.append(self._committed)
        self._sweeper.after_sweep.append(programs.forget_flows)
        self._follower.on_change.append(Debounce(self._follow_links, 0.05))
        self._follow_links()

    def _address_changed(self, address: str, old: Owner | None) -> None:
        self._pods_changed |= address in self._plan.directory.local or bool(old and old.attachment)

    def _committed(self, commit: Commit | None) -> None:
        assert self.programs
        if commit:
            self.programs.forget_flows()
        # Adding a qdisc makes an interface drop packets for a moment, so that must be over before ADD returns.
        if self._pods_changed:
            self._follow_links()

    def _follow_links(self) -> None:
        assert self.programs
        self._pods_changed = False
        if (wanted := self._wanted()) != self._attached:
            tc.detach_all(keep=frozenset(wanted))
            self.programs.set_links(wanted)
            for number in wanted.keys() - self._attached.keys():
                self._attach(number, self.programs)
            self._attached = wanted

    def _attach(self, number: int, programs: loader.Programs) -> None:
        try:
            tc.attach(number, {tc.INGRESS: programs.ingress, tc.EGRESS: programs.egress})
        except OSError as error:
            log.warning("interface %d stays on the normal path: %s", number, error)

    def _wanted(self) -> dict[int, str]:
        """Each interface, with its pod's MAC; an uplink has none."""
        host, plan = self._follower.host, self._plan
        named = {each.name: each for each in host.links.values()}
        wanted = {
            named[each.host_interface].number: each.mac
            for each in plan.directory.attachments.values()
            if each.host_interface in named and each.mac and not each.pod.shaped
        }
        return wanted | {
            each.number: "" for each in self._uplinks() if each and len(each.mac) == 17 and each.name != "lo"
        }

    def _uplinks(self) -> list[Link | None]:
        if uplink := self._follower.uplink():
            return [uplink]
        # With no Node object: whatever has an address and is no part of the pod network.
        host = self._follower.host
        ports = {
            name for each in self._plan.directory.attachments.values() for name in (each.host_interface, each.bridge)
        }
        addressed = (host.links.get(each.link) for each in host.addresses.values() if ":" not in each.address)
        return [each for each in addressed if each and each.name not in ports and each.kind not in ("bridge", "vxlan")]
