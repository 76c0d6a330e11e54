"""The uninstall's pod on each node. It cleans the node once no agent can come back, and then stays, to be counted."""

import asyncio
import fcntl
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

from nodegate.model import kinds
from nodegate.sources.api.client import STRATEGIC, Api, ApiError

from . import lists
from .objects import AGENTS, REPORTS, Pod

_POLL_SECONDS = 0.5
# Afterwards a cleaner only watches for a report's pod that replaces a failed one.
_IDLE_POLL_SECONDS = 5


class Cleaner:
    """`image` is the one that this cleaner runs from. `done_file` is made when the node is clean."""

    def __init__(self, api: Api, node: str, namespace: str, image: str, done_file: Path) -> None:
        self._api, self._node, self._namespace = api, node, namespace
        self._image, self._done_file = image, done_file

    async def run(self, uninstall: Callable[[], None]) -> None:
        """Return only if nodegate is installed again, which an interrupted uninstall allows."""
        while not await lists.daemonsets(self._api, AGENTS):
            has_report = await self._place_report()
            if not self._done_file.exists() and not await self._has_agent_pod():
                self._clean_once(uninstall)
            await asyncio.sleep(_IDLE_POLL_SECONDS if has_report and self._done_file.exists() else _POLL_SECONDS)

    async def _has_agent_pod(self) -> bool:
        """The agent's lock is not enough: it is free between two starts of a crashing agent's container."""
        return bool(await lists.pods(self._api, AGENTS, fields=f"spec.nodeName={self._node}"))

    def _clean_once(self, uninstall: Callable[[], None]) -> None:
        """The pod has a cleaner for each image that may work, and they take turns."""
        with open(self._done_file.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self._done_file.exists():
                uninstall()
                self._done_file.touch()

    async def _place_report(self) -> bool:
        """Return whether the report has a pod."""
        reports = await lists.pods(self._api, REPORTS, self._namespace)
        for report in reports:
            if not report.spec.node_name:
                await self._run_here(report)
        return bool(reports)

    async def _run_here(self, report: Pod) -> None:
        """This node and this image are known to work. Of the cleaners that try, the first wins."""
        name = report.metadata.name
        path = kinds.POD.path(self._namespace, name)
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": self._node}}
        try:
            await self._api.call("POST", f"{path}/binding", binding)
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return
            raise
        container = report.spec.containers[0]
        if container.image != self._image:
            change = {"spec": {"containers": [{"name": container.name, "image": self._image}]}}
            await self._api.call("PATCH", path, change, STRATEGIC)
