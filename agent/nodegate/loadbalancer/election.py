"""Watches and writes the Lease that elects the agent that writes the Services' status. `candidacy` decides when."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any

from nodegate.model import kinds
from nodegate.model.objects import Object
from nodegate.sources.api.client import Api, ApiError
from nodegate.sources.api.reflector import Reflector
from nodegate.support import failures
from nodegate.support.waiting import until_one_ends, wait_and_clear

from .candidacy import LEASE_SECONDS, RETRY_SECONDS, Candidacy, Term
from .node_lease import lease_spec

log = logging.getLogger(__name__)

LEADER = "nodegate-leader"  # The Lease's name.

type Lead = Callable[[], Coroutine[Any, Any, None]]


def _now() -> float:
    return asyncio.get_running_loop().time()


class Election:
    def __init__(self, api: Api, namespace: str, node: str) -> None:
        self.candidacy = Candidacy(node)
        self._api, self._namespace, self._node = api, namespace, node
        self._reflector = Reflector(api, kinds.LEASE, self._seen, namespace, fieldSelector=f"metadata.name={LEADER}")
        self._lease_changed = asyncio.Event()

    async def run(self, lead: Lead) -> None:
        """Run `lead` for each term that this agent wins, and cancel it when the term ends."""
        await until_one_ends(self._reflector.run(), self._campaign(lead))

    def _seen(self, _kind: kinds.Kind, _key: str, lease: Object | None) -> None:
        if self.candidacy.lease_seen(lease, _now()):
            self._lease_changed.set()

    async def _campaign(self, lead: Lead) -> None:
        await self._reflector.synced.wait()
        while True:
            await self._until_vacant()
            if await self._write_lease():
                log.info("this agent now leads, and writes the Services' status")
                await until_one_ends(lead(), self._renew_until_term_ends())
                log.info("this agent no longer leads")
            await asyncio.sleep(RETRY_SECONDS)

    async def _until_vacant(self) -> None:
        while seconds := self.candidacy.seconds_until_vacant(_now()):
            failures.API_WRITES.resolved("election")  # Another agent leads, so there is nothing to write.
            await wait_and_clear(self._lease_changed, seconds)

    async def _renew_until_term_ends(self) -> None:
        term = Term(_now())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(term.ends_at) as deadline:
                while True:
                    await asyncio.sleep(term.seconds_to_next_renewal)
                    if self.candidacy.names_another_node:
                        return
                    sent_at = _now()
                    if await self._write_lease():
                        term.renewed(sent_at)
                        deadline.reschedule(term.ends_at)
                    else:
                        term.renewal_failed()

    async def _write_lease(self) -> bool:
        """Put this node's name in the Lease, unless it has changed since we saw it. Return whether that worked."""
        metadata = {"name": LEADER}
        if version := next(iter(self._reflector.cache.versions.values()), None):
            metadata["resourceVersion"] = str(version)
            method, path = "PUT", kinds.LEASE.path(self._namespace, LEADER)
        else:
            method, path = "POST", kinds.LEASE.path(self._namespace)
        body = {"metadata": metadata, "spec": lease_spec(self._node, LEASE_SECONDS)}
        try:
            self._reflector.offer(await self._api.call(method, path, body))
        except ApiError as error:
            if error.status == HTTPStatus.CONFLICT:
                # Another agent has won, or our copy of the Lease is stale.
                with contextlib.suppress(ApiError):
                    await self._reflector.refresh(self._namespace, LEADER)
            else:
                failures.API_WRITES.failed("election", f"cannot write the Lease {LEADER}", error)
            return False
        failures.API_WRITES.resolved("election")
        return True
