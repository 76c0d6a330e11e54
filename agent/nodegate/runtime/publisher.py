"""Keeps each local pod's address condition equal to its attachment, where other nodes need that."""

import asyncio
import logging

from nodegate.kube import writes
from nodegate.kube.api import Api, ApiError
from nodegate.model.directory import Directory
from nodegate.model.objects import Attachment
from nodegate.waiting import Backoff

log = logging.getLogger(__name__)

_POD_IS_GONE = (404, 409, 422)


class Publisher:
    def __init__(self, api: Api, directory: Directory) -> None:
        self._api, self._directory = api, directory
        self._writers: dict[str, asyncio.Task[None]] = {}

    def is_outdated(self, attachment: Attachment) -> bool:
        """Whether other nodes would be misled by what the pod shows."""
        pod = self._directory.current(attachment.pod)
        if not pod or pod.finished:
            return False
        if pod.published:
            return pod.published != attachment.published
        if set(pod.addresses) == set(attachment.addresses):
            return False
        return bool(attachment.dependents or (pod.addresses and attachment.addresses))

    def publish(self, uid: str) -> asyncio.Task[None]:
        if uid not in self._writers:
            self._writers[uid] = asyncio.create_task(self._write(uid))
        return self._writers[uid]

    async def _write(self, uid: str) -> None:
        backoff, written, warned = Backoff(), None, False
        try:
            while (attachment := self._directory.attachments.get(uid)) and attachment.published != written:
                try:
                    await writes.pod_addresses(self._api, attachment.pod, attachment.published)
                    written = attachment.published
                except ApiError as error:
                    if error.status in _POD_IS_GONE and not self._directory.current(attachment.pod):
                        return
                    if not warned and error.status not in _POD_IS_GONE:
                        warned = True
                        log.warning("cannot publish the addresses of %s yet: %s", attachment.pod.key, error)
                    await backoff.wait(error.retry_after)
        finally:
            del self._writers[uid]
