"""Answers the plugin."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nodegate.cni import plugin, protocol
from nodegate.cni.protocol import CniError, Request
from nodegate.daemon.commit_loop import CommitLoop
from nodegate.daemon.host_follower import HostFollower
from nodegate.daemon.store import Store, pod_record
from nodegate.daemon.sweeper import Sweeper
from nodegate.model import nets
from nodegate.model.errors import Problem
from nodegate.model.objects import Attachment, Pod
from nodegate.sources.api.source import ClusterSource
from nodegate.sources.files.source import FolderSource
from nodegate.support import failures, metrics

from .handshake import Handshake
from .sandboxes import Sandboxes

log = logging.getLogger(__name__)

_SYNC_WAIT = 30
_MIRROR_WAIT = 2  # A static pod's mirror, or a pod's file, can come a moment after its ADD.
_POD_IS_CUT_OFF = 100


@contextmanager
def _phase(name: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    metrics.ADD.labels(name).observe(time.perf_counter() - began)


class CniServer:
    def __init__(
        self,
        commits: CommitLoop,
        source: ClusterSource | FolderSource,
        store: Store,
        follower: HostFollower,
        sandboxes: Sandboxes,
        sweeper: Sweeper,
        handshake: Handshake | None,
    ) -> None:
        self._commits, self._source, self._store, self._follower = commits, source, store, follower
        self._sandboxes, self._sweeper, self._handshake = sandboxes, sweeper, handshake
        self._plan = commits.plan
        self._looking_up: set[str] = set()  # Sandboxes whose ADD is waiting, until a DEL overtakes it.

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
        if request.command == "ADD":
            with _phase("total"):
                await self._add(request)
            return request.result
        self._answer_at_once(request)
        return b""

    def _answer_at_once(self, request: Request) -> None:
        known = self._sandboxes.of_sandbox(request.sandbox) if request.sandbox else None
        if request.command == "DEL":
            self._delete(request)
        elif request.command == "GC":
            for each in list(self._plan.directory.attachments.values()):
                if (
                    each.addresses
                    and each.network == request.network
                    and (each.sandbox, each.interface) not in request.valid
                ):
                    self._sandboxes.release(each)
        elif problem := self._problem():
            raise CniError(plugin.UNAVAILABLE if request.command == "STATUS" else plugin.TRY_LATER, problem)
        elif request.command == "CHECK" and not (known and known.interface != request.interface):
            pod = known.pod if known else self._sandboxes.find_pod(request)
            owners = (self._plan.directory.local.get(each) for each in request.wiring.addresses)
            if not pod or not all(each and each.pod.uid == pod.uid for each in owners):
                raise CniError(_POD_IS_CUT_OFF, "the sandbox's addresses are not in the rules")
        if self._commits.enforcing.is_set() and request.command in ("DEL", "GC"):
            self._commits.flush(request.command)

    def _problem(self) -> str:
        if not self._commits.enforcing.is_set():
            return self._commits.problem or self._source.problem or "the agent has not finished its first sync"
        return self._commits.problem or self._follower.problem

    def _delete(self, request: Request) -> None:
        self._looking_up.discard(request.sandbox)
        known = self._sandboxes.of_sandbox(request.sandbox)
        if not known and request.wiring.addresses and (pod := self._sandboxes.find_pod(request)):
            # A pod older than the plugin.
            held = self._plan.directory.attachments.get(pod.uid)
            if not (held and held.sandbox) and set(pod.addresses) == set(request.wiring.addresses):
                known = self._sandboxes.describe(request, pod)
        if known and known.interface == request.interface:
            self._sandboxes.release(known)

    async def _add(self, request: Request) -> None:
        known = self._sandboxes.of_sandbox(request.sandbox)
        if known and known.addresses and known.interface != request.interface:
            return  # A secondary interface.
        self._looking_up.add(request.sandbox)
        try:
            with _phase("lookup"):
                pod = await self._look_up(request)
            if request.sandbox not in self._looking_up:
                raise CniError(plugin.TRY_LATER, f"the sandbox of {pod.key} was deleted while its ADD waited")
        finally:
            self._looking_up.discard(request.sandbox)
        self._follower.update()
        attachment = self._sandboxes.describe(request, pod)
        is_repeat = known is not None and known.addresses == attachment.addresses
        if known and is_repeat:
            attachment = known
        elif self._handshake:
            attachment = self._handshake.prepare(attachment)
        try:
            with _phase("commit"):
                await self._commit(attachment, is_repeat=is_repeat)
            if self._handshake:
                with _phase("peers"):
                    await self._handshake.announce(attachment)
        finally:
            if self._handshake:
                self._handshake.finish(attachment)
        self._require_enforcing()

    async def _commit(self, attachment: Attachment, *, is_repeat: bool) -> None:
        pod, directory = attachment.pod, self._plan.directory
        try:
            self._store.write(pod_record(pod.uid), attachment)
        except OSError as error:
            message = f"cannot record {pod.key} in the run directory: {error.strerror}"
            raise CniError(plugin.TRY_LATER, message) from error
        gated = directory.own_ranges()
        for address in () if is_repeat else attachment.addresses:
            # Behind the gate, a free address has had no flows since its last owner's were cleared.
            if address in directory.local or not nets.within(address, gated):
                self._sweeper.sweep_address(address)
        self._sandboxes.attach(attachment)
        self._commits.flush(f"the sandbox of {pod.key}")
        self._follower.filter_bridges()
        self._require_enforcing()
        await self._sweeper.cleared(attachment.addresses)

    def _require_enforcing(self) -> None:
        if problem := self._problem():
            raise CniError(plugin.TRY_LATER, problem)

    async def _look_up(self, request: Request) -> Pod:
        """Unknown never means "no policy": the runtime is told to try again."""
        key, by_name = request.pod_key, isinstance(self._source, FolderSource)
        namespace, _, name = key.partition("/")

        def find() -> Pod | None:
            return (
                self._sandboxes.find_pod(request, by_name=by_name)
                if namespace in self._plan.cluster.namespaces
                else None
            )

        is_refreshed = False
        try:
            async with asyncio.timeout(_SYNC_WAIT):
                await self._commits.enforcing.wait()
                # Always, because a watch may have stalled without anyone knowing yet.
                await self._source.refresh(namespace, name)
            is_refreshed = True
            if not find():
                async with asyncio.timeout(_MIRROR_WAIT):
                    await self._commits.until_committed(lambda: bool(find()))
        except Problem as error:
            raise CniError(plugin.TRY_LATER, f"cannot read pod {key} and its policies: {error}") from error
        except TimeoutError:
            pass
        if is_refreshed and (pod := find()):
            return pod
        problem = f"pod {key} is not known" if is_refreshed else f"reading pod {key} and its policies took too long"
        raise CniError(plugin.TRY_LATER, self._problem() or problem)
