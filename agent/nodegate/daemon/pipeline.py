"""The order in which the agent's parts are called. No part registers itself anywhere: to add a step, add it here.

    source -> object_changed -> plan_rules -> the writer -> after_commit

A part is None where its job is off, or where it needs an API server and there is none.
"""

from dataclasses import dataclass, field

from nodegate.loadbalancer.leadership import Leadership
from nodegate.loadbalancer.local_status import LocalStatus
from nodegate.loadbalancer.reporter import Reporter
from nodegate.loadbalancer.virtual_ips.announcer import Announcer
from nodegate.model import kinds
from nodegate.model.objects import Node, Object, Pod
from nodegate.observe.checkups import Checkups
from nodegate.plan.changes import Changes
from nodegate.plan.node import NodePlan
from nodegate.pods.forwarding_advice import ForwardingAdvice
from nodegate.pods.local_pods import LocalPods
from nodegate.pods.peer_server import PeerServer
from nodegate.pods.stray_log import StrayLog
from nodegate.sources.protocol import Source
from nodegate.support import failures

from .fast_path import FastPath
from .follow_ups import FollowUps
from .helped_flows import HelpedFlows
from .host_follower import HostFollower
from .learnt_entries import LearntEntries
from .startup_taint import StartupTaint
from .sweeper import Sweeper


@dataclass(kw_only=True)
class Pipeline:
    plan: NodePlan
    sweeper: Sweeper
    source: Source | None = None
    follower: HostFollower | None = None
    fast_path: FastPath | None = None
    # NetworkPolicy.
    pods: LocalPods | None = None
    helped_flows: HelpedFlows | None = None
    learnt_entries: LearntEntries | None = None
    forwarding_advice: ForwardingAdvice | None = None
    stray_log: StrayLog | None = None
    peer_server: PeerServer | None = None
    # The load balancer.
    reporter: Reporter | None = None
    announcer: Announcer | None = None
    leadership: Leadership | None = None
    local_status: LocalStatus | None = None
    # The node.
    startup_taint: StartupTaint | None = None
    checkups: Checkups | None = None

    follow_ups: FollowUps = field(default_factory=FollowUps)

    def object_changed(self, kind: kinds.Kind, old: Object | None, new: Object | None) -> None:
        """The plan has just taken this object."""
        try:
            if kind is kinds.POD and self.pods:
                assert isinstance(old, Pod | None) and isinstance(new, Pod | None)
                self.pods.pod_changed(old, new)
            elif kind is kinds.NODE:
                assert isinstance(old, Node | None) and isinstance(new, Node | None)
                self._node_changed(old, new)
        except Exception as error:
            failures.INTERNAL.failed("observer", f"a step after a change of a {kind.name} failed", error, kind.name)
        else:
            failures.INTERNAL.resolved("observer", kind.name)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if self.pods and new is None:
            self.pods.node_removed()
        if self.peer_server:
            self.peer_server.node_changed()
        if self.startup_taint:
            self.startup_taint.node_changed()
        if self.checkups:
            self.checkups.node_changed(old, new)

    def host_changed(self) -> None:
        """An interface or an address of the host has come, gone or changed."""
        if self.pods:
            self.pods.interfaces_changed()
        if self.announcer:
            self.announcer.host_changed()
        if self.fast_path:
            self.fast_path.interfaces_changed()

    def plan_rules(self) -> None:
        """Bring `plan.ruleset` up to date. If this raises, nothing is written, and it is called again."""
        if not self.plan.has_been_committed:
            self.sweeper.look_for_old_marks()
        if self.follower:
            self.follower.read_listeners_if_needed()
        with failures.exiting_on_error("planning the rules"):
            owner_changes = self.plan.take_owner_changes()
            if self.source:
                self.source.follow_owners(owner_changes)
            if self.pods:
                self.pods.owners_changed(owner_changes)  # A quarantine must be in the same commit as its address.
            if self.follower:
                self.follower.pod_bridge.plan()
            self.plan.settle()
        if self.helped_flows:
            self.helped_flows.judge()  # It asks whether the settled rules can forbid anything.

    def after_commit(self, changes: Changes) -> None:
        """Hand what has changed to each consumer."""
        consumers = (
            # First, all that could keep a forbidden or stale flow alive.
            self.fast_path,
            self.sweeper,
            self.learnt_entries,
            self.helped_flows,
            # Then what this node does by itself.
            self.follower,
            self.pods,
            # Last, what people and other nodes are told.
            self.forwarding_advice,
            self.stray_log,
        )
        for consumer in consumers:
            if consumer:
                self.follow_ups.hand_over(consumer.after_commit, changes)
        self.follow_ups.hand_over(self._tell_load_balancer, changes)

    def _tell_load_balancer(self, changes: Changes) -> None:
        if self.reporter and (changes.port_claims_changed or changes.is_first_commit):
            self.reporter.port_claims_changed()
        if not changes.services and not changes.is_first_commit:
            return
        if self.announcer:
            self.announcer.services_changed(changes.services, self.sweeper)
        for writer in (self.leadership, self.local_status):
            if writer:
                writer.services_changed(changes.services)
