"""The root-only Unix socket on which the plugin and the reporting commands reach the agent."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec

from nodegate.cni import plugin
from nodegate.model.errors import Problem
from nodegate.observe.drops import Drops
from nodegate.support.accepting import accept_forever, with_streams
from nodegate.support.waiting import until_one_ends

Handler = Callable[[dict[str, str]], Awaitable[bytes]]
_MAX_REQUEST = 8 * plugin.MAX_CONFIG_BYTES


class Control:
    def __init__(self, run_dir: Path, handlers: dict[str, Handler], drops: Drops) -> None:
        self._path, self._handlers, self._drops = run_dir / plugin.SOCKET_NAME, handlers, drops

    async def run(self) -> None:
        while True:
            accepting = accept_forever(self._listen(), with_streams(self._serve, _MAX_REQUEST))
            await until_one_ends(accepting, self._until_removed())

    def _listen(self) -> socket.socket:
        umask_before = os.umask(0o177)
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.unlink(missing_ok=True)
            return socket.create_server(str(self._path), family=socket.AF_UNIX, backlog=1024)
        except OSError as error:
            raise Problem(f"cannot listen on {self._path}: {error}") from error
        finally:
            os.umask(umask_before)

    async def _until_removed(self) -> None:
        while self._path.exists():  # Someone may clear the run directory.
            await asyncio.sleep(2)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            try:
                async with asyncio.timeout(10):
                    request = msgspec.json.decode(await reader.readline(), type=dict[str, str])
            except ValueError, msgspec.DecodeError:
                return
            if request.get("ask") == "drops":
                await self._stream_drops(reader, writer)
            elif handler := self._handlers.get(request.get("ask", "")):
                writer.write(await handler(request))
                await writer.drain()

    async def _stream_drops(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def forward() -> None:
            with self._drops.listen() as queue, contextlib.suppress(OSError):
                writer.write(b"\n")
                while True:
                    writer.write(msgspec.json.encode(await queue.get()) + b"\n")
                    await writer.drain()

        task = asyncio.create_task(forward())
        try:
            await reader.read(1)  # Until the client leaves.
        finally:
            task.cancel()
