"""Keeps each local pod's address condition equal to its attachment, where other nodes need that."""

import asyncio

from nodegate.model import kinds, names
from nodegate.model.directory import AddressDirectory
from nodegate.model.objects import Pod, Published
from nodegate.sources.api.client import STRATEGIC, Api, ApiError
from nodegate.sources.api.events import timestamp
from nodegate.support import failures
from nodegate.support.waiting import Backoff


class Publisher:
    def __init__(self, api: Api, directory: AddressDirectory) -> None:
        self._api, self._directory = api, directory
        self._writers: dict[str, asyncio.Task[None]] = {}

    def publish(self, uid: str) -> asyncio.Task[None]:
        """Return a task that ends when the condition shows the pod's present attachment, or the pod is gone."""
        if uid not in self._writers:
            self._writers[uid] = asyncio.create_task(self._write(uid))
        return self._writers[uid]

    async def _write(self, uid: str) -> None:
        backoff, written = Backoff(), None
        try:
            while (attachment := self._directory.attachments.get(uid)) and attachment.published != written:
                pod = attachment.pod
                try:
                    await _write_condition(self._api, pod, attachment.published)
                    written = attachment.published
                except ApiError as error:
                    if error.status in (404, 409, 422) and not self._directory.current(pod):
                        return
                    if not _says_pod_is_gone(error):
                        summary = f"cannot publish the addresses of {pod.key} yet"
                        failures.API_WRITES.failed("pod_condition", summary, error, uid)
                    await backoff.wait(error.retry_after)
        finally:
            failures.API_WRITES.resolved("pod_condition", uid)
            del self._writers[uid]


async def _write_condition(api: Api, pod: Pod, published: Published) -> None:
    condition = {
        "type": names.ADDRESSES_CONDITION,
        "status": str(bool(published.addresses)),
        "message": str(published),
        "lastTransitionTime": timestamp(),
    }
    # The UID makes the server refuse the write if the name now belongs to another pod.
    patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
    await api.call("PATCH", f"{kinds.POD.path(pod.namespace, pod.name)}/status", patch, STRATEGIC)


def _says_pod_is_gone(error: ApiError) -> bool:
    """An admission policy also refuses with 422, so that status counts only where it is about the pod's UID."""
    return error.status in (404, 409) or (error.status == 422 and "metadata.uid" in str(error))
