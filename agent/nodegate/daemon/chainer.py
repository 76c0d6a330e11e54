"""Installs the plugin, and keeps it in the network configuration that the runtime uses."""

import asyncio
import logging
from pathlib import Path
from subprocess import CalledProcessError

from nodegate.cni import bundle, chaining
from nodegate.support.waiting import wait_and_clear
from nodegate_dataplane.folders import FolderWatch

from .options import Options

log = logging.getLogger(__name__)

_NO_CONFIGURATION_PAUSE_SECONDS = 0.1
_RETRY_SECONDS = 2


class Chainer:
    def __init__(self, options: Options, *, enforces_policy: bool) -> None:
        self._conf_dir, self._bin_dir, self._run_dir = options.cni_conf_dir, options.cni_bin_dir, options.run_dir
        self._folders = options.folders
        self._enforces_policy = enforces_policy
        self._watch: FolderWatch | None = None  # Kept, so that a restart of `run` opens no second one.
        self.ready = asyncio.Event()  # Set while there is no problem.
        self.has_tried = asyncio.Event()  # Set once the first try is over, or if there is nothing to try.
        self._has_tried_spare_removal = asyncio.Event()
        self.problem = "the plugin is not chained yet"
        if not (self._conf_dir and enforces_policy):
            self._set_problem("")

    async def install_spare_removal(self) -> None:
        """A task of its own, so that a lib directory that cannot be written does not keep the plugin away."""
        try:
            if self._folders.lib:
                await asyncio.to_thread(bundle.install_spare_removal, self._folders)
        finally:
            self._has_tried_spare_removal.set()

    async def run(self) -> None:
        if not (self._conf_dir and self._bin_dir):
            return
        if not self._enforces_policy:
            chaining.unchain(self._conf_dir)
            return
        # Once the plugin is chained, the documented way to unchain it must be there.
        await self._has_tried_spare_removal.wait()
        self._watch = watch = self._watch or FolderWatch()
        is_installed = False
        while True:
            watch.take()
            try:
                for folder in (self._conf_dir, self._bin_dir):
                    folder.mkdir(parents=True, exist_ok=True)
                    watch.add(folder)
                if not (is_installed and (self._bin_dir / chaining.PLUGIN).exists()):
                    await asyncio.to_thread(bundle.install, self._folders)
                    is_installed = True
                self._chain(self._conf_dir, self._bin_dir)
            except (OSError, CalledProcessError, chaining.NotChained) as error:
                if str(error) != self.problem:
                    log.warning("the plugin is not chained: %s", error)
                self._set_problem(str(error))
                # Our own failed write wakes the watch, so without a pause this would spin.
                is_waiting_for_a_file = isinstance(error, chaining.NotChained)
                await asyncio.sleep(_NO_CONFIGURATION_PAUSE_SECONDS if is_waiting_for_a_file else _RETRY_SECONDS)
            await wait_and_clear(watch.arrived, _RETRY_SECONDS if self.problem else None)

    def _chain(self, folder: Path, bin_dir: Path) -> None:
        has_changed = chaining.chain(folder, bin_dir, str(self._run_dir))
        active_file = chaining.check(folder)
        if has_changed:
            log.info("the plugin is chained in %s", active_file)
        self._set_problem("")

    def _set_problem(self, problem: str) -> None:
        self.has_tried.set()
        self.problem = problem
        if problem:
            self.ready.clear()
        else:
            self.ready.set()
