"""Kubernetes events. An event's name follows from what it says, so that a repeat is not stored twice."""

from datetime import UTC, datetime
from http import HTTPStatus

from nodegate.model import kinds, names
from nodegate.model.digest import digest
from nodegate.support import failures

from .client import Api, ApiError

_MAX_NAME_PREFIX = 200  # With the digest, a name stays within 253 characters.
_MAX_MESSAGE = 1000


def timestamp(precision: str = "seconds") -> str:
    return datetime.now(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


async def record(
    api: Api,
    node: str,
    kind: kinds.Kind,
    key: str,
    uid: str,
    reason: str,
    message: str,
    *,
    warning: bool = True,
    occasion: str = "",
) -> None:
    """The same event is stored again only for another `occasion`.

    A failure is logged and counted, and not raised: nothing depends on an event.
    """
    namespace, _, name = key.rpartition("/")
    event = {
        "metadata": {"name": f"{name[:_MAX_NAME_PREFIX].rstrip('.-')}.{digest(uid, reason, message + occasion)}"},
        "involvedObject": {"apiVersion": "v1", "kind": kind.name, "namespace": namespace, "name": name, "uid": uid},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:_MAX_MESSAGE],
        "source": {"component": names.FIELD_MANAGER, "host": node},
        "count": 1,
        "firstTimestamp": timestamp(),
        "lastTimestamp": timestamp(),
    }
    try:
        await api.call("POST", f"/api/v1/namespaces/{namespace or 'default'}/events", event)
    except ApiError as error:
        if error.status != HTTPStatus.CONFLICT:  # A conflict means that it is recorded already.
            failures.API_WRITES.failed("event", f"cannot record an event on {kind.name} {key}", error)
            return
    failures.API_WRITES.resolved("event")
