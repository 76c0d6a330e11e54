"""Backs off from a Service whose status another controller rewrites. No I/O: the time is passed in.

Having to write the same status twice means that someone has undone it. Each time, the pause before we write doubles.
"""

from dataclasses import dataclass
from typing import NamedTuple

from nodegate.model.objects import Service

from .status import Status

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5, 600


class Pause(NamedTuple):
    until: float
    has_just_begun: bool


@dataclass(slots=True)
class _LastWrite:
    service_uid: str
    status: Status
    times_undone: int
    paused_until: float | None = None  # None until this write is found to be undone.


class ContestedStatuses:
    def __init__(self) -> None:
        self._last_writes: dict[str, _LastWrite] = {}  # By the Service's key.

    def written(self, service: Service, status: Status) -> None:
        last = self._last_writes.get(service.key)
        times_undone = last.times_undone if last and last.status == status else 0
        self._last_writes[service.key] = _LastWrite(service.uid, status, times_undone)

    def forget(self, key: str) -> None:
        self._last_writes.pop(key, None)

    def pause_before_writing(self, service: Service, status: Status, now: float) -> Pause | None:
        """Call for a Service that does not show `status`. None means that it may be written now."""
        last = self._last_writes.get(service.key)
        if last is None or last.service_uid != service.uid or last.status != status:
            return None
        if last.paused_until is None:
            last.paused_until = now + min(_FIRST_PAUSE_SECONDS * 2**last.times_undone, _LONGEST_PAUSE_SECONDS)
            last.times_undone += 1
            return Pause(last.paused_until, has_just_begun=True)
        return Pause(last.paused_until, has_just_begun=False) if now < last.paused_until else None
