"""The life of each local sandbox, as a state machine. It does no I/O, and takes the time from a clock that it is given.

A *sandbox* is the network namespace that the container runtime makes for a pod. A pod has one at a time.
An *attachment* is our record of a pod's latest sandbox. After the sandbox has ended, the attachment stays, with no
addresses, until the pod's object is gone: the pod's status still shows the old addresses, and must not be believed.

Each public method is something that has happened. It changes the plan, and appends the I/O that it needs to `effects`.
"""

import enum
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from nodegate.model import nets
from nodegate.model.objects import Attachment, Pod
from nodegate.plan.node import NodePlan

from .confirmations import Confirmations
from .effects import (
    Deferred,
    Effect,
    PublishAddresses,
    RemoveAttachment,
    ReportMissedAdd,
    SaveAttachment,
    ScheduleCommit,
)
from .quarantine import Quarantine
from .question import Question


class State(enum.Enum):
    ABSENT = enum.auto()  # It owns no address: it is unknown, or it has ended.
    LOOKING_UP = enum.auto()  # ADD is reading the pod and its policies.
    COMMITTING = enum.auto()  # It owns its addresses. ADD waits for this node's kernel.
    ANNOUNCING = enum.auto()  # ADD waits for other nodes.
    RUNNING = enum.auto()  # It owns its addresses, and no ADD is under way. The last may have failed.
    LOOKING_UP_AGAIN = enum.auto()  # It owns its addresses, and a repeated ADD is reading the pod.


class Event(enum.Enum):
    ADD = enum.auto()
    ADDRESSES_TAKEN = enum.auto()
    COMMITTED = enum.auto()
    WAIT_OVER = enum.auto()  # The other nodes have confirmed, or their time is up.
    ADD_FAILED = enum.auto()
    ADOPT = enum.auto()  # It was found in our own records, in the runtime's, or in the pod's status.
    END = enum.auto()  # DEL or GC; or its interface is gone; or a newer sandbox has its address or its pod.


# An event that a state does not list changes nothing.
# A sandbox that has taken its addresses keeps them after a failed ADD, until the runtime's DEL.
TRANSITIONS: dict[State, dict[Event, State]] = {
    State.ABSENT: {
        Event.ADD: State.LOOKING_UP,
        Event.ADOPT: State.RUNNING,
    },
    State.LOOKING_UP: {
        Event.ADDRESSES_TAKEN: State.COMMITTING,
        Event.ADD_FAILED: State.ABSENT,
        Event.ADOPT: State.LOOKING_UP_AGAIN,
        Event.END: State.ABSENT,
    },
    State.COMMITTING: {
        Event.COMMITTED: State.ANNOUNCING,
        Event.ADD_FAILED: State.RUNNING,
        Event.END: State.ABSENT,
    },
    State.ANNOUNCING: {
        Event.WAIT_OVER: State.RUNNING,
        Event.ADD_FAILED: State.RUNNING,
        Event.END: State.ABSENT,
    },
    State.RUNNING: {
        Event.ADD: State.LOOKING_UP_AGAIN,
        Event.ADOPT: State.RUNNING,
        Event.END: State.ABSENT,
    },
    State.LOOKING_UP_AGAIN: {
        Event.ADDRESSES_TAKEN: State.COMMITTING,
        Event.ADD_FAILED: State.RUNNING,
        Event.ADOPT: State.LOOKING_UP_AGAIN,
        Event.END: State.ABSENT,
    },
}


class Clock(NamedTuple):
    wall_nanoseconds: Callable[[], int]
    monotonic_seconds: Callable[[], float]


class Sandbox(NamedTuple):
    """A sandbox as the runtime and the host's interfaces show it. The fields are those of `Attachment`."""

    id: str
    interface: str
    network: str
    addresses: tuple[str, ...]
    mac: str = ""
    host_interface: str = ""
    bridge: str = ""
    bridge_is_private: bool = False


@dataclass(eq=False)
class Add:
    """One ADD under way. The same sandbox may be added again after a DEL has overtaken this one."""

    sandbox_id: str
    attachment: Attachment | None = None  # From `prepare` on.
    is_repeat: bool = False


class Announcement(NamedTuple):
    """ADD publishes the pod's addresses, and then asks these nodes until the deadline."""

    question: Question
    nodes: set[str]
    deadline: float


class OutOfTurn(Exception):
    """An ADD cannot go on, because something else has happened to its sandbox."""


class Lifecycle:
    """Without `confirmations` there is no cluster, so no other node is told or asked."""

    def __init__(self, plan: NodePlan, clock: Clock, confirmations: Confirmations | None) -> None:
        self.effects: list[Effect] = []
        self.quarantine = Quarantine(plan, confirmations, self.effects) if confirmations else None
        self._plan, self._directory, self._clock = plan, plan.directory, clock
        self._states: dict[str, State] = {}  # By `_key`. It leaves out those that are absent.
        self._adds: dict[str, Add] = {}  # By sandbox ID.
        self._last_order = 0

    def state_of(self, sandbox_id: str) -> State:
        return self._states.get(sandbox_id, State.ABSENT)

    def attachment_of(self, sandbox_id: str) -> Attachment | None:
        found = [attachment for attachment in self._directory.attachments.values() if attachment.sandbox == sandbox_id]
        return min(found, key=lambda attachment: attachment.is_released, default=None)

    def is_secondary(self, sandbox_id: str, interface: str) -> bool:
        """Only the first interface that a sandbox gets is policed."""
        known = self.attachment_of(sandbox_id)
        return known is not None and not known.is_released and known.interface != interface

    # ADD, in the order of its steps.

    def add_arrived(self, sandbox_id: str) -> Add:
        if not self._fire(sandbox_id, Event.ADD):
            raise OutOfTurn("an earlier ADD of this sandbox is still under way")
        add = self._adds[sandbox_id] = Add(sandbox_id)
        return add

    def prepare(self, add: Add, sandbox: Sandbox, pod: Pod) -> Attachment:
        """Return the attachment that the sandbox is to have. The caller must store it before `take_addresses`."""
        self._require_current(add)
        known = self.attachment_of(sandbox.id)
        if known and (known.pod.uid, known.addresses) == (pod.uid, sandbox.addresses):
            add.attachment, add.is_repeat = known, True
        elif self.quarantine:
            add.attachment = self.quarantine.before_start(self._new_attachment(sandbox, pod))
        else:
            add.attachment = self._new_attachment(sandbox, pod)
        return add.attachment

    def take_addresses(self, add: Add) -> None:
        """The sandbox becomes the owner of its addresses, and any earlier owner ends."""
        attachment = self._advance(add, Event.ADDRESSES_TAKEN)
        if not add.is_repeat:
            gated_ranges = self._directory.own_ranges()
            for address in attachment.addresses:
                # A free address behind the gate has had no flows since those of its last owner were cleared.
                if address in self._directory.local or not nets.within(address, gated_ranges):
                    self._plan.clear_flows_of(address)
        self._attach(attachment)

    def committed(self, add: Add) -> Announcement | None:
        """This node's kernel has the pod's rules. Return None where other nodes need not hear of it from us."""
        attachment = self._advance(add, Event.COMMITTED)
        if not self.quarantine:
            return None
        nodes = self.quarantine.nodes_to_ask(attachment) | self._directory.ranges.nodes_dropping_as_unknown(
            attachment.addresses
        )
        if not nodes and not self.quarantine.is_contradicted(attachment):
            return None
        question = Question(attachment.pod.uid, attachment.sandbox, attachment.addresses)
        return Announcement(question, nodes, self._clock.monotonic_seconds() + self._plan.settings.peer_wait)

    def can_be_confirmed(self, question: Question) -> bool:
        """Whether a healthy node would say yes. If not, its silence is no reason to stop waiting for it."""
        attachment = self.attachment_of(question.sandbox)
        pod = self._directory.current(attachment.pod) if attachment and not attachment.is_released else None
        if pod is None or pod.finished:
            return False
        ranges, own_node = self._directory.ranges, self._directory.node
        return not any(ranges.is_stray(own_node, address) for address in question.addresses)

    def wait_over(self, add: Add) -> None:
        self._advance(add, Event.WAIT_OVER)

    def add_returns(self, add: Add) -> bool:
        """Call last, also after a failure. Return whether a quarantine must be committed before the answer."""
        if self._adds.get(add.sandbox_id) is add:
            del self._adds[add.sandbox_id]
            if self.state_of(add.sandbox_id) is not State.RUNNING:
                self._fire(add.sandbox_id, Event.ADD_FAILED)
        if self.quarantine and add.attachment:
            self.effects.append(Deferred.REVIEW_CONDITIONS)
            return self.quarantine.after_start(add.attachment)
        return False

    # DEL, and the other ways in which a sandbox ends.

    def deleted(self, sandbox: Sandbox, pod: Pod | None) -> None:
        """`pod` is the one that the request names, if it is known."""
        if self.is_secondary(sandbox.id, sandbox.interface):
            return
        self._fire(sandbox.id, Event.END)
        if known := self.attachment_of(sandbox.id):
            self._release(known)
        elif pod and sandbox.addresses and set(pod.addresses) == set(sandbox.addresses):
            # The pod is older than the plugin. Its status must not keep the addresses.
            other = self._directory.attachments.get(pod.uid)
            if other is None or other.is_from_status:
                if other:
                    self._end(other)
                self._release(self._new_attachment(sandbox, pod))

    def collect_garbage(self, network: str, valid: Container[tuple[str, str]]) -> None:
        """`valid` has the sandbox ID and the interface of all that the runtime still knows on this network."""
        for attachment in list(self._directory.attachments.values()):
            is_valid = (attachment.sandbox, attachment.interface) in valid
            if attachment.network == network and not attachment.is_released and not is_valid:
                self._end(attachment)

    def interfaces_listed(self, present: Container[str]) -> None:
        """End the sandboxes whose DEL was missed. `present` has the names of the host's interfaces."""
        for attachment in list(self._directory.attachments.values()):
            if attachment.host_interface:
                has_ended = attachment.host_interface not in present
            else:
                # Nothing on the host shows whether it lives. A DEL can be missed only while the agent is down.
                del_will_come = self._plan.has_been_committed and not attachment.is_from_status
                awaits_del = del_will_come and not attachment.is_released
                has_ended = not awaits_del and not self._directory.current(attachment.pod)
            if has_ended:
                self._end(attachment)

    # Sandboxes whose ADD this process has not seen.

    def restore(self, attachment: Attachment) -> None:
        """Take an attachment from the run directory."""
        if not attachment.is_released:
            self._fire(_key(attachment), Event.ADOPT)
        self._directory.attach(attachment)

    def found_in_runtime_cache(self, sandbox: Sandbox, pod: Pod) -> None:
        """The runtime may keep the result of a sandbox that is gone, so this needs the interface to be there."""
        known = self._directory.attachments.get(pod.uid)
        if sandbox.host_interface and not (known and known.host_interface):
            self._adopt(self._new_attachment(sandbox, pod))

    def adopt_contradicted_pods(self) -> None:
        """A ready pod whose status differs from our condition has got a new sandbox while no agent ran."""
        for pod in self._plan.cluster.pods_on[self._directory.node].values():
            is_running = bool(pod.addresses) and pod.ready and not pod.finished
            is_contradicted = pod.published is not None and set(pod.published.addresses) != set(pod.addresses)
            if is_running and is_contradicted and pod.uid not in self._directory.attachments:
                self._adopt_status(pod)

    # The cluster's objects.

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not self._plan.has_been_committed:
            return
        if old and (attachment := self._directory.attachments.get(old.uid)):
            self._follow_pod(attachment)
        if new and new.uid in self._directory.attachments:
            self.effects.append(Deferred.REVIEW_CONDITIONS)
        if new and self._has_started_without_add(old, new):
            self.effects += (ReportMissedAdd(new), Deferred.REVIEW_SANDBOXES)
            # Otherwise nothing hides the pod's status, and the directory believes it as it is.
            if new.uid in self._directory.attachments or new.published:
                self._adopt_status(new)

    def review_dependents(self) -> None:
        """Remember every node that has depended on a pod: one with a stale view may still give it those rights."""
        for attachment in list(self._directory.attachments.values()):
            pod = self._directory.current(attachment.pod)
            if pod and not attachment.is_released:
                dependents = self._plan.dependents.of(pod).union(attachment.dependents)
                if dependents != set(attachment.dependents):
                    self._record(replace(attachment, dependents=tuple(sorted(dependents))))
        self.effects.append(Deferred.REVIEW_CONDITIONS)

    def review_conditions(self) -> None:
        """Publish each attachment where the pod's object would mislead other nodes."""
        if not (self.quarantine and self._plan.has_been_committed):
            return
        for attachment in self._directory.attachments.values():
            pod = self._directory.current(attachment.pod)
            if pod and not self.quarantine.is_starting(attachment) and _misleads(pod, attachment):
                self.effects.append(PublishAddresses(pod.uid))
        self.quarantine.forget_ended_sandboxes()

    def _fire(self, key: str, event: Event) -> bool:
        """Return whether the table lists the event."""
        next_state = TRANSITIONS[self.state_of(key)].get(event)
        if next_state is State.ABSENT:
            del self._states[key]
            self._adds.pop(key, None)
        elif next_state:
            self._states[key] = next_state
        return next_state is not None

    def _require_current(self, add: Add) -> None:
        if self._adds.get(add.sandbox_id) is not add:
            raise OutOfTurn("the sandbox was deleted while its ADD waited")

    def _advance(self, add: Add, event: Event) -> Attachment:
        self._require_current(add)
        if not add.attachment or not self._fire(add.sandbox_id, event):
            raise OutOfTurn(f"a sandbox that is {self.state_of(add.sandbox_id).name} cannot take {event.name}")
        return add.attachment

    def _new_attachment(self, sandbox: Sandbox, pod: Pod) -> Attachment:
        return Attachment(
            sandbox=sandbox.id,
            interface=sandbox.interface,
            network=sandbox.network,
            pod=pod,
            addresses=sandbox.addresses,
            order=self._order(sandbox, pod),
            host_interface=sandbox.host_interface,
            mac=sandbox.mac,
            bridge=sandbox.bridge,
            bridge_is_private=sandbox.bridge_is_private,
        )

    def _order(self, sandbox: Sandbox, pod: Pod) -> int:
        """A number above that of every ADD that still shows one of the addresses, even if the clock has gone back."""
        claims = (claim for address in sandbox.addresses for claim in self._directory.claimants(address))
        highest_rival = max((claim.order for claim in claims if claim.pod.uid != pod.uid), default=0)
        published = pod.published
        is_published = published and (published.addresses, published.sandbox) == (sandbox.addresses, sandbox.id)
        if published and is_published and published.order > highest_rival:
            return published.order
        microseconds = self._clock.wall_nanoseconds() // 1000
        self._last_order = max(microseconds, highest_rival + 1, self._last_order + 1)
        return self._last_order

    def _adopt(self, attachment: Attachment) -> None:
        if self._fire(_key(attachment), Event.ADOPT):
            self._attach(attachment)

    def _adopt_status(self, pod: Pod) -> None:
        """A pod's status is stale once another pod's sandbox has one of its addresses."""
        for address in pod.addresses:
            for claim in self._directory.claimants(address):
                if claim.attachment and not claim.attachment.is_from_status and claim.pod.uid != pod.uid:
                    return
        self._adopt(self._new_attachment(Sandbox(id="", interface="", network="", addresses=pod.addresses), pod))

    def _attach(self, attachment: Attachment) -> None:
        """End every sandbox that the new one replaces, and record the new one."""
        key = _key(attachment)
        for other in list(self._directory.attachments.values()):
            if other.is_released:
                continue
            is_same_sandbox = _key(other) == key
            if other.pod.uid == attachment.pod.uid:
                if not is_same_sandbox:
                    self._end(other)
            elif is_same_sandbox:
                self._release(other)
            elif not set(other.addresses).isdisjoint(attachment.addresses):
                self._end(other)
        self._record(attachment)

    def _end(self, attachment: Attachment) -> None:
        if not attachment.is_released:
            self._fire(_key(attachment), Event.END)
        self._release(attachment)

    def _release(self, attachment: Attachment) -> None:
        """Give up the attachment's addresses."""
        if self.quarantine and not attachment.is_released:
            self.quarantine.sandbox_ends(attachment)
        if self._directory.current(attachment.pod):
            former = attachment.addresses or attachment.former
            self._record(replace(attachment, addresses=(), former=former, host_interface=""))
        else:
            self._directory.forget(attachment.pod.uid)
            self._changed(attachment.pod, RemoveAttachment(attachment.pod.uid))

    def _record(self, attachment: Attachment) -> None:
        self._directory.attach(attachment)
        self._changed(attachment.pod, SaveAttachment(attachment))

    def _changed(self, pod: Pod, storing: Effect) -> None:
        self.effects += (storing, ScheduleCommit(f"the sandbox of {pod.key}"), Deferred.REVIEW_CONDITIONS)

    def _follow_pod(self, attachment: Attachment) -> None:
        pod = self._directory.current(attachment.pod)
        if pod is None:
            if attachment.is_released:
                self._release(attachment)
        elif (pod.labels, pod.named_ports) != (attachment.pod.labels, attachment.pod.named_ports):
            # A force-deleted pod outlives its object, and is then policed by what its attachment remembers.
            self._record(replace(attachment, pod=pod))

    def _has_started_without_add(self, old: Pod | None, new: Pod) -> bool:
        if new.node != self._directory.node or new.host_network or new.finished:
            return False
        if not new.addresses or (old and old.addresses == new.addresses):
            return False
        known = self._directory.attachments.get(new.uid)
        # The status of a short-lived sandbox can arrive after its DEL.
        return known is None or (known.is_released and known.former != new.addresses)


def _key(attachment: Attachment) -> str:
    """The sandbox's ID. Where that is not known, a text that no ID can be."""
    return f"status of {attachment.pod.uid}" if attachment.is_from_status else attachment.sandbox


def _misleads(pod: Pod, attachment: Attachment) -> bool:
    """Whether other nodes would get the pod's addresses wrong from its object."""
    if pod.finished:
        return False
    if pod.published:
        return pod.published != attachment.published
    if set(pod.addresses) == set(attachment.addresses):
        return False
    return bool(attachment.dependents or (pod.addresses and attachment.addresses))
