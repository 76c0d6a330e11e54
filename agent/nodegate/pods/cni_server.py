"""Answers the CNI plugin. `_add` is one ADD from top to bottom; `lifecycle` decides what each step means.

Each request comes from `cni.plugin`, through the socket of `daemon.control`.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nodegate.cni import plugin, protocol
from nodegate.cni.protocol import CniError, Request
from nodegate.model.errors import Problem
from nodegate.model.objects import Pod
from nodegate.plan.node import NodePlan
from nodegate.sources.protocol import Source
from nodegate.support import failures, metrics
from nodegate.support.interfaces import Commits, HostView, Sweeps

from . import wiring
from .handshake import Handshake
from .lifecycle import Add, Announcement, OutOfTurn
from .local_pods import SYSTEM_CLOCK, LocalPods
from .peers import Outcome

log = logging.getLogger(__name__)

_SYNC_WAIT_SECONDS = 30
_LATE_POD_WAIT_SECONDS = 2  # A static pod's mirror, or a pod's file, can come a moment after its ADD.
_POD_IS_CUT_OFF = 100  # CNI leaves the error codes from 100 on to plugins.


@contextmanager
def _timed(phase: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    metrics.ADD.labels(phase).observe(time.perf_counter() - began)


class CniServer:
    def __init__(
        self, plan: NodePlan, pods: LocalPods, commits: Commits, source: Source, follower: HostView, sweeps: Sweeps
    ) -> None:
        self._plan, self._pods, self._lifecycle = plan, pods, pods.lifecycle
        self._commits, self._source, self._follower, self._sweeps = commits, source, follower, sweeps

    async def answer(self, fields: dict[str, str]) -> bytes:
        try:
            result = await self._handle(protocol.parse(fields))
        except CniError as error:
            refusal = error
        except Exception as error:
            failures.INTERNAL.failed("request", "a CNI request failed", error)
            refusal = CniError(plugin.TRY_LATER, f"the agent failed: {error}")
        else:
            failures.INTERNAL.resolved("request")
            return protocol.answer(fields, result)
        if fields.get("CNI_COMMAND") == "ADD":
            metrics.ADD_FAILURES.inc()
            log.warning("ADD is refused: %s", refusal)
        return protocol.answer(fields, refusal)

    async def _handle(self, request: Request) -> bytes:
        match request.command:
            case "ADD":
                try:
                    with _timed("total"):
                        await self._add(request)
                except OutOfTurn as error:
                    raise CniError(plugin.TRY_LATER, f"pod {request.pod_key}: {error}") from error
                return request.result
            case "DEL":
                self._delete(request)
            case "GC":
                self._lifecycle.collect_garbage(request.network, request.valid_attachments)
                self._commit_if_enforcing("GC")
            case "CHECK":
                self._check(request)
            case _:
                self._require_enforcing(plugin.UNAVAILABLE if request.command == "STATUS" else plugin.TRY_LATER)
        return b""

    async def _add(self, request: Request) -> None:
        """The pod's containers start only after this has returned."""
        if self._lifecycle.is_secondary(request.sandbox, request.interface):
            return
        add = self._lifecycle.add_arrived(request.sandbox)
        try:
            with _timed("lookup"):
                pod = await self._look_up(request)
            with _timed("commit"):
                await self._commit(add, request, pod)
            announcement = self._lifecycle.committed(add)
            if handshake := self._pods.handshake:
                with _timed("peers"):
                    if announcement:
                        await self._announce(handshake, announcement)
            self._lifecycle.wait_over(add)
        finally:
            is_quarantined = self._lifecycle.add_returns(add)
            self._pods.perform_effects()
            if is_quarantined:
                self._commits.commit_now(f"the quarantine of {request.pod_key}")
        self._require_enforcing()

    async def _look_up(self, request: Request) -> Pod:
        """Read the pod and its policies afresh. If that fails, ADD fails: unknown never means "no policy"."""
        key = request.pod_key
        namespace, _, name = key.partition("/")

        def find() -> Pod | None:
            if namespace not in self._plan.cluster.namespaces:
                return None
            return self._pods.find_pod(request, check_uid=self._source.has_real_uids)

        is_refreshed = False
        try:
            async with asyncio.timeout(_SYNC_WAIT_SECONDS):
                await self._commits.enforcing.wait()
                # Always, because a watch may have stalled without anyone knowing yet.
                await self._source.refresh(namespace, name)
            is_refreshed = True
            if not find():
                async with asyncio.timeout(_LATE_POD_WAIT_SECONDS):
                    await self._commits.until_committed(lambda: find() is not None)
        except Problem as error:
            raise CniError(plugin.TRY_LATER, f"cannot read pod {key} and its policies: {error}") from error
        except TimeoutError:
            pass
        if is_refreshed and (pod := find()):
            return pod
        problem = f"pod {key} is not known" if is_refreshed else f"reading pod {key} and its policies took too long"
        raise CniError(plugin.TRY_LATER, self._why_not_enforcing() or problem)

    async def _commit(self, add: Add, request: Request, pod: Pod) -> None:
        """Put the pod's rules into this node's kernel, and clear the flows of its addresses' last owners."""
        self._follower.update()  # The pod's veth is only moments old.
        attachment = self._lifecycle.prepare(add, wiring.describe(request, self._follower.host), pod)
        self._pods.perform_effects()
        try:
            # Not as an effect: if this record cannot be written, the sandbox must not start.
            self._pods.attachment_records.save(attachment)
        except OSError as error:
            message = f"cannot record {pod.key} in the run directory: {error.strerror}"
            raise CniError(plugin.TRY_LATER, message) from error
        self._lifecycle.take_addresses(add)
        self._pods.perform_effects()
        self._commits.commit_now(f"the sandbox of {pod.key}")
        self._follower.filter_bridges()
        self._require_enforcing()
        await self._sweeps.until_cleared(attachment.addresses)

    async def _announce(self, handshake: Handshake, announcement: Announcement) -> None:
        """Write the addresses to the pod's condition, and wait until the other nodes have them in their kernels."""
        writing = handshake.publisher.publish(announcement.question.uid)
        await asyncio.wait([writing], timeout=_seconds_left(announcement))
        if writing.done():
            await asyncio.gather(*(self._wait_for_node(handshake, node, announcement) for node in announcement.nodes))
        else:
            metrics.PEER_WAITS.labels(Outcome.TIMEOUT).inc(len(announcement.nodes))

    async def _wait_for_node(self, handshake: Handshake, node: str, announcement: Announcement) -> None:
        question, seconds = announcement.question, _seconds_left(announcement)
        outcome = await handshake.ask(node, question, seconds)
        metrics.PEER_WAITS.labels(outcome).inc()
        if outcome is not Outcome.TIMEOUT:
            return
        had_enough_time = seconds > self._plan.settings.peer_wait / 2
        if had_enough_time and self._lifecycle.can_be_confirmed(question) and handshake.peers.skip(node):
            log.warning("node %s did not confirm a new pod, and is not waited for until it answers", node)

    def _delete(self, request: Request) -> None:
        # A DEL need not name its pod. The name matters only for a sandbox that is older than the plugin.
        is_unknown = self._lifecycle.attachment_of(request.sandbox) is None
        pod = None
        if is_unknown and request.wiring.addresses:
            with suppress(CniError):
                pod = self._pods.find_pod(request)
        self._lifecycle.deleted(wiring.describe(request, self._follower.host), pod)
        self._commit_if_enforcing("DEL")

    def _check(self, request: Request) -> None:
        self._require_enforcing()
        known = self._lifecycle.attachment_of(request.sandbox)
        if known and known.interface != request.interface:
            return
        pod = known.pod if known else self._pods.find_pod(request)
        owners = (self._plan.directory.local.get(address) for address in request.wiring.addresses)
        if not pod or not all(owner and owner.pod.uid == pod.uid for owner in owners):
            raise CniError(_POD_IS_CUT_OFF, "the sandbox's addresses are not in the rules")

    def _commit_if_enforcing(self, cause: str) -> None:
        self._pods.perform_effects()
        if self._commits.enforcing.is_set():
            self._commits.commit_now(cause)

    def _require_enforcing(self, code: int = plugin.TRY_LATER) -> None:
        if problem := self._why_not_enforcing():
            raise CniError(code, problem)

    def _why_not_enforcing(self) -> str:
        if not self._commits.enforcing.is_set():
            return self._commits.problem or self._source.problem or "the agent has not finished its first sync"
        return self._commits.problem or self._follower.problem


def _seconds_left(announcement: Announcement) -> float:
    return announcement.deadline - SYSTEM_CLOCK.monotonic_seconds()
