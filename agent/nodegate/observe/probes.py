"""/healthz, /readyz and /metrics, and the same signs of life for systemd."""

import asyncio
import os
import socket
from collections.abc import Callable

import prometheus_client
from aiohttp import web

from nodegate.model.errors import Problem
from nodegate.support.accepting import accept_forever, listen


async def serve(host: str, port: int, unready: Callable[[], str]) -> None:
    async def answer(request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            return web.Response(
                body=prometheus_client.generate_latest(), headers={"Content-Type": "text/plain; version=0.0.4"}
            )
        if request.path == "/readyz" and (reason := unready()):
            return web.Response(status=503, text=f"{reason}\n")
        return web.Response(text="ok\n") if request.path in ("/healthz", "/readyz") else web.Response(status=404)

    try:
        listener = listen(host, port)
    except OSError as error:
        raise Problem(f"cannot listen on {host}:{port}: {error.strerror}; choose another --http-address") from error
    await accept_forever(listener, web.Server(answer, access_log=None))


class SystemdNotifier:
    def __init__(self, enforcing: asyncio.Event) -> None:
        self._enforcing = enforcing
        self._address = os.environ.pop("NOTIFY_SOCKET", "")  # Child processes must not inherit it.
        if self._address.startswith("@"):
            self._address = "\0" + self._address[1:]

    async def run(self) -> None:
        if not self._address:
            return
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            await self._enforcing.wait()
            link.sendto(b"READY=1", self._address)
            while seconds := int(os.environ.get("WATCHDOG_USEC", "0")) / 3e6:
                link.sendto(b"WATCHDOG=1", self._address)
                await asyncio.sleep(seconds)
