"""Lists one kind of object, then watches it, and tells a sink of each change.

An open watch proves nothing: it can stall, and after a restore of the datastore the server accepts a version from
the future in silence. So everything is listed again whenever one of these happens:

- The watch breaks, or does not end when it should. The server is asked to end it every 20 s or so.
- A list shows a lower revision than the server has shown before.
- A list differs from the cache, and no event follows. A list of one item, which also counts the rest, is made
  every 20 s or so for this purpose.

A custom kind may be *absent*: its CRD is not installed, or we may not read it. It is then asked for every 5 s.
"""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable
from http import HTTPStatus

import msgspec

from nodegate.model import kinds
from nodegate.sources.decoding import wire
from nodegate.sources.decoding.items import decode, identify, unreadable
from nodegate.support.waiting import Backoff, until_one_ends

from .cache import EVERYTHING, Cache
from .client import NO_ANSWER, Api, ApiError, Status
from .listing import Lister

log = logging.getLogger(__name__)

_PERIOD_SECONDS = (18, 22)  # Of each watch request and each check, drawn at random so that agents spread out.
_OVERDUE_SECONDS = 4  # How long after its planned end a silent watch counts as stalled.
_EVENT_LAG_SECONDS = 2  # How long an event may arrive after a list that already showed its change.
_EARLY_END_SECONDS = 1  # How long before its planned end a watch may end without counting as broken.
_STABLE_SECONDS = 10  # After a list and watch that lasted so long, the backoff starts afresh.
_POLL_SECONDS = 5  # Between lists, while the server cannot be watched.
_CATCH_UP_SECONDS = 1  # How long `catch_up_to` waits for the watch before it lists.


class _Event(wire.Wire):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_Event).decode


class Reflector:
    """The sink may be told of an object that has not changed."""

    def __init__(self, api: Api, kind: kinds.Kind, sink: kinds.Sink, namespace: str = "", **selectors: str) -> None:
        self.kind = kind
        self.cache = Cache(kind, sink)
        self.synced = asyncio.Event()
        self.watching = False  # Whether the watch is open, and nothing has shown it to be stale.
        self.last_heard = time.monotonic()
        self.problem = ""
        self.relists = 0
        self.is_absent = False
        self._api, self._namespace, self._selectors = api, namespace, selectors
        self._lister = Lister(api, kind, namespace, selectors)
        self._progress = 0  # Counts the changes that the watch has delivered, and the lists that began a watch.
        self._found_stale = asyncio.Event()
        self._events_taken = asyncio.Event()
        self._catching_up = asyncio.Lock()

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            started, retry_after = time.monotonic(), 0.0
            try:
                await self._list_everything()
                await until_one_ends(self._watch_continuously(), self._check_periodically(), self._found_stale.wait())
            except ApiError as error:
                retry_after = error.retry_after
                if self.kind.is_custom and error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                    await self._found_absent(error)
                    retry_after = _POLL_SECONDS
                elif error.status != HTTPStatus.GONE:  # An expired version is routine.
                    self._set_problem(str(error))
            finally:
                self.watching = False
            if time.monotonic() - started > _STABLE_SECONDS:
                backoff.reset()
            await backoff.wait(retry_after)

    async def _found_absent(self, error: ApiError) -> None:
        if error.status == HTTPStatus.FORBIDDEN and await self._has_definition():
            # The objects that we know stay, since they still exist.
            self._set_problem(f"{error}; apply nodegate's RBAC rules again")
            stand_in = unreadable(self.kind, self.cache.version)
            self.cache.replace(stand_in.key, [stand_in], stand_in.version)
        else:
            self.problem = ""
            self.cache.forget_history()
            self.cache.replace(EVERYTHING, (), 0)
        self.is_absent = True
        self.synced.set()

    async def _has_definition(self) -> bool:
        """The server refuses before it looks for the CRD, but tells anyone which groups it has."""
        try:
            await self._api.call("GET", f"/apis/{self.kind.group}/{self.kind.version}")
        except ApiError as error:
            return error.status != HTTPStatus.NOT_FOUND
        return True

    async def refresh(self, namespace: str = "", name: str = "") -> None:
        """Catch up with the server on one object, one namespace or everything, without relying on the watch."""
        scope = f"{namespace}/{name}" if namespace and name else namespace or name
        progress = self._progress
        if namespace and not name and self.watching:
            # Usually nothing differs, and the versions are enough to tell.
            _, versions = await self._checking_revision(self._lister.versions(namespace))
            if self.watching and versions == self.cache.versions_in(scope):
                return
        revision, items = await self._checking_revision(self._lister.objects(namespace, name))
        if {item.key: item.version for item in items} != self.cache.versions_in(scope):
            self._expect_event(progress)
        self.cache.replace(scope, items, revision)

    async def catch_up_to(self, key: str) -> None:
        """Return once every change that is older than this object's last one has been taken in."""
        version = self.cache.versions.get(key, 0)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                while self.watching and not self.cache.is_complete_up_to(version):
                    self._events_taken.clear()
                    await self._events_taken.wait()
        if self.cache.is_complete_up_to(version):
            return
        async with self._catching_up:  # One list can serve all who wait.
            if not self.cache.is_complete_up_to(version):
                await self.refresh()

    def offer(self, body: bytes) -> None:
        """Take the answer to our own write, without waiting for the watch."""
        item = decode(self.kind, body)
        self.cache.replace(item.key, [item], item.version)

    async def _list_everything(self) -> None:
        """Return once the server can be watched from the version that was listed."""
        while True:
            watch_cache_revision = await self._lister.watch_cache_revision()
            revision, items = await self._checking_revision(self._lister.objects())
            self.cache.replace(EVERYTHING, items, revision)
            del items  # Most are duplicates of what the sink holds.
            self.cache.advance(revision)
            self._progress += 1
            self._found_stale.clear()
            self.last_heard = time.monotonic()
            if self.synced.is_set():
                self.relists += 1
            self.is_absent = False
            self.synced.set()
            if watch_cache_revision <= revision:
                return
            # A watch would replay the changes that the restore undid, and miss the new ones.
            self._set_problem(
                "the API server's cache is ahead of its datastore, as after a restore; restart the API server. "
                f"Until then everything is listed every {_POLL_SECONDS} s"
            )
            await asyncio.sleep(_POLL_SECONDS)

    async def _checking_revision[Listed](self, request: Awaitable[tuple[int, Listed]]) -> tuple[int, Listed]:
        """Make a list request. A consistent read is never older than what was seen before it began."""
        seen_before = self.cache.newest_revision
        revision, listed = await request
        if revision < seen_before:
            self.cache.forget_history()
            self._declare_stale(f"the datastore went back from revision {seen_before} to {revision}, as in a restore")
        self.cache.saw_revision(revision)
        return revision, listed

    async def _check_periodically(self) -> None:
        while True:
            await asyncio.sleep(random.uniform(*_PERIOD_SECONDS))
            progress = self._progress
            try:
                _, object_count = await self._checking_revision(self._lister.summary())
            except ApiError as error:
                if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                    continue  # A server that sheds load is not helped by a new list of everything.
                raise
            if object_count is not None and object_count != len(self.cache.versions):
                self._expect_event(progress)

    def _expect_event(self, progress_before_list: int) -> None:
        """A list has differed from the cache. That is harmless only if the watch was about to say so too."""

        def check() -> None:
            if self._progress == progress_before_list:
                self._declare_stale("the server has a change that the watch did not deliver")

        asyncio.get_running_loop().call_later(_EVENT_LAG_SECONDS, check)

    def _declare_stale(self, reason: str) -> None:
        self.watching = False
        self._set_problem(reason)
        self._found_stale.set()

    def _set_problem(self, reason: str) -> None:
        problem = f"the view of {self.kind.plural} may be stale: {reason}"
        if problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem

    async def _watch_continuously(self) -> None:
        while not self._found_stale.is_set():
            seconds, opened = random.randint(*_PERIOD_SECONDS), time.monotonic()
            try:
                await self._watch(seconds)
            except ApiError as error:
                has_gone_silent = self.watching and isinstance(error.__cause__, TimeoutError)
                if not has_gone_silent:
                    raise
                self._declare_stale("the watch has stayed silent past its planned end")
            if time.monotonic() - opened < seconds - _EARLY_END_SECONDS and not self._found_stale.is_set():
                self._declare_stale("the server ended the watch early")

    async def _watch(self, seconds: int) -> None:
        query = self._selectors | {
            "watch": "1",
            "allowWatchBookmarks": "true",  # One comes just before the end, and keeps our version from expiring.
            "resourceVersion": str(self.cache.version),
            "timeoutSeconds": str(seconds),
        }
        path = self.kind.path(self._namespace)
        async with self._api.open("GET", path, query, silence=seconds + _OVERDUE_SECONDS) as response:
            if self._found_stale.is_set():
                return
            if self.problem:
                log.info("watching %s again", self.kind.plural)
            self.watching, self.problem = True, ""
            self.last_heard = time.monotonic()
            unfinished_line = b""
            async for chunk in response.content.iter_any():
                if self._found_stale.is_set():
                    return
                self.last_heard = time.monotonic()
                *lines, unfinished_line = (unfinished_line + chunk).split(b"\n")
                for line in lines:
                    self._take_event(line)
                self._events_taken.set()
                await asyncio.sleep(0)  # A long burst must not keep a CNI request waiting.

    def _take_event(self, line: bytes) -> None:
        try:
            event = _decode_event(line)
        except msgspec.DecodeError as error:
            raise ApiError(NO_ANSWER, f"a watch event is not JSON: {error}") from error
        match event.type:
            case "ERROR":
                status = msgspec.json.decode(event.object, type=Status)
                raise ApiError(status.code, status.message)
            case "BOOKMARK":
                self.cache.advance(identify(event.object).version)
            case "DELETED":
                self._progress += 1
                identity = identify(event.object)
                self.cache.watch_deleted(identity.key, identity.version)
            case _:
                self._progress += 1
                self.cache.watch_changed(decode(self.kind, event.object))
