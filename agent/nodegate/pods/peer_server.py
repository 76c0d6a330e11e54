"""Answers other agents' one question: "is this pod at these addresses in your kernel?" It changes no state."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable
from typing import Annotated

import msgspec

from nodegate.daemon.commit_loop import CommitLoop
from nodegate.model import kinds, names
from nodegate.support.accepting import accept_forever, listen, with_streams
from nodegate.support.waiting import wait_and_clear

log = logging.getLogger(__name__)

YES, NO = b'{"applied":true}\n', b'{"applied":false}\n'
_MAX_BYTES = 1024
_MAX_SECONDS = 1.5
_MAX_OPEN, _MAX_OPEN_EACH, _MAX_A_SECOND_EACH = 512, 256, 500


class Question(msgspec.Struct):
    """With no addresses it asks whether the agent is following the cluster."""

    uid: str = ""
    sandbox: str = ""
    addresses: Annotated[tuple[str, ...], msgspec.Meta(max_length=4)] = ()


def read_question(line: bytes) -> Question | None:
    try:
        return msgspec.json.decode(line, type=Question)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None


class PeerServer:
    def __init__(self, commits: CommitLoop, is_current: Callable[[], bool]) -> None:
        self._commits, self._plan, self._is_current = commits, commits.plan, is_current
        self._open: Counter[str] = Counter()
        self._this_second: Counter[str] = Counter()
        self._second = 0
        self._servers: dict[str, asyncio.Task[None]] = {}
        self._node_changed = asyncio.Event()
        commits.on_object.append(lambda kind, *_: self._node_changed.set() if kind is kinds.NODE else None)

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
        if self._second != (second := int(time.monotonic())):
            self._second, self._this_second = second, Counter()
        self._this_second[source] += 1
        has_room = self._open[source] < _MAX_OPEN_EACH and self._open.total() < _MAX_OPEN
        return has_room and self._this_second[source] <= _MAX_A_SECOND_EACH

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
        return self._is_current() and all(self._is_owner(question, address) for address in question.addresses)

    def _is_owner(self, question: Question, address: str) -> bool:
        owner = self._plan.directory.owners.get(address)
        return (
            owner is not None
            and owner.pod.uid == question.uid
            and question.sandbox in ("", owner.sandbox)
            and owner.pod.namespace in self._plan.cluster.namespaces
        )
