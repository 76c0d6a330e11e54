"""Lets pods onto the node once the plugin is chained, by removing the taint that the node was registered with."""

import asyncio

import msgspec

from nodegate.model import kinds, names
from nodegate.plan.node import NodePlan
from nodegate.sources.api.client import MERGE, Api, ApiError
from nodegate.support import failures
from nodegate.support.waiting import wait_and_clear

from .chainer import Chainer


class StartupTaint:
    def __init__(self, plan: NodePlan, chainer: Chainer, api: Api) -> None:
        self._plan, self._chainer, self._api = plan, chainer, api
        self._node_changed = asyncio.Event()

    def node_changed(self) -> None:
        self._node_changed.set()

    async def run(self) -> None:
        while True:
            await self._chainer.ready.wait()
            has_failed = False
            node = self._plan.cluster.nodes.get(self._plan.settings.node)
            if node and any(taint.key == names.NOT_READY_TAINT for taint in node.taints):
                await asyncio.sleep(1)  # The runtime needs a moment to load the new chain.
                try:
                    await self._remove_from(node.key)
                except ApiError as error:
                    has_failed = True
                    if error.status != 409:  # Which means that the Node changed between our read and our write.
                        failures.API_WRITES.failed("taint", f"cannot remove the taint {names.NOT_READY_TAINT}", error)
            if not has_failed:
                failures.API_WRITES.resolved("taint")
            await wait_and_clear(self._node_changed, 2 if has_failed else None)

    async def _remove_from(self, name: str) -> None:
        path = kinds.NODE.path(name=name)
        node = msgspec.json.decode(await self._api.call("GET", path))
        others = [taint for taint in node["spec"].get("taints", ()) if taint["key"] != names.NOT_READY_TAINT]
        patch = {
            "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
            "spec": {"taints": others or None},
        }
        await self._api.call("PATCH", path, patch, MERGE)
