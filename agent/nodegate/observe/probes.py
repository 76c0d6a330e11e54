"""/healthz, /readyz and /metrics, and the same signs of life for systemd."""

import asyncio
import os
import socket
from collections.abc import Callable
from http import HTTPStatus

import prometheus_client
from aiohttp import web

from nodegate.model.errors import Problem
from nodegate.support.accepting import accept_forever, listen

_METRICS_CONTENT_TYPE = "text/plain; version=0.0.4"
_SIGNS_PER_WATCHDOG_PERIOD = 3


async def serve(host: str, port: int, why_unready: Callable[[], str]) -> None:
    async def answer(request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz":
                if reason := why_unready():
                    return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE, text=f"{reason}\n")
                return web.Response(text="ok\n")
            case "/metrics":
                body = prometheus_client.generate_latest()
                return web.Response(body=body, headers={"Content-Type": _METRICS_CONTENT_TYPE})
            case _:
                return web.Response(status=HTTPStatus.NOT_FOUND)

    try:
        listener = listen(host, port)
    except OSError as error:
        raise Problem(f"cannot listen on {host}:{port}: {error.strerror}; choose another --http-address") from error
    await accept_forever(listener, web.Server(answer, access_log=None))


class SystemdNotifier:
    """Speaks the protocol of sd_notify(3)."""

    def __init__(self, enforcing: asyncio.Event) -> None:
        self._enforcing = enforcing
        self._address = os.environ.pop("NOTIFY_SOCKET", "")  # Child processes must not inherit it.
        if self._address.startswith("@"):  # An abstract socket.
            self._address = "\0" + self._address[1:]

    async def run(self) -> None:
        if not self._address:
            return
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            await self._enforcing.wait()
            systemd.sendto(b"READY=1", self._address)
            watchdog_seconds = int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6
            if not watchdog_seconds:
                return
            while True:
                systemd.sendto(b"WATCHDOG=1", self._address)
                await asyncio.sleep(watchdog_seconds / _SIGNS_PER_WATCHDOG_PERIOD)
