"""The cluster as a source of objects."""

import asyncio
from collections.abc import Collection, Iterable

from nodegate.model import kinds
from nodegate.model.cluster import Cluster
from nodegate.model.directory import OwnerChange
from nodegate.support.waiting import until_one_ends

from .client import Api
from .reflector import Reflector

_REFRESHES_AT_ONCE = 4  # So that a burst of new pods reuses a few connections, and leaves the rest to the watches.


class ClusterSource:
    has_real_uids = True

    def __init__(self, api: Api, sink: kinds.Sink, watched: Iterable[kinds.Kind]) -> None:
        self.api = api
        self.reflectors = {kind: Reflector(api, kind, sink) for kind in watched}
        self._refreshing = asyncio.Semaphore(_REFRESHES_AT_ONCE)

    @property
    def is_current(self) -> bool:
        return all(reflector.watching or reflector.is_absent for reflector in self.reflectors.values())

    @property
    def problem(self) -> str:
        for reflector in self.reflectors.values():
            if reflector.problem:
                return reflector.problem
        return ""

    async def run(self) -> None:
        await until_one_ends(*(reflector.run() for reflector in self.reflectors.values()))

    async def synced(self) -> None:
        for reflector in self.reflectors.values():
            await reflector.synced.wait()

    def follow_owners(self, changes: Iterable[OwnerChange]) -> None:
        """The cluster's own controller makes the EndpointSlices."""

    async def refresh(self, namespace: str, pod: str) -> None:
        """Catch up with the server on a pod, its Namespace and its policies, whatever the watches do.

        Each caller makes its own requests: one that began earlier could miss a policy made since.
        """
        async with self._refreshing:
            await asyncio.gather(
                self.reflectors[kinds.NAMESPACE].refresh(name=namespace),
                self.reflectors[kinds.POLICY].refresh(namespace),
                self.reflectors[kinds.POD].refresh(namespace, pod),
            )
        # Before this pod existed, another node may have reused the address of a pod that its policies allow. That
        # node did not wait for ours, which had no such policy in force. So every older change of a pod must be here.
        await self.reflectors[kinds.POD].catch_up_to(f"{namespace}/{pod}")


async def snapshot(kubeconfig: str, wanted: Iterable[kinds.Kind], namespaces: Collection[str] | None = None) -> Cluster:
    """List these kinds once. By default, in every namespace."""
    cluster = Cluster()
    async with Api(kubeconfig) as api:
        lists = []
        for kind in wanted:
            if namespaces is None or kind in kinds.CLUSTER_WIDE:
                lists.append(Reflector(api, kind, cluster.apply).refresh())
            else:
                lists += [Reflector(api, kind, cluster.apply).refresh(namespace) for namespace in namespaces]
        await asyncio.gather(*lists)
    return cluster
