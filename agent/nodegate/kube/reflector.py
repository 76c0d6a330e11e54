"""Lists one kind of object, then watches it, and tells a sink of each change."""

import asyncio
import logging
import random
import time

import msgspec

from nodegate.model import kinds, wire
from nodegate.model.objects import Object, Policy, Selector
from nodegate.waiting import Backoff

from .api import Api, ApiError, Status

log = logging.getLogger(__name__)

_PAGE = 500
_SILENCE = 90  # The server sends a bookmark every minute.


class _ListMetadata(wire.Wire):
    resource_version: str = "0"
    continue_token: str = msgspec.field(name="continue", default="")


class _Page(wire.Wire):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class _Event(wire.Wire):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_Event).decode


class Reflector:
    def __init__(self, api: Api, kind: kinds.Kind, sink: kinds.Sink, namespace: str = "", **selectors: str) -> None:
        self.kind = kind
        self.synced = asyncio.Event()
        self.watching = False
        self.last_heard = time.monotonic()
        self.problem = ""
        self.versions: dict[str, int] = {}
        self._api, self._sink, self._namespace, self._selectors = api, sink, namespace, selectors
        self._decode = msgspec.json.Decoder(kind.wire).decode
        self.version = 0
        # A key, a namespace or everything that was read ahead of the watch: older news of it is ignored.
        self._floors: dict[str, int] = {}

    async def run(self) -> None:
        backoff, listed = Backoff(), False
        while True:
            started = time.monotonic()
            try:
                if not listed:
                    self._floors.clear()
                    self.version, listed = await self.read(self._namespace), True
                    self.synced.set()
                await self._watch()
                retry_after = 0.0
            except ApiError as error:
                listed, retry_after = listed and error.status != 410, error.retry_after
                if error.status != 410 and str(error) != self.problem:
                    self.problem = str(error)
                    log.warning("cannot watch %s, and will keep trying: %s", self.kind.plural, error)
            self.watching = False
            if time.monotonic() - started > 10:
                backoff.reset()
            await backoff.wait(retry_after)

    async def read(self, namespace: str = "", name: str = "") -> int:
        """Read afresh everything, one namespace's objects, or one object. Return the version that was read."""
        scope = "/".join(filter(None, (namespace, name)))
        query = self._selectors | ({"fieldSelector": f"metadata.name={name}"} if name else {}) | {"limit": str(_PAGE)}
        seen: set[str] = set()
        while True:
            body = await self._api.call("GET", self.kind.path(namespace), silence=5 if scope else 60, **query)
            try:
                page = msgspec.json.decode(body, type=_Page)
            except msgspec.DecodeError as error:
                raise ApiError(0, f"the list of {self.kind.plural} is not JSON: {error}") from error
            version = int(page.metadata.resource_version)
            if version <= self.version and self.watching:  # The watch has told all this, and more.
                return version
            seen.update(self._take(each, version) for each in page.items or ())
            if not page.metadata.continue_token:
                break
            query["continue"] = page.metadata.continue_token
        # Deletions come last, so that a replaced policy leaves no gap.
        known = [scope] if name else [each for each in self.versions if not scope or each.startswith(f"{scope}/")]
        for key in known:
            if key not in seen:
                self._remove(key, version)
        self._floors[scope] = max(version, self._floors.get(scope, 0))
        self.last_heard = time.monotonic()
        return version

    def offer(self, body: bytes) -> None:
        """Take the answer to our own write, without waiting for the watch."""
        metadata = msgspec.json.decode(body, type=wire.Object).metadata
        if (version := int(metadata.resource_version)) > self.version:
            self._take(body, version)
            self._floors[metadata.key] = max(version, self._floors.get(metadata.key, 0))

    async def _watch(self) -> None:
        query = {
            "watch": "1",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(self.version),
            "timeoutSeconds": str(random.randrange(900, 1800)),
        }
        path = self.kind.path(self._namespace)
        async with self._api.open("GET", path, self._selectors | query, silence=_SILENCE) as response:
            if self.problem:
                log.info("watching %s again", self.kind.plural)
            self.watching, self.problem, rest = True, "", b""
            async for chunk in response.content.iter_any():
                self.last_heard = time.monotonic()
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    self._event(line)
                self._floors = {key: each for key, each in self._floors.items() if each > self.version}
                await asyncio.sleep(0)  # A long burst must not keep a CNI request waiting.

    def _event(self, line: bytes) -> None:
        try:
            event = _decode_event(line)
        except msgspec.DecodeError as error:
            raise ApiError(0, f"a watch event is not JSON: {error}") from error
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            # A server that was restored from a backup does not know our version: that needs a new list too.
            raise ApiError(410 if "resource version" in status.message else status.code, status.message)
        if event.type in ("ADDED", "MODIFIED"):
            self._take(event.object, None)
            return
        metadata = msgspec.json.decode(event.object, type=wire.Object).metadata
        self.version = int(metadata.resource_version)
        if event.type == "DELETED":
            self._remove(metadata.key, self.version)

    def _is_outdated(self, key: str, as_of: int) -> bool:
        floors = self._floors
        return bool(floors) and as_of < max(floors.get(each, 0) for each in (key, key.partition("/")[0], ""))

    def _take(self, raw: bytes | msgspec.Raw, as_of: int | None) -> str:
        source, problem = None, None
        try:
            metadata = (source := self._decode(raw)).metadata
        except msgspec.ValidationError as error:
            metadata, problem = msgspec.json.decode(raw, type=wire.Object).metadata, error
        key, version = metadata.key, int(metadata.resource_version)
        if as_of is None:
            as_of = self.version = version
        if self.versions.get(key) != version and not self._is_outdated(key, as_of):
            try:
                found = self._unreadable(key, problem) if problem else self.kind.read(source)
            except ValueError as error:
                found = self._unreadable(key, error)
            self.versions[found.key if found else key] = version
            self._sink(self.kind, key, found)
        return key

    def _unreadable(self, key: str, error: Exception) -> Object | None:
        if self.kind is kinds.POLICY:
            return Policy(key=key, selector=Selector(), rules={"ingress": (), "egress": ()}, problem=str(error))
        log.error("%s %s is left out, because it cannot be read: %s", self.kind.name, key, error)
        return None

    def _remove(self, key: str, as_of: int) -> None:
        if not self._is_outdated(key, as_of) and self.versions.pop(key, None) is not None:
            self._sink(self.kind, key, None)
