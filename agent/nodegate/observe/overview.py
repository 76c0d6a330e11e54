"""What `nodegate status` shows, and the metrics that are read from the kernel and the plan at each scrape."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from nodegate import __version__
from nodegate.loadbalancer.planner import LoadBalancerPlanner
from nodegate.model import nets
from nodegate.model.objects import Service
from nodegate.policy.compiler.views import DIRECTIONS
from nodegate.rules import denial
from nodegate.rules.sets import AUDITED, CAUSES
from nodegate.services import maps
from nodegate.sources.api.reflector import Reflector
from nodegate.sources.api.source import ClusterSource
from nodegate.support import failures
from nodegate_dataplane.nft import elements

if TYPE_CHECKING:
    from nodegate.daemon.agent import Agent


class Overview:
    def __init__(self, agent: Agent) -> None:
        self._agent, self._plan = agent, agent.plan
        self._reader = agent.commits.writer.reader

    def status(self) -> dict[str, Any]:
        agent, settings, fast = self._agent, self._plan.settings, self._agent.fast_path
        state = "on" if fast.programs else fast.problem or ("loading" if settings.fast_path else "off")
        return {
            "node": settings.node,
            "version": __version__,
            "ready": not agent.unready,
            "synced": agent.commits.enforcing.is_set() and agent.source.is_current,
            "problems": self._problems(),
            "leader": agent.election.leader if agent.election else None,
            "enforcesPolicy": settings.policy and agent.commits.enforcing.is_set() and not agent.commits.problem,
            "resourceVersions": {each.kind.plural: each.cache.version for each in self._reflectors()},
            "jobs": {"policy": settings.policy, "loadBalancer": settings.load_balancer},
            "audit": settings.audit,
            "skippedPeers": sorted(agent.handshake.peers.skipped) if agent.handshake else [],
            "fastPath": {"state": state, **(fast.programs.carried()._asdict() if fast.programs else {})},
            "flushGuard": {"kind": agent.commits.writer.guard.value, "reason": agent.unguarded_because},
            "virtualIPs": self._virtual_ips(),
            "drops": self._drops(),
            "services": list(self._services()),
            "pods": self._pods(),
        }

    def _problems(self) -> list[str]:
        found = [self._agent.unready, self._agent.source.problem, *self._left_out()]
        found += failures.API_WRITES.problems + failures.INTERNAL.problems
        return list(dict.fromkeys(filter(None, found)))

    def _reflectors(self) -> Iterable[Reflector]:
        source = self._agent.source
        return source.reflectors.values() if isinstance(source, ClusterSource) else ()

    def _left_out(self) -> Iterator[str]:
        return (f"nftables refuses: {each}" for each in self._agent.commits.writer.left_out)

    def _virtual_ips(self) -> list[str]:
        announcer = self._agent.announcer
        held = [each.address for each in announcer.watchers.values() if each.holding] if announcer else []
        return sorted((*held, *(announcer.routes if announcer else ())), key=nets.order)

    def _connections(self) -> Counter[str]:
        found: Counter[str] = Counter()
        for lane in (
            maps.service_maps(version, by_address) for version in nets.VERSIONS for by_address in (False, True)
        ):
            for each in elements.read(self._reader, lane.ports.id):
                found[each.comment] += each.packets
        return found

    def _drops(self) -> dict[str, int]:
        found = dict.fromkeys((*CAUSES, *AUDITED), 0)
        for family in ("inet", "bridge"):
            for each in elements.read(self._reader, denial.counters(family).id):
                found[each.comment] = found.get(each.comment, 0) + each.packets
        return found

    def _services(self) -> Iterator[dict[str, Any]]:
        balancer, connections = self._plan.balancer, self._connections()
        for key, service in sorted(self._plan.cluster.services.items()):
            if balancer and balancer.eligibility.is_ours(service):
                frontends = balancer.frontends.by_service.get(key, ())
                yield {
                    "name": key,
                    "ports": [str(each.port) for each in service.ports],
                    "addresses": list(service.ingress)
                    or sorted(balancer.answering if frontends and not self._agent.election else ()),
                    "backends": max((len(each.every_backend) for each in frontends), default=0),
                    "connections": connections[key[:120]],
                    "waiting": self._waiting(balancer, service),
                }

    def _waiting(self, balancer: LoadBalancerPlanner, service: Service) -> str | None:
        node, eligibility = self._plan.cluster.nodes.get(self._plan.settings.node), balancer.eligibility
        frontends = balancer.frontends.by_service.get(service.key, ())
        if reason := eligibility.standby(service):
            return f"standing by: {reason}"
        if not node:
            return "the cluster has no Node of this name"
        if reason := eligibility.exclusion(service, node):
            return f"this node is left out: {reason}"
        if reason := balancer.port_claims.refused.get(service.key) or service.problem:
            return reason
        if not frontends:
            told = service.condition.message if service.condition else ""
            return "it is being deleted" if service.deleting else told or "it has no address yet"
        if not any(each.backends for each in frontends):
            return "it has no ready endpoint"
        if service.local and not any(each.local_backends for each in frontends):
            return "externalTrafficPolicy is Local, and no endpoint is on this node"
        return None

    def _pods(self) -> list[dict[str, Any]]:
        plan, found = self._plan, dict[str, dict[str, Any]]()
        creditors = self._agent.handshake.creditors if self._agent.handshake else {}
        for address, owner in sorted(
            plan.directory.local.items(), key=lambda each: (each[1].pod.key, nets.order(each[0]))
        ):
            pod = owner.pod
            if plan.policy and pod.uid not in found:
                policies = {way: [each.key for each in plan.cluster.isolating(pod, way)] for way in DIRECTIONS}
                facts = {"audit": plan.policy.audits(pod.namespace), "hadAdd": bool(owner.attachment)}
                found[pod.uid] = {"name": pod.key, "addresses": [], "heldFor": [], **policies, **facts}
            if plan.policy:
                found[pod.uid]["addresses"].append(address)
                found[pod.uid]["heldFor"] = sorted({*found[pod.uid]["heldFor"], *creditors.get(address, ())})
        return list(found.values())

    def collect(self) -> Iterator[Metric]:
        agent, plan = self._agent, self._plan
        local = {each.pod.uid: each.pod for each in plan.directory.local.values()}.values()
        audited = sum(bool(plan.policy and plan.policy.audits(each.namespace)) for each in local)
        programs, is_leader = agent.fast_path.programs, agent.election and agent.election.leader == plan.settings.node
        gauges = (
            ("ready", "Whether the agent is synced and enforcing.", not agent.unready),
            ("synced", "Whether every watch is open and believed to be current.", agent.source.is_current),
            ("leader", "Whether this agent writes status.", bool(is_leader)),
            ("local_pods", "Pods on this node with an address.", len(local)),
            ("audited_pods", "Local pods whose policies are only reported.", audited),
            (
                "refused_services",
                "Services whose ports are taken here.",
                len(plan.balancer.port_claims.refused) if plan.balancer else 0,
            ),
            ("virtual_ips", "Virtual IPs held or routed here.", len(self._virtual_ips())),
            ("flush_guarded", "Whether flush ruleset leaves our rules in force.", not agent.unguarded_because),
            ("fast_path_loaded", "Whether the eBPF programs are loaded.", bool(programs)),
        )
        yield from (GaugeMetricFamily(f"nodegate_{name}", about, value) for name, about, value in gauges)
        packets, flows = programs.carried() if programs else (0, 0)
        yield CounterMetricFamily("nodegate_fast_path_packets", "Packets that the fast path carried.", packets)
        yield CounterMetricFamily("nodegate_fast_path_flows", "Flows that it learned, each way.", flows)
        ages = {each.kind.plural: time.monotonic() - each.last_heard for each in self._reflectors()}
        relists = {reflector.kind.plural: reflector.relists for reflector in self._reflectors()}
        failed_writes, internal_errors = failures.API_WRITES.counts, failures.INTERNAL.counts
        labelled: tuple[tuple[Any, str, str, str, Any], ...] = (
            (GaugeMetricFamily, "watch_age_seconds", "Time since the API server last spoke.", "resource", ages),
            (CounterMetricFamily, "relists", "New lists after a broken or stale watch.", "resource", relists),
            (CounterMetricFamily, "api_write_failures", "Failed writes to the API server.", "write", failed_writes),
            (CounterMetricFamily, "internal_errors", "Exceptions that the agent survived.", "place", internal_errors),
            (CounterMetricFamily, "drops", "Packets denied, or in audit mode let through.", "cause", self._drops()),
            (CounterMetricFamily, "service_connections", "New connections.", "service", self._connections()),
        )
        for kind, name, about, label, values in labelled:
            family = kind(f"nodegate_{name}", about, labels=[label])
            for key, value in values.items():
                family.add_metric([key], value)
            yield family
