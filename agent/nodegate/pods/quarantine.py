"""Keeps a reused address from having its last owner's rights on other nodes. It does no I/O.

ADD waits for two kinds of node: those whose rules depend on the new pod, and those that are *unconfirmed* for one of
its addresses (see `confirmations`). If ADD returns while a node is still unconfirmed, the address is *quarantined*:
this node drops everything between the address and that node's pods, until that node confirms.

So that not every reuse must ask, a node's confirmation of one new pod also counts for each address that was given up
before that pod was published. `confirmations` calls that moment a *checkpoint*.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from nodegate.model import nets
from nodegate.model.directory import Owner, OwnerChange
from nodegate.model.objects import Attachment, Pod
from nodegate.plan.node import NodePlan

from .confirmations import Checkpoint, Confirmations, shown_addresses
from .effects import Deferred, Effect, PublishAddresses, SaveConfirmations, ScheduleCommit
from .question import Question


class Quarantine:
    def __init__(self, plan: NodePlan, confirmations: Confirmations, effects: list[Effect]) -> None:
        self.confirmations = confirmations
        self._plan, self._directory, self._effects = plan, plan.directory, effects
        # By ID, each sandbox whose first ADD has not returned. No process can use its addresses yet.
        self._starting: dict[str, Attachment] = {}
        self._with_claimed_address: set[str] = set()  # Starting sandboxes, by ID.
        self._checkpoints: dict[str, Checkpoint] = {}  # By sandbox ID.

    # ADD.

    def before_start(self, attachment: Attachment) -> Attachment:
        """Call before the sandbox takes its addresses. Return the attachment with the nodes that depend on its pod."""
        pod = attachment.pod
        attachment = replace(attachment, dependents=tuple(sorted(self._plan.dependents.of(pod))))
        self._starting[attachment.sandbox] = attachment
        self.confirmations.set_ranges(self._private_ranges())
        for address in attachment.addresses:
            self.confirmations.require(address, self._nodes_with_unknown_past(address))
            for claim in self._directory.claimants(address):
                self._with_claimed_address.add(attachment.sandbox)
                if claim.pod.uid != pod.uid:
                    self.confirmations.require(address, self._nodes_with_rights_for(claim))
        self.save()
        if self.nodes_to_ask(attachment) and not self._may_be_published(attachment):
            self._checkpoints[attachment.sandbox] = self.confirmations.checkpoint(shown_addresses(self._directory))
        return attachment

    def nodes_to_ask(self, attachment: Attachment) -> set[str]:
        return set(attachment.dependents).union(*map(self.confirmations.unconfirmed_nodes, attachment.addresses))

    def is_contradicted(self, attachment: Attachment) -> bool:
        """Whether a pod's object may show other addresses for this pod, or these addresses for another pod."""
        pod = attachment.pod
        return bool(pod.addresses or pod.published) or attachment.sandbox in self._with_claimed_address

    def is_starting(self, attachment: Attachment) -> bool:
        return attachment.sandbox in self._starting

    def after_start(self, attachment: Attachment) -> bool:
        """Call before ADD returns. Return whether one of the addresses is quarantined."""
        if self._starting.get(attachment.sandbox) is attachment:  # Else a DEL has overtaken this ADD.
            self._stop_starting(attachment)
        self.save()
        unconfirmed = [address for address in attachment.addresses if self.confirmations.unconfirmed_nodes(address)]
        for address in unconfirmed:
            self._plan_quarantine(address)
        return bool(unconfirmed)

    # Other nodes' answers.

    def open_questions(self) -> list[tuple[str, Question]]:
        """Each node that keeps an address in quarantine, with what to ask it."""
        questions = []
        for address, owner in self._directory.local.items():
            nodes = self._quarantining_nodes(address)
            if not nodes:
                continue
            self._plan_quarantine(address)
            if owner.attachment and owner.pod.published != owner.attachment.published:
                self._effects.append(PublishAddresses(owner.pod.uid))
            for node in nodes:
                if not self._directory.pod_ranges(node):  # The quarantine then lists its pods one by one.
                    self._effects.append(ScheduleCommit(f"node {node}'s pods"))
                questions.append((node, Question(owner.pod.uid, owner.sandbox, (address,))))
        return questions

    def node_confirmed(self, node: str, question: Question) -> Checkpoint | None:
        """Return a checkpoint that the node can confirm as well, if that would change anything."""
        confirmed = []
        for address in question.addresses:
            owner = self._directory.local.get(address)
            is_same_owner = owner and (owner.pod.uid, owner.sandbox) == (question.uid, question.sandbox)
            if is_same_owner and node in self.confirmations.unconfirmed_nodes(address):
                self.confirmations.confirm(node, address)
                confirmed.append(address)
        self._lift(confirmed, f"node {node}'s confirmation")
        self._effects.append(Deferred.SAVE_CONFIRMATIONS)
        checkpoint = self._checkpoints.get(question.sandbox)
        return checkpoint if checkpoint and self.confirmations.is_news(node, checkpoint) else None

    def checkpoint_confirmed(self, node: str, checkpoint: Checkpoint) -> None:
        cleared = self.confirmations.confirm_checkpoint(node, checkpoint, self._addresses_in_use())
        self._lift(cleared, f"node {node}'s confirmation")
        self._effects.append(Deferred.SAVE_CONFIRMATIONS)

    # Addresses that are given up.

    def sandbox_ends(self, attachment: Attachment) -> None:
        """This is stored before the attachment's end is, so that a crash between the two loses nothing."""
        self._stop_starting(attachment)
        nodes = self._nodes_that_have_depended_on(attachment.pod, attachment)
        for address in attachment.addresses:
            self.confirmations.require(address, nodes)
        self.save()

    def owner_changed(self, change: OwnerChange) -> None:
        if not change.is_local:
            return
        if change.old and change.is_vacated:
            self.confirmations.require(change.address, self._nodes_with_rights_for(change.old))
            self.save()
        elif change.new and not change.new.attachment:
            self.save()  # This pod leaves no trace if it ends while the agent is down, so no node may stay tracked.
        else:
            self._effects.append(Deferred.SAVE_CONFIRMATIONS)
        self._plan_quarantine(change.address)

    # Upkeep.

    def forget_ended_sandboxes(self) -> None:
        attachments = self._directory.attachments.values()
        running = {attachment.sandbox for attachment in attachments if not attachment.is_released}
        for sandbox_id in self._checkpoints.keys() - running:
            del self._checkpoints[sandbox_id]

    def follow_pod_ranges(self) -> None:
        if self._private_ranges() != self.confirmations.tracked_ranges:
            self.save()

    def save(self) -> None:
        """Bring the confirmations in line with the cluster, and have them stored."""
        if self._plan.has_been_committed:
            self.confirmations.set_ranges(self._private_ranges())
            self._lift(self.confirmations.forget_missing_nodes(self._plan.cluster.nodes), "a node's removal")
            self.confirmations.enforce_limit(self._addresses_in_use())
        self._effects.append(SaveConfirmations())

    def _stop_starting(self, attachment: Attachment) -> None:
        self._starting.pop(attachment.sandbox, None)
        self._with_claimed_address.discard(attachment.sandbox)

    def _private_ranges(self) -> tuple[nets.Range, ...]:
        """The ranges whose addresses no other node gives out."""
        return self._directory.own_ranges() if self._directory.pod_ranges(self._directory.node) else ()

    def _nodes_with_unknown_past(self, address: str) -> set[str]:
        """The nodes that may give the address old rights of which there is no record here."""
        nodes = set(self._plan.cluster.nodes)
        if nets.within(address, self.confirmations.tracked_ranges):
            nodes -= self.confirmations.tracked_nodes
        return self._plan.dependents.with_isolated_pods(nodes)

    def _nodes_with_rights_for(self, owner: Owner) -> set[str]:
        if owner.attachment:
            return self._nodes_that_have_depended_on(owner.pod, owner.attachment)
        # Only an attachment remembers which nodes depended on the pod earlier.
        return self._plan.dependents.with_isolated_pods(self._plan.cluster.nodes)

    def _nodes_that_have_depended_on(self, pod: Pod, attachment: Attachment) -> set[str]:
        """Those whose rules depend on the pod now, and those that its attachment remembers."""
        return self._plan.dependents.of(pod).union(attachment.dependents)

    def _may_be_published(self, attachment: Attachment) -> bool:
        """Whether other nodes may know this sandbox already. Their confirmation then says nothing of later events."""
        earlier = (attachment.pod.published, self._directory.attachments.get(attachment.pod.uid))
        return any(known and known.sandbox == attachment.sandbox for known in earlier)

    def _addresses_in_use(self) -> set[str]:
        return set(self._directory.local).union(*(attachment.addresses for attachment in self._starting.values()))

    def _is_running(self, address: str) -> bool:
        owner = self._directory.local.get(address)
        return owner is not None and owner.sandbox not in self._starting

    def _quarantining_nodes(self, address: str) -> set[str]:
        return self.confirmations.unconfirmed_nodes(address) if self._is_running(address) else set()

    def _plan_quarantine(self, address: str) -> None:
        nodes = self._quarantining_nodes(address)
        self._plan.quarantine(address, nodes)
        if nodes:
            self._effects.append(Deferred.ASK_UNCONFIRMED_NODES)

    def _lift(self, addresses: Iterable[str], cause: str) -> None:
        for address in filter(self._is_running, addresses):
            self._plan_quarantine(address)
            self._effects.append(ScheduleCommit(cause))
