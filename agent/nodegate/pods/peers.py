"""Asks other agents. One that fails to answer is skipped until it answers again."""

import asyncio
import contextlib
import enum
import time

import msgspec

from nodegate.model import kinds, names, nets
from nodegate.model.cluster import Cluster
from nodegate.model.names import node_lease_name
from nodegate.sources.api.client import Api, ApiError
from nodegate.support.waiting import Backoff

from .question import NO, YES, Question

_PAUSE_BEFORE_ASKING_AGAIN = 0.02
_LEASE_CHECK_EVERY = 10


class Outcome(enum.StrEnum):
    CONFIRMED = "confirmed"
    NO_AGENT = "no_agent"  # Such a node has no rules of ours that could be wrong.
    SKIPPED = "skipped"
    TIMEOUT = "timeout"


async def _exchange(source: str, target: str, question: Question) -> bytes:
    reader, writer = await asyncio.open_connection(target, names.PEER_PORT, local_addr=(source, 0), limit=256)
    with contextlib.closing(writer):
        writer.write(msgspec.json.encode(question) + b"\n")
        return await reader.readline()


class Peers:
    def __init__(self, cluster: Cluster, own_name: str, api: Api, lease_namespace: str) -> None:
        self.skipped: dict[str, asyncio.Task[None]] = {}
        self._cluster, self._own_name = cluster, own_name
        self._api, self._lease_namespace = api, lease_namespace
        self._backoffs: dict[str, Backoff] = {}
        self._lease_reads: dict[str, asyncio.Task[bool]] = {}  # Those under way, which concurrent ADDs share.
        self._next_lease_read: dict[str, float] = {}

    async def confirm(self, name: str, question: Question, seconds: float) -> Outcome:
        """Ask a node, and within the same time find out whether a silent one has an agent at all."""
        if name in self.skipped:
            return Outcome.NO_AGENT if await self._has_no_agent(name, seconds) else Outcome.SKIPPED
        asking = asyncio.create_task(self.ask(name, question, seconds))
        try:
            await asyncio.wait([asking], timeout=seconds / 2)
            if asking.done() and asking.result():
                return Outcome.CONFIRMED
            if await self._has_no_agent(name, seconds / 2):
                if not asking.done():  # It drops our packets, so asking would delay every ADD.
                    self.skip(name)
                return Outcome.NO_AGENT
            return Outcome.CONFIRMED if await asking else Outcome.TIMEOUT
        finally:
            asking.cancel()

    async def ask(self, name: str, question: Question, seconds: float) -> bool:
        """Return whether the node says yes in time."""
        ends = self._addresses_towards(name)
        if not ends:
            return False
        source, target = ends
        try:
            async with asyncio.timeout(seconds):
                answer = await _exchange(source, target, question)
                # A peer says no when its own time limit ends, which can be before ours does.
                while answer == NO:
                    await asyncio.sleep(_PAUSE_BEFORE_ASKING_AGAIN)
                    answer = await _exchange(source, target, question)
        except OSError, ValueError:
            return False
        applied = answer == YES
        if applied and question.addresses:
            self._backoffs.pop(name, None)
        return applied

    def skip(self, name: str) -> bool:
        """Stop waiting for a node. Return whether it was waited for until now."""
        if name in self.skipped:
            return False
        self.skipped[name] = asyncio.create_task(self._until_it_answers(name))
        return True

    def _addresses_towards(self, name: str) -> tuple[str, str] | None:
        """An address of this node and one of the other, in the same family."""
        own, other = self._cluster.nodes.get(self._own_name), self._cluster.nodes.get(name)
        for target in other.internal if other else ():
            for source in own.internal if own else ():
                if nets.version(source) == nets.version(target):
                    return source, target
        return None

    async def _until_it_answers(self, name: str) -> None:
        # Only a confirmed pod resets this wait, so a node that answers but lags is skipped for longer each time.
        await self._backoffs.setdefault(name, Backoff(0.2, 30)).wait()
        while name in self._cluster.nodes and not await self.ask(name, Question(), 2):
            await asyncio.sleep(1)
        del self.skipped[name]

    async def _has_no_agent(self, name: str, seconds: float) -> bool:
        """False where that cannot be found out in time."""
        if name not in self._cluster.nodes:
            return True
        if time.monotonic() < self._next_lease_read.get(name, 0):
            return False
        if name not in self._lease_reads:
            self._lease_reads[name] = asyncio.create_task(self._lease_is_missing(name))
        reading = self._lease_reads[name]
        await asyncio.wait([reading], timeout=seconds)
        return reading.done() and reading.result()

    async def _lease_is_missing(self, name: str) -> bool:
        try:
            await self._api.call("GET", kinds.LEASE.path(self._lease_namespace, node_lease_name(name)))
        except ApiError as error:
            if error.status == 404:
                return True
        finally:
            del self._lease_reads[name]
        self._next_lease_read[name] = time.monotonic() + _LEASE_CHECK_EVERY
        return False
