"""Keeps the fast path on the uplink and on each pod, and ends its flows whenever a verdict may have changed."""

import asyncio
import logging

from nodegate.waiting import woken
from nodegate_bpf import loader
from nodegate_dataplane import tc
from nodegate_dataplane.errors import KernelError
from nodegate_dataplane.links import Link

from .applier import Applier
from .host import HostFollower
from .sweeper import Sweeper

log = logging.getLogger(__name__)


class FastPath:
    def __init__(self, applier: Applier, follower: HostFollower, sweeper: Sweeper) -> None:
        self.programs: loader.Programs | None = None
        self.problem = ""
        self._applier, self._plan, self._follower, self._sweeper = applier, applier.plan, follower, sweeper

    async def run(self) -> None:
        await self._applier.enforcing.wait()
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
        changed, seen = asyncio.Event(), dict[int, str]()
        self._applier.after_commit += [
            lambda commit: programs.forget_flows() if commit else None,
            lambda _: changed.set(),
        ]
        self._sweeper.after_sweep.append(programs.forget_flows)
        self._follower.on_change.append(changed.set)
        while True:
            if (wanted := self._wanted()) != seen:
                tc.detach_all(keep=frozenset(wanted))
                programs.set_links(wanted)
                for number in wanted.keys() - seen.keys():
                    self._attach(number, programs)
                seen = wanted
            await woken(changed)
            await asyncio.sleep(0.05)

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
            named[each.port].number: each.mac
            for each in plan.directory.attachments.values()
            if each.port in named and each.mac and not each.pod.shaped
        }
        return wanted | {
            each.number: "" for each in self._uplinks() if each and len(each.mac) == 17 and each.name != "lo"
        }

    def _uplinks(self) -> list[Link | None]:
        if uplink := self._follower.uplink():
            return [uplink]
        # With no Node object: whatever has an address and is no part of the pod network.
        host = self._follower.host
        ports = {name for each in self._plan.directory.attachments.values() for name in (each.port, each.bridge)}
        addressed = (host.links.get(each.link) for each in host.addresses.values() if ":" not in each.address)
        return [each for each in addressed if each and each.name not in ports and each.kind not in ("bridge", "vxlan")]
