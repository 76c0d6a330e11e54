"""The I/O that `lifecycle` and `quarantine` ask for. `local_pods` performs it in the same order."""

import enum
from dataclasses import dataclass

from nodegate.model.objects import Attachment, Pod


@dataclass(frozen=True)
class SaveAttachment:
    attachment: Attachment


@dataclass(frozen=True)
class RemoveAttachment:
    pod_uid: str


@dataclass(frozen=True)
class SaveConfirmations:
    pass


@dataclass(frozen=True)
class ScheduleCommit:
    cause: str


@dataclass(frozen=True)
class PublishAddresses:
    """Write the attachment's addresses to the pod's condition, for other nodes to read."""

    pod_uid: str


@dataclass(frozen=True)
class ReportMissedAdd:
    pod: Pod


class Deferred(enum.Enum):
    """Work that is done once, a moment after any number of requests."""

    SAVE_CONFIRMATIONS = enum.auto()
    REVIEW_CONDITIONS = enum.auto()
    REVIEW_SANDBOXES = enum.auto()
    ASK_UNCONFIRMED_NODES = enum.auto()


type Effect = (
    SaveAttachment
    | RemoveAttachment
    | SaveConfirmations
    | ScheduleCommit
    | PublishAddresses
    | ReportMissedAdd
    | Deferred
)
