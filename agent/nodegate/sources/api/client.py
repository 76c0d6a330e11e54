"""Requests to the API server."""

import asyncio
import contextlib
import logging
import os
import ssl
import sys
import time
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

import aiohttp
import msgspec

from nodegate import __version__
from nodegate.model import names
from nodegate.model.errors import Problem

log = logging.getLogger(__name__)

JSON = "application/json"
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"
NO_ANSWER = 0  # In place of an HTTP status: nothing came, or nothing that could be read.

# When the credentials are read again: as a rule, after a failure to read them, and after the server refused them.
_RELOAD_SECONDS = 600
_RELOAD_AFTER_FAILURE_SECONDS = 30
_RELOAD_AFTER_REFUSAL_SECONDS = 2

_MAX_CONNECTIONS = 64
_READ_BUFFER_BYTES = 1 << 17
_MAX_RETRY_AFTER_SECONDS = 60
_MAX_QUOTED_BYTES = 200
_CALL_SILENCE_SECONDS = 5
_CONNECT_SECONDS = 5  # With the wait for a free connection, and the TLS handshake.


class ApiError(Problem):
    """`status` is an HTTP status, or NO_ANSWER."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message if status == NO_ANSWER else f"the API server answered {status}: {message}")
        self.status, self.retry_after = status, retry_after


class Status(msgspec.Struct):
    """The object in which the API server describes an error."""

    code: int = 0
    message: str = ""


class _Credentials(msgspec.Struct):
    """What the program in `credentials` prints."""

    server: str
    authority: str  # The CA's certificates, as PEM.
    identity: str  # Our certificate and key, as PEM.
    authorization: str  # The value of the HTTP header.
    verify: bool
    server_name: str | None
    proxy: str | None

    def tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self.authority or None)
        # Python's strict checks refuse certificates that Kubernetes' own clients accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if self.identity:
            # The ssl module takes a key only from a file, and this one is never on a disk.
            with open(os.memfd_create("identity"), "w") as file:
                print(self.identity, file=file, flush=True)
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


class Api:
    """With no kubeconfig it uses the pod's service account."""

    def __init__(self, kubeconfig: str) -> None:
        self._kubeconfig = kubeconfig
        connector = aiohttp.TCPConnector(limit=_MAX_CONNECTIONS)
        self._session = aiohttp.ClientSession(connector=connector, read_bufsize=_READ_BUFFER_BYTES)
        self._loading = asyncio.Lock()
        self._loaded_at = self._reload_at = 0.0

    async def __aenter__(self) -> Api:
        try:
            await self._load_credentials()
        except Problem:
            await self._session.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def _load_credentials(self) -> None:
        self._loaded_at = time.monotonic()
        command = (sys.executable, "-m", "nodegate.sources.api.credentials", self._kubeconfig)
        child = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
        output, error_output = await child.communicate()
        source = self._kubeconfig or "the pod's service account (outside a pod, give --kubeconfig or --manifests)"
        if child.returncode:
            reason = error_output.decode(errors="replace").strip()
            raise ApiError(NO_ANSWER, f"cannot read credentials from {source}: {reason}")
        credentials = msgspec.json.decode(output, type=_Credentials)
        try:
            self._tls_context, self._credentials = credentials.tls_context(), credentials
        except ssl.SSLError as error:
            raise ApiError(NO_ANSWER, f"a certificate or key in {source} is unusable: {error}") from error
        self._reload_at = self._loaded_at + _RELOAD_SECONDS

    async def _reload_credentials_if_due(self) -> None:
        # While one request waits for this, the others go on with the old credentials.
        if time.monotonic() > self._reload_at and not self._loading.locked():
            async with self._loading:
                try:
                    await self._load_credentials()
                except (ApiError, OSError) as error:
                    log.warning("the credentials in hand stay in use: %s", error)
                    self._reload_at = time.monotonic() + _RELOAD_AFTER_FAILURE_SECONDS

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        body: Any = None,
        content_type: str = "",
        *,
        silence: float,
        accept: str = JSON,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Give up after `silence` seconds in which nothing arrives."""
        await self._reload_credentials_if_due()
        credentials = self._credentials
        headers = {
            "User-Agent": f"{names.FIELD_MANAGER}/{__version__}",
            "Content-Type": content_type or JSON,
            "Accept": accept,
            "Accept-Encoding": "identity",
        }
        if credentials.authorization:
            headers["Authorization"] = credentials.authorization
        try:
            async with self._session.request(
                method,
                credentials.server.rstrip("/") + path,
                params=query,
                data=None if body is None else msgspec.json.encode(body),
                headers=headers,
                ssl=self._tls_context,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=silence),
            ) as response:
                if response.status >= HTTPStatus.BAD_REQUEST:
                    raise await self._refusal(response)
                yield response
        except TimeoutError as error:
            raise ApiError(NO_ANSWER, f"the API server at {credentials.server} does not answer") from error
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(NO_ANSWER, f"cannot reach the API server at {credentials.server}: {error}") from error

    async def _refusal(self, response: aiohttp.ClientResponse) -> ApiError:
        if response.status == HTTPStatus.UNAUTHORIZED:
            self._reload_at = self._loaded_at + _RELOAD_AFTER_REFUSAL_SECONDS
        body = await response.read()
        try:
            message = msgspec.json.decode(body, type=Status).message
        except msgspec.DecodeError:
            message = body[:_MAX_QUOTED_BYTES].decode(errors="replace")
        header = response.headers.get("Retry-After", "")
        retry_after = min(int(header), _MAX_RETRY_AFTER_SECONDS) if header.isdecimal() else 0
        return ApiError(response.status, message, retry_after)

    async def call(self, method: str, path: str, body: Any = None, content_type: str = "", **query: str) -> bytes:
        async with self.open(method, path, query, body, content_type, silence=_CALL_SILENCE_SECONDS) as response:
            return await response.read()
