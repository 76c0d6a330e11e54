"""Accepts connections.

asyncio's own servers are not used: while no file descriptor is free, their retries multiply until they take all CPU.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from . import failures
from .waiting import RETRY_SECONDS

type StreamHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


def listen(address: str, port: int) -> socket.socket:
    """With no address it listens on all, in both families where the kernel has IPv6."""
    if not address and socket.has_dualstack_ipv6():
        return socket.create_server(("::", port), family=socket.AF_INET6, backlog=256, dualstack_ipv6=True)
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, backlog=256)


def with_streams(handle: StreamHandler, max_line_bytes: int) -> Callable[[], asyncio.Protocol]:
    return lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(max_line_bytes), handle)


async def accept_forever(listener: socket.socket, make_protocol: Callable[[], asyncio.BaseProtocol]) -> None:
    """It closes the listener when it is cancelled."""
    loop, name = asyncio.get_running_loop(), str(listener.getsockname())
    listener.setblocking(False)
    try:
        while True:
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError as error:
                failures.INTERNAL.failed("request", f"cannot accept a connection on {name}", error, name)
                await asyncio.sleep(RETRY_SECONDS)
                continue
            failures.INTERNAL.resolved("request", name)
            try:
                await loop.connect_accepted_socket(make_protocol, connection)
            except OSError:  # The client has gone already.
                connection.close()
    finally:
        failures.INTERNAL.resolved("request", name)
        listener.close()
