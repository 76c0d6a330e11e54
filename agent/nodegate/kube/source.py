"""The cluster as a source of objects."""

import asyncio
from collections.abc import Iterable

from nodegate.model import kinds
from nodegate.model.cluster import Cluster

from .api import Api
from .reflector import Reflector


class ClusterSource:
    def __init__(self, api: Api, sink: kinds.Sink, watched: Iterable[kinds.Kind]) -> None:
        self.api = api
        self.reflectors = {kind: Reflector(api, kind, sink) for kind in watched}

    @property
    def is_current(self) -> bool:
        return all(each.watching for each in self.reflectors.values())

    @property
    def problem(self) -> str:
        return next((each.problem for each in self.reflectors.values() if each.problem), "")

    async def run(self) -> None:
        await asyncio.gather(*(each.run() for each in self.reflectors.values()))

    async def synced(self) -> None:
        for each in self.reflectors.values():
            await each.synced.wait()

    async def refresh(self, namespace: str, pod: str) -> None:
        """Read a pod, its Namespace and its policies afresh."""
        await asyncio.gather(
            self.reflectors[kinds.NAMESPACE].read(name=namespace),
            self.reflectors[kinds.POLICY].read(namespace),
            self.reflectors[kinds.POD].read(namespace, pod),
        )


async def snapshot(kubeconfig: str, wanted: Iterable[kinds.Kind], namespaces: Iterable[str] = ("",)) -> Cluster:
    """By default, of every namespace."""
    cluster = Cluster()
    scopes = ((kind, each) for kind in wanted for each in ([""] if kind in kinds.CLUSTER_WIDE else namespaces))
    async with Api(kubeconfig) as api:
        await asyncio.gather(*(Reflector(api, kind, cluster.apply).read(namespace) for kind, namespace in scopes))
    return cluster
