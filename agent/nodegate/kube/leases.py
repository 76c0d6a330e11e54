"""The agents' Leases: one for each node, and one for the leader. Expiry is judged on our own clock alone."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from nodegate.model import kinds, names
from nodegate.model.kernel_names import digest
from nodegate.model.objects import Lease, Node, Object
from nodegate.waiting import Backoff, woken

from .api import MERGE, Api, ApiError
from .events import timestamp
from .reflector import Reflector

log = logging.getLogger(__name__)

NODE_LABEL = "nodegate.dev/lease"
LEADER = "nodegate-leader"
_NODE_SECONDS, _NODE_RENEWAL = 120, 10
_LEADER_SECONDS, _LEADER_RENEWAL, _LEADER_GIVES_UP = 15, 4, 10


def node_lease_name(node: str) -> str:
    return f"nodegate-node-{node if len(node) < 230 else digest(node)}"


def _spec(holder: str, seconds: int) -> dict[str, Any]:
    return {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": timestamp("microseconds")}


class NodeLease:
    """Says that this node's agent is alive, and carries its report."""

    def __init__(self, api: Api, namespace: str, node: str) -> None:
        self._api, self._namespace, self._node = api, namespace, node
        self._changed, self._is_outdated = asyncio.Event(), True

    def report_changed(self) -> None:
        self._is_outdated = True
        self._changed.set()

    async def run(self, report: Callable[[], str], owner: Callable[[], Node | None]) -> None:
        backoff, written, name, problem = Backoff(0.5), None, node_lease_name(self._node), ""
        while True:
            text = report() if self._is_outdated or written is None else written
            self._is_outdated = False
            metadata: dict[str, Any] = {"name": name, "labels": {NODE_LABEL: "node"}}
            if text != written:
                metadata["annotations"] = {names.REPORT: text}
            if node := owner():
                metadata["ownerReferences"] = [{"apiVersion": "v1", "kind": "Node", "name": node.key, "uid": node.uid}]
            try:
                await self._write(name, {"metadata": metadata, "spec": _spec(self._node, _NODE_SECONDS)})
            except ApiError as error:
                if problem != (problem := str(error)):
                    log.warning("cannot renew the Lease %s: %s", name, error)
                written = None
                await backoff.wait(error.retry_after)
                continue
            written, problem = text, ""
            backoff.reset()
            await asyncio.sleep(0.2)  # A burst of Services makes few reports.
            await woken(self._changed, _NODE_RENEWAL)

    async def _write(self, name: str, body: dict[str, Any]) -> None:
        try:
            await self._api.call("PATCH", kinds.LEASE.path(self._namespace, name), body, MERGE)
        except ApiError as error:
            if error.status != 404 or "annotations" not in body["metadata"]:
                raise
            await self._api.call("POST", kinds.LEASE.path(self._namespace), body)


class Election:
    def __init__(self, api: Api, namespace: str, node: str) -> None:
        self.leader = ""
        self._api, self._namespace, self._node = api, namespace, node
        self._reflector = Reflector(api, kinds.LEASE, self._seen, namespace, fieldSelector=f"metadata.name={LEADER}")
        self._expires = 0.0
        self._changed = asyncio.Event()

    def _seen(self, _kind: kinds.Kind, _key: str, lease: Object | None) -> None:
        self.leader, seconds = (lease.holder, lease.seconds) if isinstance(lease, Lease) else ("", 0)
        self._expires = time.monotonic() + seconds
        self._changed.set()

    async def run(self, lead: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._reflector.run())
            await self._reflector.synced.wait()
            while True:
                await self._until_vacant()
                if await self._claim():
                    log.info("this agent now leads, and writes the Services' status")
                    work = tasks.create_task(lead())
                    await self._keep()
                    work.cancel()
                    log.info("this agent no longer leads")
                await asyncio.sleep(1)

    async def _until_vacant(self) -> None:
        while self.leader not in ("", self._node) and (left := self._expires - time.monotonic()) > 0:
            await woken(self._changed, left)

    async def _keep(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LEADER_GIVES_UP) as deadline:
                await asyncio.sleep(_LEADER_RENEWAL)
                while self.leader in ("", self._node):
                    began = asyncio.get_running_loop().time()
                    if renewed := await self._claim():
                        deadline.reschedule(began + _LEADER_GIVES_UP)
                    await asyncio.sleep(_LEADER_RENEWAL if renewed else 1)

    async def _claim(self) -> bool:
        version = next(iter(self._reflector.versions.values()), None)
        metadata = {"name": LEADER} | ({"resourceVersion": str(version)} if version else {})
        method, name = ("PUT", LEADER) if version else ("POST", "")
        body = {"metadata": metadata, "spec": _spec(self._node, _LEADER_SECONDS)}
        try:
            self._reflector.offer(await self._api.call(method, kinds.LEASE.path(self._namespace, name), body))
        except ApiError:
            return False
        return True
