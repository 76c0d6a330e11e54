"""The agents' Leases: one for each node, and one for the leader. Expiry is judged on our own clock alone."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from nodegate.model import kinds, names
from nodegate.model.objects import Lease, Node, Object
from nodegate.rules.sets import digest
from nodegate.sources.api.client import MERGE, Api, ApiError
from nodegate.sources.api.events import timestamp
from nodegate.sources.api.reflector import Reflector
from nodegate.sources.decoding.items import decode
from nodegate.support import failures
from nodegate.support.waiting import Backoff, until_one_ends, woken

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
        self._name = node_lease_name(node)
        self._write_due = asyncio.Event()
        self._is_outdated = True
        # Other agents take a missing Lease to mean that this node has no rules, so a deletion must be undone at once.
        self._reflector = Reflector(
            api, kinds.LEASE, self._seen, namespace, fieldSelector=f"metadata.name={self._name}"
        )

    def report_changed(self) -> None:
        self._is_outdated = True
        self._write_due.set()

    def _seen(self, _kind: kinds.Kind, _key: str, lease: Object | None) -> None:
        if lease is None:
            self._write_due.set()

    async def run(self, report: Callable[[], str], owner: Callable[[], Node | None]) -> None:
        await until_one_ends(self._reflector.run(), self._keep_renewing(report, owner))

    async def _keep_renewing(self, report: Callable[[], str], owner: Callable[[], Node | None]) -> None:
        backoff, wanted, stored = Backoff(0.5), report(), None
        while True:
            if self._is_outdated:
                wanted, self._is_outdated = report(), False
            try:
                # The report can be large, so it is sent only where the server is not known to have it.
                is_sent = stored != wanted
                stored = await self._renew(wanted, owner(), send_report=is_sent)
            except ApiError as error:
                failures.API_WRITES.failed("node_lease", f"cannot renew the Lease {self._name}", error)
                stored = None
                await backoff.wait(error.retry_after)
                continue
            failures.API_WRITES.resolved("node_lease")
            backoff.reset()
            await asyncio.sleep(0.2)  # A burst of Services makes few reports.
            if is_sent or stored == wanted:  # Else an edit, or a restore of the datastore, has changed the report.
                await woken(self._write_due, _NODE_RENEWAL)

    async def _renew(self, report: str, owner: Node | None, *, send_report: bool) -> str | None:
        """Return the report that the Lease holds afterwards."""
        metadata: dict[str, Any] = {"name": self._name, "labels": {NODE_LABEL: "node"}}
        if owner:
            metadata["ownerReferences"] = [{"apiVersion": "v1", "kind": "Node", "name": owner.key, "uid": owner.uid}]
        renewal = {"metadata": metadata, "spec": _spec(self._node, _NODE_SECONDS)}
        whole = renewal | {"metadata": metadata | {"annotations": {names.REPORT: report}}}
        try:
            path = kinds.LEASE.path(self._namespace, self._name)
            answer = await self._api.call("PATCH", path, whole if send_report else renewal, MERGE)
        except ApiError as error:
            if error.status != 404:
                raise
            answer = await self._api.call("POST", kinds.LEASE.path(self._namespace), whole)
        lease = decode(kinds.LEASE, answer).value
        return lease.report if isinstance(lease, Lease) else None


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
        version = next(iter(self._reflector.cache.versions.values()), None)
        metadata = {"name": LEADER} | ({"resourceVersion": str(version)} if version else {})
        method, name = ("PUT", LEADER) if version else ("POST", "")
        body = {"metadata": metadata, "spec": _spec(self._node, _LEADER_SECONDS)}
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
