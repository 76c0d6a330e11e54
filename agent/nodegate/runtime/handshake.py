"""Makes a new pod's first packet right on other nodes.

A node whose rules gave an address's last holder any rights is a creditor of that address. Until a creditor has
confirmed the new holder, all between the address and that node's pods is dropped here.
"""

import asyncio
import logging
import time

from msgspec.structs import replace

from nodegate.kube.api import Api, ApiError
from nodegate.kube.leases import node_lease_name
from nodegate.model import kinds
from nodegate.model.directory import Holder
from nodegate.model.objects import Attachment, Object, Pod
from nodegate.waiting import Soon, woken

from . import metrics
from .applier import Applier
from .peer_server import Question
from .peers import Peers
from .publisher import Publisher
from .sandboxes import Sandboxes
from .store import Store

log = logging.getLogger(__name__)

_LEASE_CHECK_EVERY = 10


class Handshake:
    def __init__(self, applier: Applier, store: Store, sandboxes: Sandboxes, api: Api, lease_namespace: str) -> None:
        self._applier, self._store, self._sandboxes, self._api = applier, store, sandboxes, api
        self._plan, self._directory, self._lease_namespace = applier.plan, applier.plan.directory, lease_namespace
        self.peers = Peers(self._plan.cluster, self._plan.settings.node)
        self.creditors: dict[str, set[str]] = store.read("creditors", dict[str, set[str]]) or {}
        self._publisher = Publisher(api, self._directory)
        self._starting: set[str] = set()  # Addresses whose ADD has not returned: nothing can use them yet.
        self._must_publish: set[str] = set()
        self._held = asyncio.Event()
        self._lease_checked: dict[str, float] = {}
        self._review = Soon(self._review_now, 0.05)
        self._review_dependents = Soon(self._review_dependents_now, 0.25)
        self._plan.address_observers.append(self._address_changed)
        sandboxes.on_change.append(self._review)
        applier.on_object.append(self._object_changed)
        applier.after_commit.append(lambda _: self._review_dependents() if self._plan.dependents_may_differ else None)

    def prepare(self, attachment: Attachment) -> Attachment:
        """Call before the attachment takes its addresses."""
        pod = attachment.pod
        for address in attachment.addresses:
            for claim in self._directory.claimants(address):
                self._must_publish.add(pod.uid)
                if claim.pod.uid != pod.uid:
                    self._owe(address, claim)
        self._starting.update(attachment.addresses)
        return replace(attachment, dependents=tuple(sorted(self._plan.dependents.of(pod))))

    async def announce(self, attachment: Attachment) -> None:
        peer_wait = self._plan.settings.peer_wait
        deadline, pod = time.monotonic() + peer_wait, attachment.pod
        nodes = set(attachment.dependents).union(*(self.creditors.get(each, ()) for each in attachment.addresses))
        if nodes or pod.addresses or pod.published or pod.uid in self._must_publish:
            written, _ = await asyncio.wait([self._publisher.publish(pod.uid)], timeout=peer_wait)
            if written:
                question = Question(pod.uid, attachment.sandbox, attachment.addresses)
                await asyncio.gather(*(self._wait_for(each, question, deadline - time.monotonic()) for each in nodes))
            else:
                metrics.PEER_WAITS.labels("timeout").inc(len(nodes))

    def finish(self, attachment: Attachment) -> None:
        """Call before ADD returns."""
        self._must_publish.discard(attachment.pod.uid)
        self._starting.difference_update(attachment.addresses)
        self._review()
        if owing := self.creditors.keys() & attachment.addresses:
            for address in owing:
                self._hold(address)
            self._applier.flush(f"the hold on {attachment.pod.key}")

    async def _wait_for(self, node: str, question: Question, seconds: float) -> None:
        if node in self.peers.skipped:
            metrics.PEER_WAITS.labels("skipped").inc()
        elif await self.peers.ask(node, question, seconds):
            metrics.PEER_WAITS.labels("confirmed").inc()
            self._confirmed(node, question)
        else:
            metrics.PEER_WAITS.labels("timeout").inc()
            if seconds > self._plan.settings.peer_wait / 2 and self.peers.skip(node):
                log.warning("node %s did not confirm a new pod, and is not waited for until it answers", node)

    def _owe(self, address: str, holder: Holder) -> None:
        nodes = self._plan.dependents.of(holder.pod).union(holder.attachment.dependents if holder.attachment else ())
        if not nodes <= self.creditors.get(address, set()):
            self.creditors.setdefault(address, set()).update(nodes)
            self._store.try_write("creditors", self.creditors)

    def _confirmed(self, node: str, question: Question) -> None:
        for address in question.addresses:
            holder = self._directory.local.get(address)
            if holder and holder.pod.uid == question.uid and node in self.creditors.get(address, ()):
                self.creditors[address].remove(node)
                if not self.creditors[address]:
                    del self.creditors[address]
                self._store.try_write("creditors", self.creditors)
                self._hold(address)
                self._applier.schedule(f"node {node}'s confirmation")

    def _hold(self, address: str) -> None:
        in_use = address in self._directory.local and address not in self._starting
        nodes = self.creditors.get(address, set()) if in_use else set()
        self._plan.hold(address, nodes)
        if nodes:
            self._held.set()

    def _address_changed(self, address: str, old: Holder | None) -> None:
        if old and self._directory.was_vacated(address, old):
            self._owe(address, old)
        if address in self.creditors:
            self._hold(address)

    def _object_changed(self, kind: kinds.Kind, _old: Object | None, new: Object | None) -> None:
        if isinstance(new, Pod) and new.uid in self._directory.attachments:
            self._review()

    def _review_now(self) -> None:
        for each in self._directory.attachments.values() if self._applier.enforcing.is_set() else ():
            if self._starting.isdisjoint(each.addresses) and self._publisher.is_outdated(each):
                self._publisher.publish(each.pod.uid)

    def _review_dependents_now(self) -> None:
        self._plan.dependents_may_differ = False
        for each in list(self._directory.attachments.values()):
            pod = self._directory.current(each.pod)
            if pod and each.addresses and (new := self._plan.dependents.of(pod).difference(each.dependents)):
                self._sandboxes.update(replace(each, dependents=tuple(sorted(new.union(each.dependents)))))
        self._review()

    async def run(self) -> None:
        """Lifts each hold as its creditor confirms."""
        await self._applier.enforcing.wait()
        while True:
            held = {
                a: self._directory.local[a]
                for a in self.creditors.keys() & self._directory.local.keys() - self._starting
            }
            await asyncio.gather(
                *(self._collect(a, each, node) for a, each in held.items() for node in self.creditors[a])
            )
            await (asyncio.sleep(0.5) if held else woken(self._held))

    async def _collect(self, address: str, holder: Holder, node: str) -> None:
        question = Question(holder.pod.uid, holder.sandbox, (address,))
        if holder.attachment and (holder.pod.published != holder.attachment.published):
            self._publisher.publish(holder.pod.uid)
        if not self._directory.pod_ranges(node):  # Its pods are then listed one by one.
            self._hold(address)
            self._applier.schedule(f"node {node}'s pods")
        if (node not in self.peers.skipped and await self.peers.ask(node, question, 2)) or await self._has_no_agent(
            node
        ):
            self._confirmed(node, question)

    async def _has_no_agent(self, node: str) -> bool:
        """Such a node has no rules of ours that could be wrong."""
        if node not in self._plan.cluster.nodes:
            return True
        if time.monotonic() < self._lease_checked.get(node, 0) + _LEASE_CHECK_EVERY:
            return False
        self._lease_checked[node] = time.monotonic()
        try:
            await self._api.call("GET", kinds.LEASE.path(self._lease_namespace, node_lease_name(node)))
        except ApiError as error:
            if error.status == 404:
                self._lease_checked.pop(node, None)
                return True
        return False
