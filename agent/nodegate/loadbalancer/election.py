"""Elects the agent that writes the Services' status. Expiry is judged on our own clock alone."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from nodegate.model import kinds
from nodegate.model.objects import Lease, Object
from nodegate.sources.api.client import Api, ApiError
from nodegate.sources.api.reflector import Reflector
from nodegate.support import failures
from nodegate.support.waiting import until_one_ends, wait_and_clear

from .node_lease import lease_spec

log = logging.getLogger(__name__)

LEADER = "nodegate-leader"
_LEADER_SECONDS, _LEADER_RENEWAL, _LEADER_GIVES_UP = 15, 4, 10


class Election:
    def __init__(self, api: Api, namespace: str, node: str) -> None:
        self.leader = ""
        self._api, self._namespace, self._node = api, namespace, node
        self._reflector = Reflector(api, kinds.LEASE, self._seen, namespace, fieldSelector=f"metadata.name={LEADER}")
        self._lease: Object | None = None
        self._expires = 0.0
        self._changed = asyncio.Event()

    def _seen(self, _kind: kinds.Kind, _key: str, lease: Object | None) -> None:
        if lease == self._lease:
            return  # Listing a Lease again does not renew it.
        self._lease = lease
        self.leader, seconds = (lease.holder, lease.seconds) if isinstance(lease, Lease) else ("", 0)
        self._expires = time.monotonic() + seconds
        self._changed.set()

    async def run(self, lead: Callable[[], Coroutine[Any, Any, None]]) -> None:
        await until_one_ends(self._reflector.run(), self._campaign(lead))

    async def _campaign(self, lead: Callable[[], Coroutine[Any, Any, None]]) -> None:
        await self._reflector.synced.wait()
        while True:
            await self._until_vacant()
            if await self._claim():
                log.info("this agent now leads, and writes the Services' status")
                await until_one_ends(lead(), self._keep())
                log.info("this agent no longer leads")
            await asyncio.sleep(1)

    async def _until_vacant(self) -> None:
        while self.leader not in ("", self._node) and (left := self._expires - time.monotonic()) > 0:
            failures.API_WRITES.resolved("election")  # Another agent leads, so there is nothing to write.
            await wait_and_clear(self._changed, left)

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
        version = next(iter(self._reflector.cache.versions.values()), None)
        metadata = {"name": LEADER} | ({"resourceVersion": str(version)} if version else {})
        method, name = ("PUT", LEADER) if version else ("POST", "")
        body = {"metadata": metadata, "spec": lease_spec(self._node, _LEADER_SECONDS)}
        try:
            self._reflector.offer(await self._api.call(method, kinds.LEASE.path(self._namespace, name), body))
        except ApiError as error:
            if error.status == 409:
                # Another agent has won, or our copy of the Lease is stale.
                with contextlib.suppress(ApiError):
                    await self._reflector.refresh(self._namespace, LEADER)
            else:
                failures.API_WRITES.failed("election", f"cannot write the Lease {LEADER}", error)
            return False
        failures.API_WRITES.resolved("election")
        return True
