"""What other folders may ask of the daemon's parts. `daemon` imports those folders, so they cannot import it."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from nodegate_dataplane.netlink.links import Host, Link


class Commits(Protocol):
    """See `daemon.commit_loop`."""

    enforcing: asyncio.Event
    problem: str

    def schedule(self, cause: str) -> None: ...

    def commit_now(self, cause: str) -> bool: ...

    async def until_committed(self, is_true: Callable[[], bool]) -> None: ...


class Records(Protocol):
    """See `daemon.store`."""

    def names(self, prefix: str) -> list[str]: ...

    def read(self, name: str, shape: Any) -> Any: ...

    def write(self, name: str, value: object) -> None: ...

    def try_write(self, name: str, value: object) -> None: ...

    def remove(self, name: str) -> None: ...


class HostView(Protocol):
    """See `daemon.host_follower`."""

    host: Host

    @property
    def problem(self) -> str: ...

    def update(self) -> None: ...

    def filter_bridges(self) -> None: ...

    def uplink(self) -> Link | None: ...


class Sweeps(Protocol):
    """See `daemon.sweeper`."""

    async def until_cleared(self, addresses: Iterable[str]) -> None: ...

    def after_service_sweeps(self, action: Callable[[], None]) -> None: ...
