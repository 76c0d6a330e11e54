"""Puts the agent's parts together, and runs them until a signal comes. The rules stay in the kernel afterwards."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
import prometheus_client

from nodegate import __version__
from nodegate.cni import protocol
from nodegate.loadbalancer.election import Election
from nodegate.loadbalancer.leader import Leader
from nodegate.loadbalancer.reporter import Reporter
from nodegate.loadbalancer.virtual_ips.announcer import Announcer
from nodegate.model import kinds
from nodegate.model.errors import Problem
from nodegate.model.objects import Pod
from nodegate.model.settings import Settings
from nodegate.observe import probes
from nodegate.observe.checkups import Checkups
from nodegate.observe.drops import Drops
from nodegate.observe.overview import Overview
from nodegate.plan.node import NodePlan
from nodegate.pods.cni_server import CniServer
from nodegate.pods.forwarding_advice import ForwardingAdvice
from nodegate.pods.handshake import Handshake
from nodegate.pods.peer_server import PeerServer
from nodegate.pods.sandboxes import Sandboxes
from nodegate.sources.api import events
from nodegate.sources.api.client import Api
from nodegate.sources.api.source import ClusterSource
from nodegate.sources.files.source import FolderSource
from nodegate.support import failures
from nodegate_dataplane.nft import guard

from .chainer import Chainer
from .commit_loop import CommitLoop
from .control import Control
from .fast_path import FastPath
from .helped_flows import HelpedFlows
from .host_follower import HostFollower
from .options import Options
from .store import Store
from .supervisor import report_loop_exception, supervise
from .sweeper import Sweeper

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, settings: Settings, options: Options, api: Api | None, tasks: asyncio.TaskGroup) -> None:
        self._options, self._api, self._tasks = options, api, tasks
        self.plan = plan = NodePlan(settings)
        store, self._drops = Store(options.run_dir), Drops(plan)
        chosen_guard, self.unguarded_because = guard.choose(options.flush_guard, options.host_root)
        if self.unguarded_because:
            log.warning("our tables are not guarded against flush ruleset, because %s", self.unguarded_because)
        self.commits = commits = CommitLoop(plan, chosen_guard)
        self.source = self._open_source()
        self._follower, sweeper = HostFollower(commits), Sweeper(commits)
        self.reporter = Reporter(commits, store, api, options.lease_namespace)
        self._chainer = Chainer(commits, options, api)
        self.fast_path = FastPath(commits, self._follower, sweeper)
        self.announcer = Announcer(commits, plan.balancer, self._follower) if plan.balancer else None
        self.election = Election(api, options.lease_namespace, settings.node) if api and plan.balancer else None
        self.handshake: Handshake | None = None
        self._leader: Leader | None = None
        self._sandboxes: Sandboxes | None = None
        self._cni: CniServer | None = None
        if plan.policy:
            HelpedFlows(commits, self._follower)
            ForwardingAdvice(commits, self._follower, self._drops, self._record_pod_event)
            self._sandboxes = sandboxes = Sandboxes(commits, store, self._follower, options.cni_cache_dir)
            if api:
                self.handshake = Handshake(commits, store, sandboxes, api, options.lease_namespace)
                sandboxes.on_missed_add.append(self._report_missed_add)
            self._cni = CniServer(commits, self.source, store, self._follower, sandboxes, sweeper, self.handshake)
        self._overview = Overview(self)
        commits.after_commit.append(lambda _: self._pass_to_leader())

    @property
    def unready(self) -> str:
        """Why the agent is not ready, if it is not. Losing the API server later is no reason: the rules still hold."""
        if not self.commits.enforcing.is_set():
            return self.commits.problem or self.source.problem or "waiting for the first sync"
        if self.plan.settings.node not in self.plan.cluster.nodes:
            return f"the cluster has no Node named {self.plan.settings.node}: check --node-name"
        return self.commits.problem or self.commits.follow_up_problem or self._follower.problem or self._chainer.problem

    def _open_source(self) -> ClusterSource | FolderSource:
        plan = self.plan
        if self._api:
            watched = [kinds.NODE, kinds.POD, kinds.SERVICE]  # No pod may route for a Service's addresses.
            watched += [kinds.NAMESPACE, kinds.POLICY] if plan.policy else []
            watched += [kinds.SLICE] if plan.balancer else []
            return ClusterSource(self._api, self.commits.sink, watched)
        assert self._options.manifests
        source = FolderSource(self._options.manifests, plan, self.commits.sink)
        self.commits.before_planning += [plan.follow_addresses, source.slices.settle]
        return source

    async def run(self) -> None:
        options, commits = self._options, self.commits
        prometheus_client.REGISTRY.register(self._overview)
        self._start("probe", partial(probes.serve, options.http_host, options.http_port, lambda: self.unready))
        control = Control(options.run_dir, {"cni": self._answer_plugin, "status": self._answer_status}, self._drops)
        self._start("control socket", control.run)
        self._start("source", self.source.run)
        self._start("systemd notification", probes.SystemdNotifier(commits.enforcing).run)
        await asyncio.gather(self.reporter.restore(), self.source.synced())
        if self._sandboxes:
            self._sandboxes.review()
        commits.start()
        self._follower.filter_bridges()
        # What has been read so far is long-lived, and the collector need not walk it again and again.
        gc.freeze()
        gc.enable()
        self._start("node Lease", self.reporter.run)
        self._start("plugin chaining", self._chainer.run)
        self._start("taint removal", self._chainer.remove_taint)
        self._start("fast path", self.fast_path.run)
        if self.announcer:
            self._start("virtual IP", self.announcer.run)
        if self.election:
            self._start("election", partial(self.election.run, self._lead))
        if self.handshake:
            self._start("handshake", self.handshake.run)
            self._start("peer server", PeerServer(commits, lambda: self.source.is_current).run)
        if self._api:
            self._start("check-up", Checkups(commits, options, self._api).run)

    def _start(self, name: str, run: Callable[[], Awaitable[None]]) -> None:
        self._tasks.create_task(supervise(name, run, self.commits.enforcing.is_set))

    async def _answer_plugin(self, fields: dict[str, str]) -> bytes:
        return await self._cni.answer(fields) if self._cni else protocol.pass_through(fields)

    async def _answer_status(self, _: dict[str, str]) -> bytes:
        return msgspec.json.encode(self._overview.status()) + b"\n"

    async def _lead(self) -> None:
        assert self.plan.balancer and isinstance(self.source, ClusterSource)
        self._leader = leader = Leader(self.plan, self.plan.balancer, self.source, self._options.lease_namespace)
        try:
            await leader.run()
        finally:
            self._leader = None

    def _pass_to_leader(self) -> None:
        if (balancer := self.plan.balancer) and balancer.touched:
            if self._leader:
                self._leader.stale |= balancer.touched
                self._leader.wake.set()
            balancer.touched = set()

    def _report_missed_add(self, pod: Pod) -> None:
        message = (
            "the pod started without nodegate's CNI plugin, so its first packets were not held; run nodegate doctor"
        )
        self._record_pod_event(pod, "StartedUnchained", message)

    def _record_pod_event(self, pod: Pod, reason: str, message: str) -> None:
        if self._api:
            record = partial(events.record, self._api, pod.node, kinds.POD, pod.key, pod.uid, reason, message)
            self._start("event", record)


async def run(settings: Settings, options: Options) -> None:
    loop, agent = asyncio.get_running_loop(), None

    def stop() -> None:
        try:
            if agent:
                agent.reporter.save.now()
                agent.commits.stop()
        finally:
            failures.exit_at_once(0)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    loop.set_exception_handler(report_loop_exception)
    log.info("nodegate %s starts on node %s", __version__, settings.node)
    gc.disable()
    loop.call_later(60, gc.enable)
    connection = contextlib.nullcontext() if options.manifests else Api(options.kubeconfig)
    try:
        async with connection as api, asyncio.TaskGroup() as tasks:
            agent = Agent(settings, options, api, tasks)
            await agent.run()
    except ExceptionGroup as group:
        raise next((each for each in group.exceptions if isinstance(each, Problem)), group.exceptions[0]) from None
