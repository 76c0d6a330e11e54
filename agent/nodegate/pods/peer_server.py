"""Answers other agents' one question: "is this pod at these addresses in your kernel?" It changes no state."""

import asyncio
import contextlib
import logging
import time
from collections import Counter

from nodegate.model import names
from nodegate.plan.node import NodePlan
from nodegate.sources.protocol import Source
from nodegate.support.accepting import accept_forever, listen, with_streams
from nodegate.support.interfaces import Commits
from nodegate.support.waiting import wait_and_clear

from .question import NO, YES, Question, read_question

log = logging.getLogger(__name__)

_MAX_BYTES = 1024
_MAX_SECONDS = 1.5
_MAX_OPEN = 512
_MAX_OPEN_FROM_ONE_NODE = 256
_MAX_A_SECOND_FROM_ONE_NODE = 500


class PeerServer:
    def __init__(self, plan: NodePlan, commits: Commits, source: Source) -> None:
        self._plan, self._commits, self._source = plan, commits, source
        self._open: Counter[str] = Counter()
        self._this_second: Counter[str] = Counter()
        self._second = 0
        self._servers: dict[str, asyncio.Task[None]] = {}
        self._node_changed = asyncio.Event()

    def node_changed(self) -> None:
        self._node_changed.set()

    async def run(self) -> None:
        servers, complained = self._servers, set[str]()
        while True:
            node = self._plan.cluster.nodes.get(self._plan.settings.node)
            wanted = set(node.internal if node else ())
            for address in servers.keys() - wanted:
                servers.pop(address).cancel()
            for address in wanted - servers.keys():
                try:
                    accepting = accept_forever(listen(address, names.PEER_PORT), with_streams(self._serve, _MAX_BYTES))
                    servers[address] = asyncio.create_task(accepting)
                except OSError as error:
                    if address not in complained:
                        complained.add(address)
                        log.warning("cannot listen for other agents on %s port %d: %s", address, names.PEER_PORT, error)
            await wait_and_clear(self._node_changed, 2 if wanted - servers.keys() else None)

    def _admits(self, source: str) -> bool:
        if source not in self._plan.cluster.node_addresses:
            return False
        second = int(time.monotonic())
        if second != self._second:
            self._second, self._this_second = second, Counter()
        self._this_second[source] += 1
        has_room = self._open[source] < _MAX_OPEN_FROM_ONE_NODE and self._open.total() < _MAX_OPEN
        return has_room and self._this_second[source] <= _MAX_A_SECOND_FROM_ONE_NODE

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        source = (writer.get_extra_info("peername") or [""])[0]
        with contextlib.closing(writer):
            if not self._admits(source):
                return
            self._open[source] += 1
            try:
                async with asyncio.timeout(_MAX_SECONDS):
                    if question := read_question(await reader.readline()):
                        await self._commits.until_committed(lambda: self._is_applied(question))
                        writer.write(YES)
            except TimeoutError:
                writer.write(NO)
            except OSError, ValueError:
                pass
            finally:
                self._open -= Counter([source])

    def _is_applied(self, question: Question) -> bool:
        # With a stale view, the pod may be known here while its policies or its Namespace's labels are not.
        return self._source.is_current and all(self._is_owner(question, address) for address in question.addresses)

    def _is_owner(self, question: Question, address: str) -> bool:
        owner = self._plan.directory.owners.get(address)
        return (
            owner is not None
            and owner.pod.uid == question.uid
            and question.sandbox in ("", owner.sandbox)
            and owner.pod.namespace in self._plan.cluster.namespaces
        )
