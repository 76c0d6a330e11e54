"""This node's Lease."""

import asyncio
from collections.abc import Callable
from typing import Any

from nodegate.model import kinds, names
from nodegate.model.objects import Lease, Node, Object
from nodegate.sources.api.client import MERGE, Api, ApiError
from nodegate.sources.api.events import timestamp
from nodegate.sources.api.reflector import Reflector
from nodegate.sources.decoding.items import decode
from nodegate.support import failures
from nodegate.support.waiting import Backoff, until_one_ends, wait_and_clear

NODE_LABEL = "nodegate.dev/lease"
_NODE_SECONDS, _NODE_RENEWAL = 120, 10


def lease_spec(holder: str, seconds: int) -> dict[str, Any]:
    return {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": timestamp("microseconds")}


class NodeLease:
    """Says that this node's agent is alive, and carries its report."""

    def __init__(self, api: Api, namespace: str, node: str) -> None:
        self._api, self._namespace, self._node = api, namespace, node
        self._name = names.node_lease_name(node)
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
                await wait_and_clear(self._write_due, _NODE_RENEWAL)

    async def _renew(self, report: str, owner: Node | None, *, send_report: bool) -> str | None:
        """Return the report that the Lease holds afterwards."""
        metadata: dict[str, Any] = {"name": self._name, "labels": {NODE_LABEL: "node"}}
        if owner:
            metadata["ownerReferences"] = [{"apiVersion": "v1", "kind": "Node", "name": owner.key, "uid": owner.uid}]
        renewal = {"metadata": metadata, "spec": lease_spec(self._node, _NODE_SECONDS)}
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
