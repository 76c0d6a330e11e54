"""Tells a pod's author why it cannot route for others, and the fix."""

import logging

from nodegate.model import names, nets
from nodegate.model.objects import Pod
from nodegate.plan.changes import Changes
from nodegate.plan.node import NodePlan
from nodegate_dataplane.netlink.links import Host
from nodegate_dataplane.netlink.nflog import Logged

from .local_pods import RecordEvent

log = logging.getLogger(__name__)

_UNROUTABLE = nets.parse_list(("0.0.0.0/32", "::/128", "fe80::/10"))


class ForwardingAdvice:
    def __init__(self, plan: NodePlan, host: Host, record_event: RecordEvent) -> None:
        self._plan, self._host, self._record_event = plan, host, record_event
        self._refusals_told: dict[str, str] = {}  # By pod UID.
        self._drops_told: set[str] = set()

    def after_commit(self, _changes: Changes) -> None:
        refusals = self._plan.policy.forwarders.refusals if self._plan.policy else {}
        for uid, refusal in refusals.items():
            if self._refusals_told.get(uid) != refusal.message:
                self._tell(refusal.pod, "ForwardingRefused", refusal.message)
        self._refusals_told = {uid: refusal.message for uid, refusal in refusals.items()}

    def forged_packet_dropped(self, packet: Logged) -> None:
        """Once for each pod, and only where the annotation could help."""
        directory, link = self._plan.directory, self._host.links.get(packet.link)
        sender = next(
            (found for found in directory.attachments.values() if link and found.host_interface == link.name), None
        )
        if not sender or sender.pod.uid in self._drops_told or self._belongs_to_the_cluster(packet.source):
            return
        self._drops_told = (self._drops_told & directory.attachments.keys()) | {sender.pod.uid}
        message = (
            f"packets from {packet.source} are dropped, because that is not the pod's address. If the pod routes for "
            f"others, annotate it with {names.FORWARDS}: CIDR,... and label its Namespace {names.ALLOW_FORWARDING}=true"
        )
        self._tell(sender.pod, "ForgedSource", message)

    def _belongs_to_the_cluster(self, address: str) -> bool:
        directory = self._plan.directory
        is_known = address in directory.owners or address in directory.cluster.node_addresses
        return is_known or nets.within(address, (*_UNROUTABLE, *directory.own_ranges()))

    def _tell(self, pod: Pod, reason: str, message: str) -> None:
        log.warning("pod %s: %s", pod.key, message)
        self._record_event(pod, reason, message)
