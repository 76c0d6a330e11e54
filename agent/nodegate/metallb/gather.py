"""Fetches the objects to convert, from files or from a cluster."""

from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec

from nodegate.model import names
from nodegate.model.errors import Problem
from nodegate.sources.api.client import NO_ANSWER, Api, ApiError
from nodegate.sources.decoding import read_core, read_service, wire
from nodegate.sources.files.documents import read_documents
from nodegate.sources.files.folder import walk

from . import inventory
from .findings import Findings, Level
from .objects import (
    BGP_ADVERTISEMENT,
    GROUP,
    L2_ADVERTISEMENT,
    POOL,
    USUAL_NAMESPACE,
    ClusterFacts,
    Document,
    LabelledService,
)

_SILENCE_SECONDS = 20
_CONVERTED_PATHS = {
    POOL: "v1beta1/ipaddresspools",
    L2_ADVERTISEMENT: "v1beta1/l2advertisements",
    BGP_ADVERTISEMENT: "v1beta1/bgpadvertisements",
}
_REPORTED_PATHS = {
    inventory.PEER: "v1beta2/bgppeers",
    inventory.BFD_PROFILE: "v1beta1/bfdprofiles",
    inventory.COMMUNITY: "v1beta1/communities",
    inventory.LEGACY_POOL: "v1beta1/addresspools",
}


def from_files(root: Path, findings: Findings) -> list[Document]:
    documents: list[Document] = []
    for _, paths in walk(root):
        for path in paths:
            try:
                for line, value in read_documents(path):
                    documents += _objects_in(value, f"{path}:{line}", findings)
            except Problem as error:
                findings.add(Level.ERROR, "", f"{error} (the rest of this file is left out)")
    return documents


def _objects_in(value: Any, origin: str, findings: Findings, implied_kind: str = "") -> Iterator[Document]:
    if not isinstance(value, dict):
        findings.add(Level.ERROR, origin, "left out, since it is no Kubernetes object with apiVersion and kind")
        return
    kind = str(value.get("kind") or implied_kind)
    if isinstance(value.get("items"), list):  # Whatever its kind, so that a misspelt List hides nothing.
        for item in value["items"]:
            yield from _objects_in(item, origin, findings, kind.removesuffix("List"))
    elif kind.endswith("List") and not value.get("items"):
        return
    elif kind:
        yield Document(kind, value, origin)
    elif value.keys() & {"spec", "metadata", "items"}:  # Anything else is no object, such as a chart's values.
        findings.add(Level.ERROR, origin, "left out, since the object has no kind")


class _List[Item](msgspec.Struct):
    items: list[Item] | None = None


class _ClusterReader:
    def __init__(self, api: Api, findings: Findings) -> None:
        self._api, self._findings = api, findings

    async def required[Item](self, path: str, item_type: type[Item]) -> list[Item]:
        """A kind whose CRD is not installed has no objects."""
        try:
            async with self._api.open("GET", path, {}, silence=_SILENCE_SECONDS) as response:
                body = await response.read()
            return msgspec.json.decode(body, type=_List[item_type]).items or []  # type: ignore[valid-type]
        except msgspec.DecodeError as error:
            raise ApiError(NO_ANSWER, f"the list {path} cannot be read: {error}") from error
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return []
            raise

    async def optional[Item](self, path: str, item_type: type[Item]) -> list[Item] | None:
        """For a list that the pools can be printed without."""
        try:
            return await self.required(path, item_type)
        except ApiError as error:
            self._findings.add(Level.DIFFERS, path, f"not checked, so more may differ than is said here: {error}")
            return None


async def from_cluster(kubeconfig: str, findings: Findings) -> tuple[list[Document], ClusterFacts]:
    async with Api(kubeconfig) as api:
        reader = _ClusterReader(api, findings)
        documents: list[Document] = []
        for kind, path in _CONVERTED_PATHS.items():
            documents += (Document(kind, body) for body in await reader.required(f"/apis/{GROUP}/{path}", dict))
        reported = {
            kind: await reader.optional(f"/apis/{GROUP}/{path}", dict) for kind, path in _REPORTED_PATHS.items()
        }
        for kind, bodies in reported.items():
            documents += (Document(kind, body) for body in bodies or ())
        for namespace in sorted({USUAL_NAMESPACE, *(document.namespace for document in documents)}):
            config_maps = await reader.optional(f"/api/v1/namespaces/{namespace}/configmaps", dict)
            documents += (Document(inventory.CONFIG_MAP, body) for body in config_maps or ())
        nodes = await reader.optional("/api/v1/nodes", wire.Node)
        namespaces = await reader.optional("/api/v1/namespaces", wire.Object)
        services = await reader.optional("/api/v1/services", wire.Service)

    labels_by_namespace = {source.metadata.name: read_core.namespace(source).labels for source in namespaces or ()}

    def labelled(source: wire.Service) -> LabelledService:
        namespace = source.metadata.namespace
        namespace_labels = labels_by_namespace.get(namespace, {names.NAMESPACE_NAME: namespace})
        return LabelledService(read_service.service(source), source.metadata.labels or {}, namespace_labels)

    load_balancers = None
    if services is not None and namespaces is not None:
        load_balancers = [labelled(source) for source in services if source.spec.type == "LoadBalancer"]
    return documents, ClusterFacts(
        nodes=None if nodes is None else list(map(read_core.node, nodes)),
        namespace_labels=None if namespaces is None else list(labels_by_namespace.values()),
        load_balancers=load_balancers,
        has_every_peer=reported[inventory.PEER] is not None,
    )
