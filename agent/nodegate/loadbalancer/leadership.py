"""Takes part in the election, and runs a `Leader` for each term that this agent wins."""

from collections.abc import Iterable

from nodegate.model.cluster import Cluster
from nodegate.model.settings import Settings
from nodegate.sources.api.source import ClusterSource

from .election import Election
from .eligibility import Eligibility
from .leader import Leader


class Leadership:
    def __init__(
        self, settings: Settings, cluster: Cluster, eligibility: Eligibility, source: ClusterSource, namespace: str
    ) -> None:
        self._settings, self._cluster, self._eligibility = settings, cluster, eligibility
        self._source, self._lease_namespace = source, namespace
        self._election = Election(source.api, namespace, settings.node)
        self._leader: Leader | None = None

    @property
    def leader_name(self) -> str:
        """The node whose agent leads. It is empty while none does."""
        return self._election.candidacy.leader

    async def run(self) -> None:
        await self._election.run(self._lead)

    def services_changed(self, keys: Iterable[str]) -> None:
        if self._leader:
            self._leader.services_changed(keys)

    async def _lead(self) -> None:
        self._leader = Leader(self._settings, self._cluster, self._eligibility, self._source, self._lease_namespace)
        try:
            await self._leader.run()
        finally:
            self._leader = None
