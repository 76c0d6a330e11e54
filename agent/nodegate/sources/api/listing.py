"""The list requests for one kind. All but `watch_cache_revision` are consistent reads of the datastore."""

from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from nodegate.model import kinds
from nodegate.sources.decoding import wire
from nodegate.sources.decoding.items import Item, decode, identify

from .client import JSON, NO_ANSWER, Api, ApiError

_PAGE_SIZE = 500
_METADATA_ONLY = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, {JSON}"
_SHORT_SILENCE_SECONDS = 5
_LONG_SILENCE_SECONDS = 20  # A busy server may keep a list of everything in its queue for 15 s.


class _ListMetadata(wire.Wire):
    resource_version: str
    continue_token: str = msgspec.field(name="continue", default="")
    remaining_item_count: int | None = None


class _Page(wire.Wire):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None

    @property
    def revision(self) -> int:
        return int(self.metadata.resource_version)


class Summary(NamedTuple):
    revision: int
    object_count: int | None  # The server does not count where a selector applies.


class Lister:
    """`namespace` and `selectors` limit every request."""

    def __init__(self, api: Api, kind: kinds.Kind, namespace: str, selectors: dict[str, str]) -> None:
        self._api, self._kind, self._namespace, self._selectors = api, kind, namespace, selectors

    async def objects(self, namespace: str = "", name: str = "") -> tuple[int, list[Item]]:
        """Return the revision that was read, and the objects."""
        revision, items = 0, list[Item]()
        async for page in self._pages(namespace, name, JSON):
            revision = page.revision
            items += (decode(self._kind, raw) for raw in page.items or ())
        return revision, items

    async def versions(self, namespace: str) -> tuple[int, dict[str, int]]:
        """Return the revision that was read, and the version of each object."""
        revision, versions = 0, dict[str, int]()
        async for page in self._pages(namespace, "", _METADATA_ONLY):
            revision = page.revision
            for raw in page.items or ():
                identity = identify(raw)
                versions[identity.key] = identity.version
        return revision, versions

    async def summary(self) -> Summary:
        """It fetches one object's metadata, however many objects there are."""
        page = await self._page(
            self._namespace, self._selectors | {"limit": "1"}, _METADATA_ONLY, _LONG_SILENCE_SECONDS
        )
        remaining = page.metadata.remaining_item_count if page.metadata.continue_token else 0
        if remaining is None:
            return Summary(page.revision, None)
        return Summary(page.revision, len(page.items or ()) + remaining)

    async def watch_cache_revision(self) -> int:
        """The revision of the API server's own cache, from which it serves watches."""
        # Version 0 asks the cache, which ignores `limit`. So this names one object, which need not exist.
        query = {"resourceVersion": "0", "fieldSelector": "metadata.name=nodegate"}
        namespace = "" if self._kind in kinds.CLUSTER_WIDE else self._namespace or "default"
        page = await self._page(namespace, query, _METADATA_ONLY, _SHORT_SILENCE_SECONDS)
        return page.revision

    async def _pages(self, namespace: str, name: str, accept: str) -> AsyncIterator[_Page]:
        query = self._selectors | {"limit": str(_PAGE_SIZE)}
        if name:
            query["fieldSelector"] = f"metadata.name={name}"
        silence = _SHORT_SILENCE_SECONDS if namespace or name else _LONG_SILENCE_SECONDS
        while True:
            page = await self._page(namespace or self._namespace, query, accept, silence)
            yield page
            if not page.metadata.continue_token:
                return
            query["continue"] = page.metadata.continue_token

    async def _page(self, namespace: str, query: dict[str, str], accept: str, silence: float) -> _Page:
        async with self._api.open("GET", self._kind.path(namespace), query, silence=silence, accept=accept) as response:
            body = await response.read()
        try:
            return msgspec.json.decode(body, type=_Page)
        except msgspec.DecodeError as error:
            raise ApiError(NO_ANSWER, f"the list of {self._kind.plural} cannot be read: {error}") from error
