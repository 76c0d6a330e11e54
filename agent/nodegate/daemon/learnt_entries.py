"""Deletes the set elements that a pod's packets have added, once the pod is gone."""

from nodegate.model import nets
from nodegate.model.directory import AddressDirectory
from nodegate.plan.changes import Changes
from nodegate.policy.compiler import bridge, untracked
from nodegate_dataplane.nft import elements
from nodegate_dataplane.nft.writer import Writer

# The kernel's sizes of an interface's name and of a MAC.
_IFNAMSIZ = 16
_ETH_ALEN = 6


class LearntEntries:
    def __init__(self, directory: AddressDirectory, writer: Writer) -> None:
        self._directory, self._writer = directory, writer

    def after_commit(self, changes: Changes) -> None:
        if changes.addresses_to_clear or changes.may_have_missed_something:
            self._forget_macs()
            self._forget_untracked_requests(changes.addresses_to_clear)

    def _forget_macs(self) -> None:
        """So that a VM may come back behind another pod with the same MAC."""
        present = {attachment.host_interface for attachment in self._directory.attachments.values()}
        # Each key is an interface's name and a MAC.
        keys = [element.key for element in elements.read(self._writer.reader, bridge.OTHER_MACS_BY_INTERFACE.id)]
        lost = [key for key in keys if key[:_IFNAMSIZ].rstrip(b"\0").decode() not in present]
        if lost:
            self._writer.forget(bridge.OTHER_MACS.id, [key[_IFNAMSIZ : _IFNAMSIZ + _ETH_ALEN] for key in lost])
            self._writer.forget(bridge.OTHER_MACS_BY_INTERFACE.id, lost)

    def _forget_untracked_requests(self, addresses_to_clear: frozenset[str]) -> None:
        """These entries do for untracked packets what conntrack's entries do for the others."""
        pod_ranges = self._directory.own_ranges()

        def is_vacated(address: str) -> bool:
            is_unowned = address not in self._directory.local and nets.within(address, pod_ranges)
            return is_unowned or address in addresses_to_clear

        for version, requests in untracked.REQUESTS_SEEN.items():
            keys = [element.key for element in elements.read(self._writer.reader, requests.id)]
            if stale := [key for key in keys if any(map(is_vacated, untracked.addresses_in(key, version)))]:
                self._writer.forget(requests.id, stale)
