"""Installs the plugin, keeps it in the active chain, and then lets pods onto the node."""

import asyncio
import logging
from pathlib import Path
from subprocess import CalledProcessError

from nodegate.cni import bundle, chaining
from nodegate.loadbalancer import status_patch
from nodegate.model import kinds, names
from nodegate.sources.api.client import Api, ApiError
from nodegate.support import failures
from nodegate.support.waiting import wait_and_clear
from nodegate_dataplane.folders import FolderWatch

from .commit_loop import CommitLoop
from .options import Options

log = logging.getLogger(__name__)


class Chainer:
    def __init__(self, commits: CommitLoop, options: Options, api: Api | None) -> None:
        self._commits, self._plan, self._api = commits, commits.plan, api
        self._conf_dir, self._bin_dir, self._run_dir = options.cni_conf_dir, options.cni_bin_dir, options.run_dir
        self.problem = "the plugin is not chained yet" if self._conf_dir and self._plan.policy else ""
        self._may_untaint = asyncio.Event()
        self._watch: FolderWatch | None = None  # Kept, so that a restart of `run` opens no second one.
        commits.on_object.append(lambda kind, *_: self._may_untaint.set() if kind is kinds.NODE else None)

    async def run(self) -> None:
        if not (self._conf_dir and self._bin_dir):
            return
        if not self._plan.policy:
            chaining.unchain(self._conf_dir)
            return
        # An agent that has never worked here must not become a condition for starting pods.
        await self._commits.enforcing.wait()
        self._watch = watch = self._watch or FolderWatch()
        is_installed = False
        while True:
            watch.take()
            try:
                for folder in (self._conf_dir, self._bin_dir):
                    folder.mkdir(parents=True, exist_ok=True)
                    watch.add(folder)
                if not (is_installed and (self._bin_dir / chaining.PLUGIN).exists()):
                    await asyncio.to_thread(bundle.install, self._bin_dir, self._conf_dir, self._run_dir)
                    is_installed = True
                self._chain(self._conf_dir)
            except (OSError, CalledProcessError, chaining.NotChained) as error:
                if str(error) != self.problem:
                    log.warning("the plugin is not chained: %s", error)
                self.problem = str(error)
                await asyncio.sleep(
                    0.1 if isinstance(error, chaining.NotChained) else 2
                )  # A failed write wakes the watch.
            await wait_and_clear(watch.arrived, 2 if self.problem else None)

    def _chain(self, folder: Path) -> None:
        changed = chaining.chain(folder, str(self._run_dir))
        active = chaining.check(folder)
        if changed:
            log.info("the plugin is chained in %s", active)
        self.problem = ""
        self._may_untaint.set()

    async def remove_taint(self) -> None:
        await self._commits.enforcing.wait()
        while self._api:
            node, failed = self._plan.cluster.nodes.get(self._plan.settings.node), False
            if node and not self.problem and any(each.key == names.NOT_READY_TAINT for each in node.taints):
                await asyncio.sleep(1)  # The runtime needs a moment to load the new chain.
                try:
                    await status_patch.remove_startup_taint(self._api, node.key)
                except ApiError as error:
                    failed = True
                    if error.status != 409:  # Which means that the Node changed between our read and our write.
                        failures.API_WRITES.failed("taint", f"cannot remove the taint {names.NOT_READY_TAINT}", error)
            if not failed:
                failures.API_WRITES.resolved("taint")
            await wait_and_clear(self._may_untaint, 2 if failed else None)
