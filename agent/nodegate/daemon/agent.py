"""Makes the agent's parts, and runs them until a signal comes. The rules stay in the kernel afterwards."""

import asyncio
import contextlib
import dataclasses
import gc
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

import msgspec
import prometheus_client

from nodegate import __version__
from nodegate.cni import protocol
from nodegate.loadbalancer.leadership import Leadership
from nodegate.loadbalancer.local_status import LocalStatus
from nodegate.loadbalancer.planner import LoadBalancerPlanner
from nodegate.loadbalancer.reporter import Reporter
from nodegate.loadbalancer.virtual_ips.announcer import Announcer, Contact
from nodegate.model import kinds
from nodegate.model.errors import Problem
from nodegate.model.objects import Pod
from nodegate.model.settings import Settings
from nodegate.observe import probes
from nodegate.observe.agent_state import AgentState, WatchState
from nodegate.observe.checkups import Checkups
from nodegate.observe.doctor.facts import Facts, gather
from nodegate.observe.drops import Drops
from nodegate.observe.scrape import Collector
from nodegate.observe.status import status
from nodegate.plan.node import NodePlan
from nodegate.pods.cni_server import CniServer
from nodegate.pods.forwarding_advice import ForwardingAdvice
from nodegate.pods.local_pods import LocalPods
from nodegate.pods.peer_server import PeerServer
from nodegate.pods.stray_log import StrayLog
from nodegate.sources.api import events
from nodegate.sources.api.client import Api
from nodegate.sources.api.source import ClusterSource
from nodegate.sources.files.source import FolderSource
from nodegate.sources.protocol import Source
from nodegate.support import failures
from nodegate_dataplane import teardown
from nodegate_dataplane.netlink import routes
from nodegate_dataplane.netlink.nflog import Logged
from nodegate_dataplane.nft import features, guard
from nodegate_dataplane.nft.library import Nft

from . import kernel_wait
from .chainer import Chainer
from .commit_loop import CommitLoop
from .control import Control
from .fast_path import FastPath
from .helped_flows import HelpedFlows
from .host_follower import HostFollower
from .learnt_entries import LearntEntries
from .options import Options
from .pipeline import Pipeline
from .startup_taint import StartupTaint
from .store import Store
from .supervisor import report_loop_exception, supervise
from .sweeper import Sweeper

log = logging.getLogger(__name__)


class _Task(Protocol):
    async def run(self) -> None: ...


class Agent:
    """`api` is None where objects come from a folder."""

    def __init__(self, settings: Settings, options: Options, api: Api | None, tasks: asyncio.TaskGroup) -> None:
        self._options, self._api, self._tasks = options, api, tasks
        self._plan = plan = NodePlan(settings)
        # These two fail if another agent runs here, so they come before all that touches the node.
        self._store = Store(options.run_dir)
        self._drops = Drops(plan, self._forged_packet_dropped)

        chosen_guard, self._unguarded_because = guard.choose(options.flush_guard, options.host_root)
        if self._unguarded_because:
            log.warning("our tables are not guarded against flush ruleset, because %s", self._unguarded_because)
        self._commits = CommitLoop(plan, chosen_guard)
        self._local_status: LocalStatus | None = None
        if plan.balancer and options.manifests:
            self._local_status = LocalStatus(
                settings, plan.cluster, plan.balancer.eligibility, self._store, self._commits.take_object
            )
        self._source = self._open_source()
        self._follower = HostFollower(plan, self._commits, self._commits.writer)
        self._fast_path = FastPath(plan, self._follower)
        self._chainer = Chainer(options, enforces_policy=settings.policy)
        self._reporter = Reporter(plan.cluster, settings.node, plan.balancer, self._store, api, options.lease_namespace)
        self._cni_server: CniServer | None = None
        self._pipeline = Pipeline(
            plan=plan,
            source=self._source,
            follower=self._follower,
            fast_path=self._fast_path,
            sweeper=Sweeper(plan, self._commits, after_sweep=self._fast_path.forget_flows),
            reporter=self._reporter,
            startup_taint=StartupTaint(plan, self._chainer, api) if api else None,
            checkups=self._make_checkups(api) if api else None,
        )
        if plan.policy:
            self._add_policy_parts()
        if plan.balancer:
            self._add_load_balancer_parts(plan.balancer)

    def _make_checkups(self, api: Api) -> Checkups:
        plan, kubeconfig = self._plan, self._options.kubeconfig
        return Checkups(plan.cluster, plan.settings.node, self._doctor_facts, api, kubeconfig, self._chainer.has_tried)

    def _open_source(self) -> Source:
        plan = self._plan
        if self._options.manifests:
            sink = self._local_status.take_object if self._local_status else self._commits.take_object
            return FolderSource(self._options.manifests, plan.directory, sink)
        assert self._api
        # Policy needs Services too: no pod may route for theirs. Pools select Namespaces.
        watched = [kinds.NODE, kinds.POD, kinds.SERVICE, kinds.NAMESPACE]
        if plan.policy:
            watched += [kinds.POLICY]
        if plan.balancer:
            watched += [kinds.SLICE, kinds.POOL]
        return ClusterSource(self._api, self._commits.take_object, watched)

    def _add_load_balancer_parts(self, balancer: LoadBalancerPlanner) -> None:
        plan, source, pipeline, options = self._plan, self._source, self._pipeline, self._options

        def is_in_touch() -> bool:
            return source.is_current and self._reporter.is_heard and not self._commits.problem

        if isinstance(source, ClusterSource):
            services = source.reflectors[kinds.SERVICE].cache
            contact = Contact(is_in_touch, lambda: services.version, self._reporter.standings_changed)
            pipeline.leadership = Leadership(
                plan.settings, plan.cluster, balancer.eligibility, source, options.lease_namespace
            )
        else:
            assert self._local_status
            contact = Contact(is_in_touch, lambda: 0, self._local_status.standings_changed)
            pipeline.local_status = self._local_status
        nft = self._commits.writer.nft
        pipeline.announcer = Announcer(
            plan.settings.node, plan.cluster, balancer, self._follower, contact, nft, options.host_root
        )

    def _add_policy_parts(self) -> None:
        plan, commits, pipeline, host = self._plan, self._commits, self._pipeline, self._follower.host
        pipeline.pods = LocalPods(
            plan,
            commits,
            self._store,
            host,
            self._api,
            cache_dir=self._options.cni_cache_dir,
            lease_namespace=self._options.lease_namespace,
            record_event=self._record_pod_event,
        )
        pipeline.helped_flows = HelpedFlows(plan, commits.writer, host)
        pipeline.learnt_entries = LearntEntries(plan.directory, commits.writer)
        pipeline.forwarding_advice = ForwardingAdvice(plan, host, self._record_pod_event)
        pipeline.stray_log = StrayLog(plan.directory.ranges)
        pipeline.peer_server = PeerServer(plan, commits, self._source) if self._api else None
        self._cni_server = CniServer(plan, pipeline.pods, commits, self._source, self._follower, pipeline.sweeper)

    async def run(self) -> None:
        """Return once every task has been started."""
        options, commits, pipeline = self._options, self._commits, self._pipeline
        prometheus_client.REGISTRY.register(Collector(self._plan, commits.writer.reader, self._state))
        self._start("probe", partial(probes.serve, options.http_host, options.http_port, self._why_unready))
        control = Control(options.run_dir, {"cni": self._answer_plugin, "status": self._answer_status}, self._drops)
        self._start("control socket", control.run)
        self._start("source", self._source.run)
        self._start("systemd notification", probes.SystemdNotifier(commits.enforcing).run)
        await asyncio.gather(self._reporter.restore(), self._source.synced())

        if pipeline.pods:
            pipeline.pods.review_sandboxes()
        if self._plan.balancer:
            self._plan.balancer.inherit_virtual_ips(routes.host_routes())
        self._follower.start(pipeline.host_changed)
        commits.start(pipeline)
        # What has been read so far is long-lived, and the collector need not walk it again and again.
        gc.freeze()
        gc.enable()
        # An agent that has never worked here must not become a condition for starting pods, or speak for the node.
        await commits.enforcing.wait()
        self._follower.filter_bridges()
        if not self._plan.balancer:
            self._start("removal of virtual IPs", self._remove_virtual_ips)
        self._start("spare removal", self._chainer.install_spare_removal)

        parts: dict[str, _Task | None] = {
            # First, or the node's first report would say that it holds nothing.
            "virtual IP": pipeline.announcer,
            "node Lease": self._reporter,
            "plugin chaining": self._chainer,
            "taint removal": pipeline.startup_taint,
            "fast path": self._fast_path,
            "local status": pipeline.local_status,
            "election": pipeline.leadership,
            "handshake": pipeline.pods.handshake if pipeline.pods else None,
            "peer server": pipeline.peer_server,
            "check-up": pipeline.checkups,
        }
        for name, part in parts.items():
            if part:
                self._start(name, part.run)

    async def _remove_virtual_ips(self) -> None:
        teardown.remove_virtual_ips(self._options.host_root)

    def stop(self) -> None:
        if self._commits.enforcing.is_set():
            self._reporter.save_soon.now()
        self._commits.stop()

    def _start(self, name: str, run: Callable[[], Awaitable[None]]) -> None:
        self._tasks.create_task(supervise(name, run, self._commits.enforcing.is_set))

    def _why_unready(self) -> str:
        """Nothing if the agent is ready. Losing the API server later is no reason: the rules still hold."""
        if not self._commits.enforcing.is_set():
            return self._commits.problem or self._source.problem or "waiting for the first sync"
        node = self._plan.settings.node
        if node not in self._plan.cluster.nodes:
            return f"the cluster has no Node named {node}: check --node-name"
        parts = (self._commits, self._pipeline.follow_ups, self._follower, self._chainer)
        return next((part.problem for part in parts if part.problem), "")

    def _state(self) -> AgentState:
        pipeline, writer = self._pipeline, self._commits.writer
        pods = pipeline.pods
        quarantine = pods.lifecycle.quarantine if pods else None
        reflectors = self._source.reflectors.values() if isinstance(self._source, ClusterSource) else ()
        return AgentState(
            why_unready=self._why_unready(),
            is_enforcing=self._commits.enforcing.is_set(),
            commit_problem=self._commits.problem,
            refused_commands=writer.left_out,
            is_current=self._source.is_current,
            source_problem=self._source.problem,
            watches={
                reflector.kind.plural: WatchState(
                    reflector.cache.version, time.monotonic() - reflector.last_heard, reflector.relists
                )
                for reflector in reflectors
                if not reflector.is_absent
            },
            guard=writer.guard.value,
            unguarded_because=self._unguarded_because,
            leader=pipeline.leadership.leader_name if pipeline.leadership else None,
            virtual_ips=pipeline.announcer.addresses if pipeline.announcer else [],
            skipped_peers=sorted(pods.handshake.peers.skipped) if pods and pods.handshake else [],
            unconfirmed_nodes=quarantine.confirmations.by_address() if quarantine else {},
            paths=self._options.paths_by_flag,
            fast_path_state=self._fast_path.state,
            fast_path_carried=self._fast_path.programs.carried() if self._fast_path.programs else None,
        )

    def _doctor_facts(self) -> Facts:
        settings, options = self._plan.settings, self._options
        return msgspec.structs.replace(
            gather(self._plan.cluster, settings.node),
            is_enforcing=settings.policy and not self._commits.problem,
            does_policy=settings.policy,
            does_load_balancing=settings.load_balancer,
            cni_conf_dir=str(options.cni_conf_dir or ""),
            cni_bin_dir=str(options.cni_bin_dir or ""),
            lib_dir=str(options.lib_dir or ""),
            unknown_variables=options.unknown_variables,
            lease_namespace=options.lease_namespace,
            host_root=str(options.host_root),
        )

    async def _answer_plugin(self, fields: dict[str, str]) -> bytes:
        return await self._cni_server.answer(fields) if self._cni_server else protocol.pass_through(fields)

    async def _answer_status(self, _fields: dict[str, str]) -> bytes:
        return msgspec.json.encode(status(self._plan, self._commits.writer.reader, self._state())) + b"\n"

    def _forged_packet_dropped(self, packet: Logged) -> None:
        if self._pipeline.forwarding_advice:
            self._pipeline.forwarding_advice.forged_packet_dropped(packet)

    def _record_pod_event(self, pod: Pod, reason: str, message: str) -> None:
        if self._api:
            record = partial(events.record, self._api, pod.node, kinds.POD, pod.key, pod.uid, reason, message)
            self._start("event", record)


async def run(settings: Settings, options: Options) -> None:
    loop = asyncio.get_running_loop()
    agent: Agent | None = None

    def stop() -> None:
        try:
            if agent:
                agent.stop()
        finally:
            failures.exit_at_once(0)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    loop.set_exception_handler(report_loop_exception)
    log.info("nodegate %s starts on node %s", __version__, settings.node)
    await kernel_wait.until_usable(options)
    if not features.checks_reverse_path_after_routing(Nft()):
        settings = dataclasses.replace(settings, reverse_path_in_prerouting=True)
    # The first sync makes many objects and frees few, so the collector would only slow it down.
    gc.disable()
    loop.call_later(60, gc.enable)
    connection = contextlib.nullcontext() if options.manifests else Api(options.kubeconfig)
    try:
        async with connection as api, asyncio.TaskGroup() as tasks:
            agent = Agent(settings, options, api, tasks)
            await agent.run()
    except ExceptionGroup as group:
        problems = [error for error in group.exceptions if isinstance(error, Problem)]
        raise (problems or group.exceptions)[0] from None
