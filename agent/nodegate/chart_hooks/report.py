"""The uninstall's Job. It waits for the cleaners, tidies the cluster, and names the nodes that were not cleaned."""

import asyncio
import time
from http import HTTPStatus

from nodegate.loadbalancer.election import LEADER
from nodegate.loadbalancer.node_lease import NODE_LABEL
from nodegate.model import kinds
from nodegate.sources.api import events, taints
from nodegate.sources.api.client import Api, ApiError

from . import lists
from .objects import AGENTS, CLEANERS, HOOKS, Node
from .outcomes import Outcome, State, judge

_POLL_SECONDS = 0.5
_SECOND_CHANCE_SECONDS = 15  # The kubelet tries a failed pull again after 10 seconds.


class Report:
    """`unchain` is the path of the program that cleans a node by hand."""

    def __init__(self, api: Api, namespace: str, unchain: str) -> None:
        self._api, self._namespace, self._unchain = api, namespace, unchain

    async def run(self, wait_seconds: float) -> list[str]:
        """Return the lines of the report."""
        outcomes = await self._wait_for_cleaners(wait_seconds)
        uncleaned = {name: outcome for name, outcome in outcomes.items() if outcome.state is not State.CLEAN}
        for node in await lists.nodes(self._api):
            name = node.metadata.name
            if name in uncleaned:
                await self._record_event(node, uncleaned[name])
            if name in outcomes:
                await self._remove_startup_taint(name)
        await self._delete_leases()

        lines = [f"nodegate is removed from {len(outcomes) - len(uncleaned)} of {len(outcomes)} nodes."]
        lines += [f"NOT CLEANED: {name}: {uncleaned[name].why_not_clean}" for name in sorted(uncleaned)]
        if uncleaned:
            lines.append(self._advice)
        return lines

    @property
    def _advice(self) -> str:
        return f"If an agent ever ran on such a node, no pod starts there until you run on it: sudo {self._unchain}"

    async def _wait_for_cleaners(self, seconds: float) -> dict[str, Outcome]:
        started = time.monotonic()
        while True:
            outcomes, all_are_placed = await self._look()
            states = {outcome.state for outcome in outcomes.values()}
            waited = time.monotonic() - started
            is_worth_waiting = (
                not all_are_placed
                or State.PENDING in states
                or (State.UNLIKELY in states and waited < _SECOND_CHANCE_SECONDS)
            )
            if not is_worth_waiting or waited >= seconds:
                return outcomes
            await asyncio.sleep(_POLL_SECONDS)

    async def _look(self) -> tuple[dict[str, Outcome], bool]:
        """Return each node's outcome so far, and whether every cleaner has been given to its node."""
        api, namespace = self._api, self._namespace
        daemonsets = await lists.daemonsets(api, HOOKS, namespace)
        # An uninstall that was interrupted may have left the pods of an earlier DaemonSet.
        uids = {daemonset.metadata.uid for daemonset in daemonsets}
        cleaners = [
            pod
            for pod in await lists.pods(api, CLEANERS, namespace)
            if pod.spec.node_name and any(owner.uid in uids for owner in pod.metadata.owner_references)
        ]
        all_are_placed = all(
            daemonset.status.observed_generation >= daemonset.metadata.generation
            and len(cleaners) >= daemonset.status.desired_number_scheduled
            for daemonset in daemonsets
        )
        with_a_lease = {lease.spec.holder_identity for lease in await lists.leases(api, NODE_LABEL, namespace)}
        with_an_agent = {pod.spec.node_name for pod in await lists.pods(api, AGENTS, namespace)}
        return judge(await lists.nodes(api), cleaners, with_a_lease, with_an_agent), all_are_placed

    async def _record_event(self, node: Node, outcome: Outcome) -> None:
        """Not every client of Helm shows a hook's log."""
        name, uid = node.metadata.name, node.metadata.uid
        message = f"nodegate was uninstalled, but not from {name}: {outcome.why_not_clean}. {self._advice}"
        await events.record(
            self._api, name, kinds.NODE, name, uid, "NodegateNotRemoved", message, occasion=events.timestamp()
        )

    async def _remove_startup_taint(self, node: str) -> None:
        """With no agent left to remove it, the taint would keep pods off the node for good."""
        while True:
            try:
                return await taints.remove_startup_taint(self._api, node)
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    return None
                if error.status != HTTPStatus.CONFLICT:
                    raise

    async def _delete_leases(self) -> None:
        node_leases = await lists.leases(self._api, NODE_LABEL, self._namespace)
        for name in (LEADER, *(lease.metadata.name for lease in node_leases)):
            try:
                await self._api.call("DELETE", kinds.LEASE.path(self._namespace, name))
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
