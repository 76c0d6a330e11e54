"""Asks other agents. One that fails to answer is skipped until it answers again."""

import asyncio
import contextlib

import msgspec

from nodegate.model import names, nets
from nodegate.model.cluster import Cluster
from nodegate.waiting import Backoff

from .peer_server import NO, YES, Question

_PAUSE_BEFORE_ASKING_AGAIN = 0.02


async def _exchange(source: str, target: str, question: Question) -> bytes:
    reader, writer = await asyncio.open_connection(target, names.PEER_PORT, local_addr=(source, 0), limit=256)
    with contextlib.closing(writer):
        writer.write(msgspec.json.encode(question) + b"\n")
        return await reader.readline()


class Peers:
    def __init__(self, cluster: Cluster, own_name: str) -> None:
        self.skipped: dict[str, asyncio.Task[None]] = {}
        self._cluster, self._own_name = cluster, own_name
        self._backoffs: dict[str, Backoff] = {}

    async def ask(self, name: str, question: Question, seconds: float) -> bool:
        own, other = (self._cluster.nodes.get(each) for each in (self._own_name, name))
        pairs = ((a, b) for b in (other.internal if other else ()) for a in (own.internal if own else ()))
        source, target = next((each for each in pairs if len(set(map(nets.version, each))) == 1), ("", ""))
        if not target:
            return False
        try:
            async with asyncio.timeout(seconds):
                answer = await _exchange(source, target, question)
                # A peer says no when its own time limit ends, which can be before ours does.
                while answer == NO:
                    await asyncio.sleep(_PAUSE_BEFORE_ASKING_AGAIN)
                    answer = await _exchange(source, target, question)
        except (OSError, ValueError):
            return False
        applied = answer == YES
        if applied and question.addresses:
            self._backoffs.pop(name, None)
        return applied

    def skip(self, name: str) -> bool:
        """Return whether this is news."""
        if name in self.skipped:
            return False
        self.skipped[name] = asyncio.create_task(self._until_it_answers(name))
        return True

    async def _until_it_answers(self, name: str) -> None:
        # Only a confirmed pod resets this wait, so a node that answers but lags is skipped for longer each time.
        await self._backoffs.setdefault(name, Backoff(0.2, 30)).wait()
        while name in self._cluster.nodes and not await self.ask(name, Question(), 2):
            await asyncio.sleep(1)
        del self.skipped[name]
