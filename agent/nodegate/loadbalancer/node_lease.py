"""Keeps this node's Lease renewed."""

import asyncio
import time
from collections.abc import Callable
from http import HTTPStatus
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
_LEASE_SECONDS, _RENEWAL_SECONDS = 120, 10
_FREQUENT_RENEWAL_SECONDS = 5
_FRESH_SECONDS = 12  # Two frequent renewals, and time for the second to arrive.
_SECONDS_BETWEEN_WRITES = 0.2  # So that a burst of Services makes few reports.


def lease_spec(holder: str, seconds: int) -> dict[str, Any]:
    return {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": timestamp("microseconds")}


class NodeLease:
    """Says that this node's agent is alive, and carries its report."""

    def __init__(self, api: Api, namespace: str, node: str) -> None:
        self._api, self._namespace, self._node = api, namespace, node
        self._name = names.node_lease_name(node)
        self.renews_often = False  # A node with virtual IPs must be missed sooner.
        self._renewed_at: float | None = None
        self._write_due = asyncio.Event()
        self._report_is_outdated = True
        # Other agents take a missing Lease to mean that this node has no rules, so a deletion must be undone at once.
        self._reflector = Reflector(
            api, kinds.LEASE, self._seen, namespace, fieldSelector=f"metadata.name={self._name}"
        )

    @property
    def is_fresh(self) -> bool:
        return self._renewed_at is not None and time.monotonic() - self._renewed_at < _FRESH_SECONDS

    def report_changed(self) -> None:
        self._report_is_outdated = True
        self._write_due.set()

    def _seen(self, _kind: kinds.Kind, _key: str, lease: Object | None) -> None:
        if lease is None:
            self._write_due.set()

    async def run(self, get_report: Callable[[], str], get_node: Callable[[], Node | None]) -> None:
        await until_one_ends(self._reflector.run(), self._keep_renewing(get_report, get_node))

    async def _keep_renewing(self, get_report: Callable[[], str], get_node: Callable[[], Node | None]) -> None:
        backoff = Backoff(first=0.5)
        report = get_report()
        stored_report: str | None = None  # What the server is known to have.
        while True:
            if self._report_is_outdated:
                report = get_report()
                self._report_is_outdated = False
            # The report can be large, so it is sent only where the server is not known to have it.
            send_report = stored_report != report
            try:
                stored_report = await self._renew(report, get_node(), send_report=send_report)
            except ApiError as error:
                failures.API_WRITES.failed("node_lease", f"cannot renew the Lease {self._name}", error)
                stored_report = None
                await backoff.wait(error.retry_after)
                continue
            failures.API_WRITES.resolved("node_lease")
            self._renewed_at = time.monotonic()
            backoff.reset()
            await asyncio.sleep(_SECONDS_BETWEEN_WRITES)
            # An edit, or a restore of the datastore, can change the stored report.
            was_overwritten = not send_report and stored_report != report
            if not was_overwritten:
                seconds = _FREQUENT_RENEWAL_SECONDS if self.renews_often else _RENEWAL_SECONDS
                await wait_and_clear(self._write_due, seconds)

    async def _renew(self, report: str, node: Node | None, *, send_report: bool) -> str | None:
        """Return the report that the Lease holds afterwards."""
        metadata: dict[str, Any] = {"name": self._name, "labels": {NODE_LABEL: "node"}}
        if node:
            metadata["ownerReferences"] = [{"apiVersion": "v1", "kind": "Node", "name": node.key, "uid": node.uid}]
        renewal = {"metadata": metadata, "spec": lease_spec(self._node, _LEASE_SECONDS)}
        with_report = renewal | {"metadata": metadata | {"annotations": {names.REPORT: report}}}
        try:
            path = kinds.LEASE.path(self._namespace, self._name)
            answer = await self._api.call("PATCH", path, with_report if send_report else renewal, MERGE)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            answer = await self._api.call("POST", kinds.LEASE.path(self._namespace), with_report)
        lease = decode(kinds.LEASE, answer).value
        return lease.report if isinstance(lease, Lease) else None
