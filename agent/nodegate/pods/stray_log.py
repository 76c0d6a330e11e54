"""Names, once, each pod that shows an address outside its node's pod CIDRs."""

import logging

from nodegate.model.pod_ranges import PodRanges
from nodegate.plan.changes import Changes

log = logging.getLogger(__name__)


class StrayLog:
    def __init__(self, ranges: PodRanges) -> None:
        self._ranges = ranges
        self._logged_uids: set[str] = set()

    def after_commit(self, _changes: Changes) -> None:
        """Not at each event: half-way through the first list, any pod can seem to be a stray."""
        strays = {pod.uid: pod for pod in self._ranges.stray_pods()}
        for uid in strays.keys() - self._logged_uids:
            pod = strays[uid]
            log.warning(
                "pod %s shows %s, outside the pod CIDRs of its node %s; that gives it no rights as a peer",
                pod.key,
                " and ".join(self._ranges.stray_addresses(pod)),
                pod.node,
            )
        self._logged_uids = set(strays)
