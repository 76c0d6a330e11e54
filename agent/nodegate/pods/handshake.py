"""Makes a new pod's first packet right on other nodes.

ADD publishes the pod's addresses, and waits for the nodes whose rules depend on the pod. It also waits for those that
may still give the addresses an earlier owner's rights (see `policy.confirmations`). Until such a node has confirmed,
all between the address and that node's pods is dropped here: the address is held.
"""

import asyncio
import logging
import time
from collections.abc import Iterable

from msgspec.structs import replace

from nodegate.daemon.commit_loop import CommitLoop
from nodegate.daemon.store import Store
from nodegate.model import kinds, nets
from nodegate.model.directory import Owner
from nodegate.model.objects import Attachment, Object, Pod
from nodegate.sources.api.client import Api
from nodegate.support import metrics
from nodegate.support.waiting import Debounce, wait_and_clear

from .confirmations import Checkpoint, shown_addresses
from .peer_server import Question
from .peers import Outcome, Peers
from .publisher import Publisher
from .records import ConfirmationRecords
from .sandboxes import Sandboxes

log = logging.getLogger(__name__)

_BACKGROUND_WAIT = 2


class Handshake:
    def __init__(self, commits: CommitLoop, store: Store, sandboxes: Sandboxes, api: Api, lease_namespace: str) -> None:
        self._commits, self._sandboxes = commits, sandboxes
        self._plan, self._directory = commits.plan, commits.plan.directory
        self.peers = Peers(self._plan.cluster, self._plan.settings.node, api, lease_namespace)
        self._records = ConfirmationRecords(store)
        self._confirmations = self._records.load()
        self._publisher = Publisher(api, self._directory)
        self._starting: set[str] = set()  # Addresses whose ADD has not returned: nothing can use them yet.
        self._must_publish: set[str] = set()
        self._checkpoints: dict[str, Checkpoint] = {}  # By sandbox.
        self._checkpoint_questions: set[asyncio.Task[None]] = set()
        self._held = asyncio.Event()
        self._record_soon = Debounce(self._record, 0.05)
        self._review = Debounce(self._review_now, 0.05)
        self._review_dependents = Debounce(self._review_dependents_now, 0.25)
        # The stored attachments must count as owners already, or a DEL before the first sync would go unnoticed.
        self._plan.follow_addresses()
        self._plan.address_observers.append(self._address_changed)
        sandboxes.on_change.append(self._review)
        commits.on_object.append(self._object_changed)
        commits.after_commit.append(lambda _: self._committed())

    @property
    def creditors(self) -> dict[str, set[str]]:
        """The unconfirmed nodes, by address."""
        return self._confirmations.by_address()

    def prepare(self, attachment: Attachment) -> Attachment:
        """Call before the attachment takes its addresses."""
        pod = attachment.pod
        self._starting.update(attachment.addresses)
        self._confirmations.set_ranges(self._private_ranges())
        for address in attachment.addresses:
            self._confirmations.require(address, self._nodes_with_unknown_past(address))
            for claim in self._directory.claimants(address):
                self._must_publish.add(pod.uid)
                if claim.pod.uid != pod.uid:
                    self._confirmations.require(address, self._nodes_with_rights_for(claim))
        self._record()
        attachment = replace(attachment, dependents=tuple(sorted(self._plan.dependents.of(pod))))
        if self._nodes_to_ask(attachment) and not self._may_be_published(attachment):
            self._checkpoints[attachment.sandbox] = self._confirmations.checkpoint(shown_addresses(self._directory))
        return attachment

    async def announce(self, attachment: Attachment) -> None:
        peer_wait = self._plan.settings.peer_wait
        deadline, pod = time.monotonic() + peer_wait, attachment.pod
        nodes = self._nodes_to_ask(attachment) | self._directory.ranges.nodes_gating(attachment.addresses)
        if nodes or pod.addresses or pod.published or pod.uid in self._must_publish:
            written, _ = await asyncio.wait([self._publisher.publish(pod.uid)], timeout=peer_wait)
            if written:
                question = Question(pod.uid, attachment.sandbox, attachment.addresses)
                await asyncio.gather(*(self._wait_for(node, question, deadline - time.monotonic()) for node in nodes))
            else:
                metrics.PEER_WAITS.labels(Outcome.TIMEOUT).inc(len(nodes))

    def finish(self, attachment: Attachment) -> None:
        """Call before ADD returns."""
        self._must_publish.discard(attachment.pod.uid)
        self._starting.difference_update(attachment.addresses)
        self._record()
        self._review()
        if held := list(filter(self._confirmations.unconfirmed_nodes, attachment.addresses)):
            for address in held:
                self._update_hold(address)
            self._commits.flush(f"the hold on {attachment.pod.key}")

    async def run(self) -> None:
        """Lifts each hold as its node confirms."""
        await self._commits.enforcing.wait()
        self._record()
        while True:
            questions = []
            for address in self._directory.local.keys() - self._starting:
                if nodes := self._confirmations.unconfirmed_nodes(address):
                    self._update_hold(address)
                    questions += [self._ask_again(node, address, self._directory.local[address]) for node in nodes]
            await asyncio.gather(*questions)
            await (asyncio.sleep(0.5) if questions else wait_and_clear(self._held))

    def _private_ranges(self) -> tuple[nets.Range, ...]:
        """The ranges whose addresses no other node gives out."""
        return self._directory.own_ranges() if self._directory.pod_ranges(self._directory.node) else ()

    def _nodes_with_unknown_past(self, address: str) -> set[str]:
        """The nodes that may give the address old rights of which there is no record here."""
        nodes = set(self._plan.cluster.nodes)
        if nets.within(address, self._confirmations.tracked_ranges):
            nodes -= self._confirmations.tracked_nodes
        return self._plan.dependents.with_isolated_pods(nodes)

    def _nodes_with_rights_for(self, owner: Owner) -> set[str]:
        if owner.attachment:
            return self._plan.dependents.of(owner.pod).union(owner.attachment.dependents)
        # Only an attachment remembers which nodes depended on the pod earlier.
        return self._plan.dependents.with_isolated_pods(self._plan.cluster.nodes)

    def _nodes_to_ask(self, attachment: Attachment) -> set[str]:
        return set(attachment.dependents).union(*map(self._confirmations.unconfirmed_nodes, attachment.addresses))

    def _may_be_published(self, attachment: Attachment) -> bool:
        """Whether other nodes may know this sandbox already. Their confirmation then says nothing of later events."""
        earlier = (attachment.pod.published, self._directory.attachments.get(attachment.pod.uid))
        return any(known and known.sandbox == attachment.sandbox for known in earlier)

    async def _wait_for(self, node: str, question: Question, seconds: float) -> None:
        outcome = await self.peers.confirm(node, question, seconds)
        metrics.PEER_WAITS.labels(outcome).inc()
        self._take_outcome(node, question, outcome)
        if outcome is not Outcome.TIMEOUT or seconds <= self._plan.settings.peer_wait / 2:
            return
        # A healthy node does not confirm a stray address, and must still be waited for when other pods start.
        if any(self._directory.ranges.is_stray(self._directory.node, address) for address in question.addresses):
            return
        if self.peers.skip(node):
            log.warning("node %s did not confirm a new pod, and is not waited for until it answers", node)

    async def _ask_again(self, node: str, address: str, owner: Owner) -> None:
        if owner.attachment and (owner.pod.published != owner.attachment.published):
            self._publisher.publish(owner.pod.uid)
        if not self._directory.pod_ranges(node):  # The hold then lists its pods one by one.
            self._commits.schedule(f"node {node}'s pods")
        question = Question(owner.pod.uid, owner.sandbox, (address,))
        self._take_outcome(node, question, await self.peers.confirm(node, question, _BACKGROUND_WAIT))

    def _take_outcome(self, node: str, question: Question, outcome: Outcome) -> None:
        if outcome not in (Outcome.CONFIRMED, Outcome.NO_AGENT):
            return
        confirmed = []
        for address in question.addresses:
            owner = self._directory.local.get(address)
            is_same_owner = owner and (owner.pod.uid, owner.sandbox) == (question.uid, question.sandbox)
            if is_same_owner and node in self._confirmations.unconfirmed_nodes(address):
                self._confirmations.confirm(node, address)
                confirmed.append(address)
        self._lift_holds(confirmed, f"node {node}'s confirmation")
        checkpoint = self._checkpoints.get(question.sandbox)
        if checkpoint and self._confirmations.is_news(node, checkpoint):
            task = asyncio.create_task(self._confirm_checkpoint(node, checkpoint, outcome))
            self._checkpoint_questions.add(task)
            task.add_done_callback(self._checkpoint_questions.discard)
        self._record_soon()

    async def _confirm_checkpoint(self, node: str, checkpoint: Checkpoint, outcome: Outcome) -> None:
        # An agent that is listing pods again can apply the new sandbox before it notices which pods are gone.
        # It says yes to the empty question only when it has finished that.
        if outcome is Outcome.NO_AGENT or await self.peers.ask(node, Question(), _BACKGROUND_WAIT):
            cleared = self._confirmations.confirm_checkpoint(node, checkpoint, self._addresses_in_use())
            self._lift_holds(cleared, f"node {node}'s confirmation")
            self._record_soon()

    def _addresses_in_use(self) -> set[str]:
        return self._starting.union(self._directory.local)

    def _record(self) -> None:
        """Bring the confirmations in line with the cluster, and store them."""
        if self._commits.enforcing.is_set():  # Before that, nodes and pods are missing from the view.
            self._confirmations.set_ranges(self._private_ranges())
            self._lift_holds(self._confirmations.forget_missing_nodes(self._plan.cluster.nodes), "a node's removal")
            self._confirmations.enforce_limit(self._addresses_in_use())
        # A pod with no attachment can end while this agent is down, and leave no trace of its address.
        all_are_attached = all(owner.attachment for owner in self._directory.local.values())
        self._records.save(self._confirmations, with_tracked_nodes=all_are_attached)

    def _lift_holds(self, addresses: Iterable[str], cause: str) -> None:
        for address in addresses:
            if address in self._directory.local and address not in self._starting:
                self._update_hold(address)
                self._commits.schedule(cause)

    def _update_hold(self, address: str) -> None:
        in_use = address in self._directory.local and address not in self._starting
        nodes = self._confirmations.unconfirmed_nodes(address) if in_use else set()
        self._plan.hold(address, nodes)
        if nodes:
            self._held.set()

    def _address_changed(self, address: str, old: Owner | None) -> None:
        was_local = old and (old.attachment or old.pod.node == self._directory.node)
        if not was_local and address not in self._directory.local:
            return
        if old and self._directory.was_vacated(address, old):
            self._confirmations.require(address, self._nodes_with_rights_for(old))
            self._record()
        elif (new := self._directory.local.get(address)) and not new.attachment:
            self._record()  # This pod leaves no trace if it ends while the agent is down, so no node stays tracked.
        else:
            self._record_soon()
        self._update_hold(address)

    def _object_changed(self, kind: kinds.Kind, _old: Object | None, new: Object | None) -> None:
        if isinstance(new, Pod) and new.uid in self._directory.attachments:
            self._review()
        elif kind is kinds.NODE and new is None:
            self._record_soon()

    def _committed(self) -> None:
        if self._private_ranges() != self._confirmations.tracked_ranges:
            self._record()
        if self._plan.dependents_may_differ:
            self._review_dependents()

    def _review_now(self) -> None:
        if not self._commits.enforcing.is_set():
            return
        attachments = self._directory.attachments.values()
        for attachment in attachments:
            if self._starting.isdisjoint(attachment.addresses) and self._publisher.is_outdated(attachment):
                self._publisher.publish(attachment.pod.uid)
        running = {attachment.sandbox for attachment in attachments if attachment.addresses}
        for sandbox in self._checkpoints.keys() - running:
            del self._checkpoints[sandbox]

    def _review_dependents_now(self) -> None:
        self._plan.dependents_may_differ = False
        for attachment in list(self._directory.attachments.values()):
            pod = self._directory.current(attachment.pod)
            if pod and attachment.addresses:
                dependents = self._plan.dependents.of(pod).union(attachment.dependents)
                if dependents != set(attachment.dependents):
                    self._sandboxes.update(replace(attachment, dependents=tuple(sorted(dependents))))
        self._review()
