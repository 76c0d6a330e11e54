"""Runs the `Lifecycle` in the agent: feeds it the events that do not come from the plugin, and performs its effects."""

import logging
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from nodegate.cni import protocol
from nodegate.cni.protocol import CniError, Request
from nodegate.model.directory import OwnerChange
from nodegate.model.objects import Pod
from nodegate.plan.changes import Changes
from nodegate.plan.node import NodePlan
from nodegate.sources.api.client import Api
from nodegate.support import metrics
from nodegate.support.interfaces import Commits, Records
from nodegate.support.waiting import Debounce
from nodegate_dataplane.netlink.links import Host

from . import effects, wiring
from .effects import Deferred
from .handshake import Handshake
from .lifecycle import Clock, Lifecycle
from .peers import Peers
from .publisher import Publisher
from .records import AttachmentRecords, ConfirmationRecords

log = logging.getLogger(__name__)

type RecordEvent = Callable[[Pod, str, str], None]  # Takes a pod, a reason and a message.

SYSTEM_CLOCK = Clock(time.time_ns, time.monotonic)


class LocalPods:
    """`api` is None where objects come from a folder. `cache_dir` holds the runtime's own CNI results."""

    def __init__(
        self,
        plan: NodePlan,
        commits: Commits,
        store: Records,
        host: Host,
        api: Api | None,
        *,
        cache_dir: Path,
        lease_namespace: str,
        record_event: RecordEvent,
    ) -> None:
        self._plan, self._commits, self._host = plan, commits, host
        self._cache_dir, self._record_event = cache_dir, record_event
        self.attachment_records = AttachmentRecords(store)
        self._confirmation_records = ConfirmationRecords(store)
        self.lifecycle = Lifecycle(plan, SYSTEM_CLOCK, self._confirmation_records.load() if api else None)
        self._quarantine = self.lifecycle.quarantine
        self.handshake: Handshake | None = None
        if api and self._quarantine:
            peers = Peers(plan.cluster, plan.settings.node, api, lease_namespace)
            self.handshake = Handshake(self._quarantine, Publisher(api, plan.directory), peers, self.perform_effects)

        self._review_sandboxes_soon = Debounce(self.review_sandboxes, 0.3)
        self._review_dependents_soon = self._debounced(self.lifecycle.review_dependents, 0.25)
        self._deferred: dict[Deferred, Callable[[], None]] = {Deferred.REVIEW_SANDBOXES: self._review_sandboxes_soon}
        if self.handshake and self._quarantine:
            self._deferred |= {
                Deferred.REVIEW_CONDITIONS: self._debounced(self.lifecycle.review_conditions, 0.05),
                Deferred.SAVE_CONFIRMATIONS: self._debounced(self._quarantine.save, 0.05),
                Deferred.ASK_UNCONFIRMED_NODES: self.handshake.wake,
            }

        for attachment in self.attachment_records.load():
            self.lifecycle.restore(attachment)
        # The stored attachments must count as owners now, or one that ends before the first commit would never have.
        plan.follow_owners()

    def find_pod(self, request: Request, *, check_uid: bool = True) -> Pod | None:
        pod = self._plan.cluster.pods.get(request.pod_key)
        if pod and check_uid and request.pod_uid not in ("", pod.uid, pod.static_uid):
            return None
        return pod

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self.lifecycle.pod_changed(old, new)
        self.perform_effects()

    def node_removed(self) -> None:
        self._defer(Deferred.SAVE_CONFIRMATIONS)

    def interfaces_changed(self) -> None:
        self._review_sandboxes_soon()

    def owners_changed(self, changes: Iterable[OwnerChange]) -> None:
        if self._quarantine:
            for change in changes:
                self._quarantine.owner_changed(change)
            self.perform_effects()

    def after_commit(self, changes: Changes) -> None:
        if self._quarantine:
            self._quarantine.follow_pod_ranges()
            self.perform_effects()
            if changes.dependents_changed:
                self._review_dependents_soon()

    def review_sandboxes(self) -> None:
        """Catch up on each ADD and DEL that never reached this agent."""
        try:
            self.lifecycle.interfaces_listed({link.name for link in self._host.links.values()})
            known_sandboxes = {attachment.sandbox for attachment in self._plan.directory.attachments.values()}
            for request in protocol.cached_results(self._cache_dir, known_sandboxes):
                try:
                    pod = self.find_pod(request)
                except CniError:  # It is not a Kubernetes pod's.
                    continue
                if pod:
                    self.lifecycle.found_in_runtime_cache(wiring.describe(request, self._host), pod)
            self.lifecycle.adopt_contradicted_pods()
        finally:
            self.perform_effects()

    def perform_effects(self) -> None:
        """Call after every call that changes the lifecycle or the quarantine."""
        pending = self.lifecycle.effects
        while pending:
            match pending.pop(0):
                case effects.SaveAttachment(attachment):
                    self.attachment_records.try_save(attachment)
                case effects.RemoveAttachment(pod_uid):
                    self.attachment_records.remove(pod_uid)
                case effects.SaveConfirmations():
                    self._save_confirmations()
                case effects.ScheduleCommit(cause):
                    self._commits.schedule(cause)
                case effects.PublishAddresses(pod_uid) if self.handshake:
                    self.handshake.publisher.publish(pod_uid)
                case effects.ReportMissedAdd(pod):
                    self._report_missed_add(pod)
                case Deferred() as work:
                    self._defer(work)

    def _defer(self, work: Deferred) -> None:
        if request := self._deferred.get(work):
            request()

    def _debounced(self, action: Callable[[], None], delay: float) -> Debounce:
        def act() -> None:
            action()
            self.perform_effects()

        return Debounce(act, delay)

    def _save_confirmations(self) -> None:
        if self._quarantine:
            # A pod with no attachment can end while this agent is down, and leave no trace of its address.
            all_are_attached = all(owner.attachment for owner in self._plan.directory.local.values())
            self._confirmation_records.save(self._quarantine.confirmations, with_tracked_nodes=all_are_attached)

    def _report_missed_add(self, pod: Pod) -> None:
        metrics.UNCHAINED_PODS.inc()
        log.warning("pod %s started without our ADD; it is policed from now on", pod.key)
        message = (
            "the pod started without nodegate's CNI plugin, so its first packets were not held; run nodegate doctor"
        )
        self._record_event(pod, "StartedUnchained", message)
