"""Requests to the API server."""

import asyncio
import contextlib
import logging
import os
import ssl
import sys
import time
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import msgspec

from nodegate import __version__
from nodegate.model import names
from nodegate.model.errors import Problem

log = logging.getLogger(__name__)

JSON = "application/json"
MERGE, STRATEGIC = "application/merge-patch+json", "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"
_CREDENTIALS_LAST, _CREDENTIALS_RETRY = 600, 30
_CREDENTIALS_AT_MOST_EVERY = 2
_CONNECT_SECONDS = 5  # With the wait for a free connection, and the TLS handshake.


class ApiError(Problem):
    """`status` is 0 where no answer came."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(f"the API server answered {status}: {message}" if status else message)
        self.status, self.retry_after = status, retry_after


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class _Credentials(msgspec.Struct):
    server: str
    authority: str
    identity: str
    authorization: str
    verify: bool
    server_name: str | None
    proxy: str | None

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self.authority or None)
        # Python's strict checks refuse certificates that Kubernetes' own clients accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if self.identity:
            with open(os.memfd_create("identity"), "w") as file:
                print(self.identity, file=file, flush=True)
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


class Api:
    """With no kubeconfig it uses the pod's service account."""

    def __init__(self, kubeconfig: str) -> None:
        self._kubeconfig = kubeconfig
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=64), read_bufsize=1 << 17)
        self._loading = asyncio.Lock()
        self._loaded_at = self._expires = 0.0

    async def __aenter__(self) -> Api:
        try:
            await self._load()
        except Problem:
            await self._session.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def _load(self) -> None:
        self._loaded_at = time.monotonic()
        command = (sys.executable, "-m", "nodegate.sources.api.credentials", self._kubeconfig)
        child = await asyncio.create_subprocess_exec(*command, stdout=-1, stderr=-1)
        output, complaint = await child.communicate()
        source = self._kubeconfig or "the pod's service account (outside a pod, give --kubeconfig or --manifests)"
        if child.returncode:
            raise ApiError(0, f"cannot read credentials from {source}: {complaint.decode(errors='replace').strip()}")
        credentials = msgspec.json.decode(output, type=_Credentials)
        try:
            self._context, self._credentials = credentials.context(), credentials
        except ssl.SSLError as error:
            raise ApiError(0, f"a certificate or key in {source} is unusable: {error}") from error
        self._expires = self._loaded_at + _CREDENTIALS_LAST

    async def _renew(self) -> None:
        # Others go on with the credentials in hand.
        if time.monotonic() > self._expires and not self._loading.locked():
            async with self._loading:
                try:
                    await self._load()
                except (ApiError, OSError) as error:
                    log.warning("the credentials in hand stay in use: %s", error)
                    self._expires = time.monotonic() + _CREDENTIALS_RETRY

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        body: Any = None,
        form: str = "",
        *,
        silence: float,
        accept: str = JSON,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Give up after `silence` seconds in which nothing arrives."""
        await self._renew()
        known = self._credentials
        headers = {
            "User-Agent": f"{names.FIELD_MANAGER}/{__version__}",
            "Content-Type": form or JSON,
            "Accept": accept,
            "Accept-Encoding": "identity",
        }
        try:
            async with self._session.request(
                method,
                known.server.rstrip("/") + path,
                params=query,
                data=None if body is None else msgspec.json.encode(body),
                headers=headers | ({"Authorization": known.authorization} if known.authorization else {}),
                ssl=self._context,
                server_hostname=known.server_name,
                proxy=known.proxy,
                timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=silence),
            ) as response:
                if response.status >= 400:
                    raise await self._refusal(response)
                yield response
        except TimeoutError as error:
            raise ApiError(0, f"the API server at {known.server} does not answer") from error
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, f"cannot reach the API server at {known.server}: {error}") from error

    async def _refusal(self, response: aiohttp.ClientResponse) -> ApiError:
        if response.status == 401:
            self._expires = self._loaded_at + _CREDENTIALS_AT_MOST_EVERY
        text, wait = await response.read(), response.headers.get("Retry-After", "")
        try:
            message = msgspec.json.decode(text, type=Status).message
        except msgspec.DecodeError:
            message = text[:200].decode(errors="replace")
        return ApiError(response.status, message, min(int(wait), 60) if wait.isdecimal() else 0)

    async def call(self, method: str, path: str, body: Any = None, form: str = "", **query: str) -> bytes:
        async with self.open(method, path, query, body, form, silence=5) as response:
            return await response.read()
