"""The metrics that are read from the kernel and the plan at each scrape. `support.metrics` has the others."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import registry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from nodegate.loadbalancer.reasons import EventReason, Reason
from nodegate.plan.node import NodePlan
from nodegate.support import failures
from nodegate_dataplane.netlink import Netlink

from . import counters, virtual_ips
from .agent_state import AgentState


class Collector(registry.Collector):
    def __init__(self, plan: NodePlan, reader: Netlink, read_state: Callable[[], AgentState]) -> None:
        self._plan, self._reader, self._read_state = plan, reader, read_state

    def collect(self) -> Iterator[Metric]:
        state = self._read_state()
        yield from self._gauges(state)
        yield from self._pool_gauges(is_leader=state.leader in (None, self._plan.settings.node))
        yield self._pending_services(is_leader=state.leader == self._plan.settings.node)

        packets, flows = state.fast_path_carried or (0, 0)
        yield CounterMetricFamily("nodegate_fast_path_packets", "Packets that the fast path carried.", packets)
        yield CounterMetricFamily("nodegate_fast_path_flows", "Flows that it learned, each way.", flows)

        ages = GaugeMetricFamily(
            "nodegate_watch_age_seconds", "Time since the API server last spoke.", labels=["resource"]
        )
        for resource, watch in state.watches.items():
            ages.add_metric([resource], watch.silent_seconds)
        yield ages

        relists = {resource: watch.relists for resource, watch in state.watches.items()}
        drops, connections = counters.drops_by_cause(self._reader), counters.connections_by_service(self._reader)
        yield _counter("relists", "New lists after a broken or stale watch.", "resource", relists)
        yield _counter("api_write_failures", "Failed writes to the API server.", "write", failures.API_WRITES.counts)
        yield _counter("internal_errors", "Exceptions that the agent survived.", "place", failures.INTERNAL.counts)
        yield _counter("drops", "Packets denied, or in audit mode let through.", "cause", drops)
        yield _counter("service_connections", "New connections.", "service", connections)

    def _pool_gauges(self, *, is_leader: bool) -> Iterator[Metric]:
        """They are the whole cluster's, so only the leader gives them values."""
        used = GaugeMetricFamily("nodegate_pool_used", "Addresses that Services have.", labels=["pool", "family"])
        free = GaugeMetricFamily("nodegate_pool_free", "Addresses left to give out.", labels=["pool", "family"])
        usages = virtual_ips.pool_usage(self._plan) if is_leader else {}
        for name, by_version in usages.items():
            for version, usage in by_version.items():
                used.add_metric([name, f"IPv{version}"], usage.used)
                free.add_metric([name, f"IPv{version}"], usage.free)
        served = GaugeMetricFamily(
            "nodegate_address_served", "Whether a node announces it.", labels=["address", "service"]
        )
        published = virtual_ips.published(self._plan) if is_leader else []
        for virtual_ip in published:
            served.add_metric([virtual_ip.assignment.address, virtual_ip.service], virtual_ip.is_served)
        yield from (used, free, served)

    def _pending_services(self, *, is_leader: bool) -> Metric:
        pending = GaugeMetricFamily(
            "nodegate_service_pending", "A Service that has no address.", labels=["service", "reason"]
        )
        if is_leader and self._plan.balancer:
            eligibility = self._plan.balancer.eligibility
            for key, service in self._plan.cluster.services.items():
                if eligibility.is_ours(service) and not (service.ingress or service.has_hostname or service.deleting):
                    reason = service.condition.reason if service.condition else Reason.PENDING
                    pending.add_metric([key, EventReason.STANDING_BY if eligibility.standby(service) else reason], 1)
        return pending

    def _gauges(self, state: AgentState) -> Iterator[Metric]:
        plan = self._plan
        local_pods = {owner.pod.uid: owner.pod for owner in plan.directory.local.values()}.values()
        audited_pods = [pod for pod in local_pods if plan.policy and plan.policy.audits(pod.namespace)]
        refused_services = plan.balancer.port_claims.conflicts if plan.balancer else {}
        gauges = (
            ("ready", "Whether the agent is synced and enforcing.", not state.why_unready),
            ("synced", "Whether every watch is open and believed to be current.", state.is_current),
            ("leader", "Whether this agent writes status.", state.leader == plan.settings.node),
            ("local_pods", "Pods on this node with an address.", len(local_pods)),
            ("audited_pods", "Local pods whose policies are only reported.", len(audited_pods)),
            ("refused_services", "Services whose ports are taken here.", len(refused_services)),
            ("virtual_ips", "Virtual IPs held or routed here.", len(state.virtual_ips)),
            ("flush_guarded", "Whether flush ruleset leaves our rules in force.", not state.unguarded_because),
            ("fast_path_loaded", "Whether the eBPF programs are loaded.", state.fast_path_carried is not None),
        )
        for name, description, value in gauges:
            yield GaugeMetricFamily(f"nodegate_{name}", description, value)


def _counter(name: str, description: str, label: str, values: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"nodegate_{name}", description, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
