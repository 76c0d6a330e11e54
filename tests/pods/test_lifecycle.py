"""The state machine of a sandbox's life, driven with events that are reordered, doubled and lost."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from nodegate.model import kinds
from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan
from nodegate.pods import effects
from nodegate.pods.confirmations import Confirmations
from nodegate.pods.lifecycle import TRANSITIONS, Clock, Event, Lifecycle, OutOfTurn, Sandbox, State
from nodegate.policy.compiler import checks
from tests import objects, planning

ADDRESSES = ("10.42.1.2", "10.42.1.3", "10.42.1.4")
OWNING_STATES = {State.COMMITTING, State.ANNOUNCING, State.RUNNING, State.LOOKING_UP_AGAIN}


class Node:
    """The agent of n1, with dictionaries for its run directory. On n2 runs `db`, which admits the pods `app=good`."""

    def __init__(self):
        self.nanoseconds = 10**15
        self.objects = {}
        self.stored_attachments, self.stored_confirmations = {}, ({}, (), ())
        for body in (
            objects.namespace("a"),
            objects.node("n1", ["10.42.1.0/24"]),
            objects.node("n2", ["10.42.2.0/24"]),
            objects.pod("a/db", "n2", {"app": "db"}, addresses=["10.42.2.2"]),
            objects.policy("a/db", {"app": "db"}, ingress=[{"from": [objects.pods(app="good")]}]),
        ):
            found = planning.read(body)
            self.objects[planning.KINDS[body["kind"]], found.key] = found
        self.start()

    def start(self):
        self.plan = NodePlan(Settings("n1"))
        clock = Clock(lambda: self.nanoseconds, lambda: 100.0)
        self.lifecycle = Lifecycle(self.plan, clock, Confirmations(*self.stored_confirmations))
        self.quarantine = self.lifecycle.quarantine
        for attachment in self.stored_attachments.values():
            self.lifecycle.restore(attachment)
        self.plan.follow_owners()
        for (kind, key), found in self.objects.items():
            self.plan.apply(kind, key, found)
        self.commit()

    def perform_effects(self):
        while self.lifecycle.effects:
            match self.lifecycle.effects.pop(0):
                case effects.SaveAttachment(attachment):
                    self.stored_attachments[attachment.pod.uid] = attachment
                case effects.RemoveAttachment(pod_uid):
                    del self.stored_attachments[pod_uid]
                case effects.SaveConfirmations():
                    record = self.quarantine.confirmations
                    self.stored_confirmations = record.by_address(), set(record.tracked_nodes), record.tracked_ranges

    def commit(self):
        for change in self.plan.take_owner_changes():
            self.quarantine.owner_changed(change)
        self.perform_effects()
        planning.commit(self.plan)
        self.plan.take_changes()

    def set_pod(self, key, pod):
        old = self.objects.pop((kinds.POD, key), None)
        if pod:
            self.objects[kinds.POD, key] = pod
        if self.plan.apply(kinds.POD, key, pod):
            self.lifecycle.pod_changed(old, pod)

    def add_steps(self, sandbox, pod, *, n2_answers):
        """The calls that the CNI server makes. It yields wherever the server awaits, and returns its success."""
        lifecycle = self.lifecycle
        try:
            add = lifecycle.add_arrived(sandbox.id)
        except OutOfTurn:
            return False
        try:
            yield
            lifecycle.prepare(add, sandbox, pod)
            lifecycle.take_addresses(add)
            self.commit()
            yield
            announcement = lifecycle.committed(add)
            yield
            if announcement and "n2" in announcement.nodes and n2_answers:
                if checkpoint := self.quarantine.node_confirmed("n2", announcement.question):
                    self.quarantine.checkpoint_confirmed("n2", checkpoint)
                self.confirmed_by_n2(announcement.question)
            lifecycle.wait_over(add)
        except OutOfTurn:
            return False
        finally:
            lifecycle.add_returns(add)
        return True

    def confirmed_by_n2(self, question):
        """For a test to replace."""

    def add(self, sandbox, pod, *, n2_answers=True):
        self.set_pod(pod.key, pod)
        list(self.add_steps(sandbox, pod, n2_answers=n2_answers))
        self.commit()

    def owner_of(self, address):
        owner = self.plan.directory.local.get(address)
        return owner and owner.sandbox

    def is_quarantined(self, address):
        return f"{address} . 10.42.2.0/24" in self.plan.ruleset.members(checks.QUARANTINE[4].id)


def pod_named(name, app="other"):
    return planning.read(objects.pod(f"a/{name}", "n1", {"app": app}))


def sandbox_at(address, sandbox_id):
    return Sandbox(sandbox_id, "eth0", "network", (address,), "02:00:00:00:00:01", f"veth-{sandbox_id}")


def test_every_state_can_be_reached_and_can_end():
    reached = {state for events in TRANSITIONS.values() for state in events.values()}
    assert reached == set(State) == TRANSITIONS.keys()
    assert {state for state in State if TRANSITIONS[state].get(Event.END) is not State.ABSENT} == {State.ABSENT}


def test_one_add_goes_through_the_states_in_order():
    node, pod = Node(), pod_named("web", "good")
    node.set_pod(pod.key, pod)
    steps = node.add_steps(sandbox_at(ADDRESSES[0], "s"), pod, n2_answers=True)
    seen = [(node.lifecycle.state_of("s"), node.owner_of(ADDRESSES[0])) for _ in steps]
    assert seen == [(State.LOOKING_UP, None), (State.COMMITTING, "s"), (State.ANNOUNCING, "s")]
    assert node.lifecycle.state_of("s") is State.RUNNING


def test_the_wait_for_other_nodes_ends_by_the_given_clock():
    node, pod = Node(), pod_named("web", "good")
    node.set_pod(pod.key, pod)
    add = node.lifecycle.add_arrived("s")
    node.lifecycle.prepare(add, sandbox_at(ADDRESSES[0], "s"), pod)
    node.lifecycle.take_addresses(add)
    announcement = node.lifecycle.committed(add)
    assert (announcement.nodes, announcement.deadline) == ({"n2"}, 101.0)


def test_an_add_that_a_del_has_overtaken_does_not_ride_on_the_next_add():
    node, pod = Node(), pod_named("web")
    overtaken = node.lifecycle.add_arrived("s")
    node.lifecycle.deleted(sandbox_at(ADDRESSES[0], "s"), None)
    node.lifecycle.add_arrived("s")
    with pytest.raises(OutOfTurn):
        node.lifecycle.prepare(overtaken, sandbox_at(ADDRESSES[0], "s"), pod)
    node.lifecycle.add_returns(overtaken)
    assert node.lifecycle.state_of("s") is State.LOOKING_UP


def test_a_reused_address_is_quarantined_until_the_other_node_confirms():
    node, address = Node(), ADDRESSES[0]
    node.add(sandbox_at(address, "first"), pod_named("first", "good"))
    assert not node.is_quarantined(address)
    node.add(sandbox_at(address, "second"), pod_named("second"), n2_answers=False)
    assert node.is_quarantined(address)
    node.start()
    assert node.is_quarantined(address)
    ((asked, question),) = node.quarantine.open_questions()
    node.quarantine.node_confirmed(asked, question)
    node.commit()
    assert not node.is_quarantined(address)


def test_a_del_before_the_first_commit_is_remembered_through_a_crash():
    node, address = Node(), ADDRESSES[0]
    node.add(sandbox_at(address, "first"), pod_named("first", "good"))
    node.lifecycle.deleted(sandbox_at(address, "first"), None)
    node.perform_effects()
    node.start()
    node.add(sandbox_at(address, "second"), pod_named("second"), n2_answers=False)
    assert node.is_quarantined(address)


def test_a_later_add_outranks_an_earlier_one_after_the_clock_has_gone_back():
    node, address = Node(), ADDRESSES[0]
    first = pod_named("first")
    node.add(sandbox_at(address, "first"), first)
    node.set_pod(first.key, replace(first, published=node.stored_attachments[first.uid].published))
    first_order = node.stored_attachments.pop(first.uid).order
    node.nanoseconds = 0
    node.start()
    node.add(sandbox_at(address, "second"), second := pod_named("second"))
    assert node.stored_attachments[second.uid].order > first_order


class History:
    """Random events for a few pods that share three addresses, and what must hold after each."""

    def __init__(self, seed):
        self.rng, self.node = random.Random(seed), Node()
        self.sandboxes = []  # Each with its pod.
        self.adds = []  # Those under way, each with its sandbox.
        # For each address, the sandboxes of `good` pods that n2 may still believe to have it.
        self.trusted_by_n2 = {address: set() for address in ADDRESSES}
        self.live, self.ended = set(), set()
        self.ended_before = {}  # By sandbox.
        self.started = set()  # The sandboxes for which an ADD has succeeded.
        self.node.confirmed_by_n2 = self.n2_has_applied

    def n2_has_applied(self, question):
        """n2 applies pod events in order, so it also knows of every end that came before this sandbox's start."""
        for trusted in self.trusted_by_n2.values():
            trusted -= self.ended_before[question.sandbox]

    def new_sandbox(self):
        name = self.rng.choice(("good-1", "good-2", "other-1", "other-2"))
        pod = pod_named(name, name.partition("-")[0])
        self.node.set_pod(pod.key, self.node.objects.get((kinds.POD, pod.key), pod))
        self.sandboxes.append((sandbox_at(self.rng.choice(ADDRESSES), f"s{len(self.sandboxes)}"), pod))
        self.begin_add(*self.sandboxes[-1])

    def begin_add(self, sandbox, pod):
        self.adds.append((self.node.add_steps(sandbox, pod, n2_answers=self.rng.random() < 0.5), sandbox))

    def continue_add(self):
        steps, sandbox = entry = self.rng.choice(self.adds)
        try:
            next(steps)
        except StopIteration as end:
            self.adds.remove(entry)
            if end.value:
                assert self.node.owner_of(sandbox.addresses[0]) == sandbox.id
                self.started.add(sandbox.id)

    def fail_add(self):
        steps, _ = self.adds.pop(self.rng.randrange(len(self.adds)))
        steps.close()

    def delete(self, sandbox, pod):
        self.node.lifecycle.deleted(sandbox, self.node.objects.get((kinds.POD, pod.key)))
        assert self.node.lifecycle.state_of(sandbox.id) is State.ABSENT
        assert self.node.owner_of(sandbox.addresses[0]) != sandbox.id

    def crash(self):
        self.node.perform_effects()
        adds, self.adds = self.adds, []
        self.node.start()
        for steps, _ in adds:
            steps.close()  # This reaches only the old process's objects.

    def lose_interfaces(self):
        present = {sandbox.host_interface for sandbox, _ in self.sandboxes if self.rng.random() < 0.7}
        self.node.lifecycle.interfaces_listed(present)

    def ask_n2_again(self):
        for asked, question in self.node.quarantine.open_questions():
            self.node.quarantine.node_confirmed(asked, question)
            self.n2_has_applied(question)

    def step(self):
        actions = [self.new_sandbox] * 3 + [self.crash, self.lose_interfaces, self.ask_n2_again]
        if self.adds:
            actions += [self.continue_add] * 20 + [self.fail_add]
        if self.sandboxes:
            sandbox, pod = self.rng.choice(self.sandboxes[-5:])
            actions += [lambda: self.delete(sandbox, pod)] * 2
            actions += [
                lambda: self.begin_add(sandbox, pod),
                lambda: self.node.set_pod(pod.key, None),
                lambda: (
                    self.node.lifecycle.found_in_runtime_cache(sandbox, pod) if sandbox.id in self.started else None
                ),
            ]
        self.rng.choice(actions)()
        self.node.commit()

    def check(self):
        node, attachments = self.node, self.node.plan.directory.attachments
        assert node.stored_attachments == attachments
        live = {attachment.sandbox: attachment for attachment in attachments.values() if not attachment.is_released}
        self.ended = (self.ended | self.live) - live.keys()
        self.ended_before |= dict.fromkeys(live.keys() - self.live, self.ended)
        self.live = set(live)
        for sandbox, _ in self.sandboxes:
            assert (node.lifecycle.state_of(sandbox.id) in OWNING_STATES) == (sandbox.id in live)
        assert set(Counter(attachment.addresses for attachment in live.values()).values()) <= {1}
        for sandbox_id, attachment in live.items():
            (address,) = attachment.addresses
            assert node.owner_of(address) == sandbox_id
            if attachment.pod.labels["app"] == "good":
                self.trusted_by_n2[address].add(sandbox_id)
            elif node.lifecycle.state_of(sandbox_id) is State.RUNNING and self.trusted_by_n2[address]:
                assert node.is_quarantined(address)


@pytest.mark.parametrize("seed", range(60))
def test_no_order_of_events_shares_an_address_loses_a_record_or_leaves_old_rights(seed):
    history = History(seed)
    for _ in range(150):
        history.step()
        history.check()


@pytest.mark.parametrize("seed", range(20))
def test_after_any_history_nothing_is_left_once_all_has_ended(seed):
    history = History(seed)
    for _ in range(100):
        history.step()
        history.check()
    node = history.node
    node.lifecycle.collect_garbage("network", ())
    for sandbox, pod in history.sandboxes:
        node.lifecycle.deleted(sandbox, None)
        node.set_pod(pod.key, None)
    for steps, _ in history.adds:
        steps.close()
    node.commit()
    assert node.stored_attachments == {} and node.plan.directory.local == {}
    assert not any(map(node.is_quarantined, ADDRESSES))
    assert {node.lifecycle.state_of(sandbox.id) for sandbox, _ in history.sandboxes} == {State.ABSENT}
