"""Local pods' sandboxes: recorded at ADD, released at DEL, and found again when either was missed."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from nodegate.cni import protocol
from nodegate.cni.protocol import CniError, Request
from nodegate.daemon.commit_loop import CommitLoop
from nodegate.daemon.host_follower import HostFollower
from nodegate.daemon.store import Store, pod_record
from nodegate.model import kinds
from nodegate.model.objects import Attachment, Object, Pod
from nodegate.support import metrics
from nodegate.support.waiting import Debounce

log = logging.getLogger(__name__)


class Sandboxes:
    def __init__(self, commits: CommitLoop, store: Store, follower: HostFollower, cache_dir: Path) -> None:
        self.on_change: list[Callable[[], None]] = []
        self.on_missed_add: list[Callable[[Pod], None]] = []
        self._commits, self._store, self._host, self._cache_dir = commits, store, follower.host, cache_dir
        self._plan, self._directory = commits.plan, commits.plan.directory
        self._last_order = 0
        for each in store.attachments():
            self._directory.attach(each)
        self._review = Debounce(self.review, 0.3)
        follower.on_change.append(self._review)
        commits.on_object.append(self._object_changed)
        self._logged_strays: set[str] = set()  # Pod UIDs.
        # After a commit and not at each event: half-way through the first list, any pod can seem to be a stray.
        commits.after_commit.append(lambda _: self._log_new_strays())

    def find_pod(self, request: Request, *, by_name: bool = False) -> Pod | None:
        pod = self._plan.cluster.pods.get(request.pod_key)
        return pod if pod and (by_name or request.pod_uid in ("", pod.uid, pod.static_uid)) else None

    def of_sandbox(self, sandbox: str) -> Attachment | None:
        return next((each for each in self._directory.attachments.values() if each.sandbox == sandbox), None)

    def describe(self, request: Request, pod: Pod) -> Attachment:
        named = filter(None, map(self._host.named, request.wiring.host_links))
        port = next((each for each in named if each.kind == "veth"), None)
        bridge = self._host.links.get(port.master) if port else None
        bridge = bridge if bridge and bridge.kind == "bridge" else None
        members = (each for each in self._host.links.values() if bridge and each.master == bridge.number)
        return Attachment(
            sandbox=request.sandbox,
            interface=request.interface,
            network=request.network,
            pod=pod,
            addresses=request.wiring.addresses,
            order=self._order(request, pod),
            port=port.name if port and (request.wiring.mac or not bridge) else "",
            mac=request.wiring.mac,
            bridge=bridge.name if bridge else "",
            bridge_is_private=bool(bridge) and all(each.kind == "veth" for each in members),
        )

    def _order(self, request: Request, pod: Pod) -> int:
        """Above every ADD that still shows one of the addresses, whatever the clock has done since."""
        claims = (each for address in request.wiring.addresses for each in self._directory.claimants(address))
        rivals = max((each.order for each in claims if each.pod.uid != pod.uid), default=0)
        shown = pod.published
        if (
            shown
            and (shown.addresses, shown.sandbox) == (request.wiring.addresses, request.sandbox)
            and shown.order > rivals
        ):
            return shown.order
        self._last_order = max(time.time_ns() // 1000, rivals + 1, self._last_order + 1)
        return self._last_order

    def attach(self, attachment: Attachment) -> None:
        """Takes the addresses from any earlier owner."""
        for address in attachment.addresses:
            for each in self._directory.claimants(address):
                if each.attachment and each.pod.uid != attachment.pod.uid:
                    self.release(each.attachment)
        self.update(attachment)

    def update(self, attachment: Attachment) -> None:
        self._store.try_write(pod_record(attachment.pod.uid), attachment)
        self._directory.attach(attachment)
        self._changed(attachment.pod)

    def release(self, attachment: Attachment) -> None:
        if self._directory.current(attachment.pod):
            self.update(replace(attachment, addresses=(), former=attachment.addresses or attachment.former, port=""))
        else:
            self._store.remove(pod_record(attachment.pod.uid))
            self._directory.forget(attachment.pod.uid)
            self._changed(attachment.pod)

    def _changed(self, pod: Pod) -> None:
        self._commits.schedule(f"the sandbox of {pod.key}")
        for step in self.on_change:
            step()

    def _object_changed(self, kind: kinds.Kind, old: Object | None, new: Object | None) -> None:
        if kind is not kinds.POD or not self._commits.enforcing.is_set():
            return
        attachments = self._directory.attachments
        if isinstance(old, Pod) and (known := attachments.get(old.uid)):
            pod = self._directory.current(old)
            if not pod and not known.addresses:
                self.release(known)
            elif pod and (pod.labels, pod.named_ports) != (known.pod.labels, known.pod.named_ports):
                self.update(replace(known, pod=pod))  # A force-deleted pod outlives its object.
        if isinstance(new, Pod) and new.node == self._plan.settings.node and not (new.host_network or new.finished):
            known, shown = attachments.get(new.uid), old.addresses if isinstance(old, Pod) else ()
            if (
                new.addresses
                and new.addresses != shown
                and not (known and (known.addresses or known.former == new.addresses))
            ):
                self._started_without_add(new, known)

    def _log_new_strays(self) -> None:
        ranges = self._directory.ranges
        strays = {pod.uid: pod for pod in ranges.stray_pods()}
        for uid in strays.keys() - self._logged_strays:
            pod = strays[uid]
            log.warning(
                "pod %s shows %s, outside the pod CIDRs of its node %s; that gives it no rights as a peer",
                pod.key,
                " and ".join(ranges.stray_addresses(pod)),
                pod.node,
            )
        self._logged_strays = set(strays)

    def _started_without_add(self, pod: Pod, released: Attachment | None) -> None:
        metrics.UNCHAINED_PODS.inc()
        log.warning("pod %s started without our ADD; it is policed from now on", pod.key)
        for step in self.on_missed_add:
            step(pod)
        if released or pod.published:
            self._adopt_status(pod)
        self._review()

    def _adopt_status(self, pod: Pod) -> None:
        """For a pod whose status is hidden by what an earlier sandbox left."""
        if not self._is_taken(pod, pod.addresses):
            self.attach(self.describe(Request("ADD", "", "", "", {}, protocol.Wiring(pod.addresses)), pod))

    def _is_taken(self, pod: Pod, addresses: tuple[str, ...]) -> bool:
        """Whether another pod's sandbox has one of the addresses, which makes news of this pod old."""
        claims = (each for address in addresses for each in self._directory.claimants(address))
        return any(each.attachment and each.attachment.sandbox and each.pod.uid != pod.uid for each in claims)

    def review(self) -> None:
        """Release what has lost its interface, and adopt what the runtime has wired without us."""
        present = {each.name for each in self._host.links.values()}
        attachments = self._directory.attachments
        for each in list(attachments.values()):
            awaits_del = each.addresses and each.sandbox and self._commits.enforcing.is_set()
            if (each.port not in present) if each.port else not (awaits_del or self._directory.current(each.pod)):
                self.release(each)
        known = {each.sandbox for each in attachments.values()}
        for request in protocol.cached_results(self._cache_dir, known):
            try:
                pod = self.find_pod(request)
            except CniError:
                continue
            if pod and not (pod.uid in attachments and attachments[pod.uid].port):
                found = self.describe(request, pod)
                if found.host_interface:
                    self.attach(found)
        for pod in self._plan.cluster.pods_on[self._plan.settings.node].values():
            is_running = pod.addresses and pod.ready and not pod.finished and pod.uid not in attachments
            if is_running and pod.published and set(pod.published.addresses) != set(pod.addresses):
                self._adopt_status(pod)
