"""What the agent needs of a source of objects. A source passes each object to the sink that it was given."""

from collections.abc import Iterable
from typing import Protocol

from nodegate.model.directory import OwnerChange


class Source(Protocol):
    has_real_uids: bool  # Whether a pod's UID here is the one that the container runtime knows.

    @property
    def is_current(self) -> bool:
        """Whether nothing suggests that a change has been missed."""

    @property
    def problem(self) -> str:
        """Why objects may be missing or stale, or nothing."""

    async def run(self) -> None:
        """Follow the objects until cancelled."""

    async def synced(self) -> None:
        """Return once every object has been passed on."""

    async def refresh(self, namespace: str, pod: str) -> None:
        """Catch up on a pod, its Namespace and its policies, without relying on any notification."""

    def follow_owners(self, changes: Iterable[OwnerChange]) -> None:
        """Pass on the objects that the source itself derives from pods' addresses."""
