"""What a Service's status should say."""

from collections.abc import Mapping
from typing import NamedTuple

from nodegate.loadbalancer.virtual_ips.allocator import Grant
from nodegate.model import nets
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Condition, Node, Service
from nodegate.model.settings import Settings
from nodegate.services import backends

from .eligibility import Eligibility
from .port_claims import ClaimedPort, token
from .report import Report

SERVING = "Serving"
_NAMED_NODES = 5
_MOST_TELLING_FIRST = ("PortConflict", "NoLocalEndpoint", "AgentDown", "NodeNotReady", "NoEligibleNode")


class Status(NamedTuple):
    ingress: tuple[str, ...]
    ip_mode: str
    condition: Condition

    def is_shown_by(self, service: Service) -> bool:
        shown = Status(service.ingress, service.ip_mode, service.condition or Condition("", "", ""))
        return self == shown and not service.has_hostname and not service.finalizers


class StatusPlanner:
    """`reports` has each node's report, or None where its Lease has expired."""

    def __init__(
        self, settings: Settings, cluster: Cluster, eligibility: Eligibility, reports: Mapping[str, Report | None]
    ) -> None:
        self._settings = settings
        self._cluster = cluster
        self._eligibility = eligibility
        self._reports = reports

    def on_nodes(self, service: Service) -> Status | None:
        """None means that no agent has reported on the Service yet."""
        tokens = [token(service.uid, ClaimedPort("", each.port)) for each in service.ports]
        with_endpoint = backends.nodes_with_ready_endpoint(self._cluster.slices_of[service.key].values())
        serving: list[Node] = []
        left_out: dict[str, tuple[str, str]] = {}
        unreported = False
        for name, node in self._cluster.nodes.items():
            report = self._reports.get(name, Report())
            if exclusion := self._eligibility.exclusion(service, node):
                left_out[name] = "NoEligibleNode", exclusion
            elif not node.ready:
                left_out[name] = "NodeNotReady", "it is not Ready"
            elif report is None:
                left_out[name] = "AgentDown", "its agent's Lease has expired"
            elif tokens and tokens[0] in report.refuses:
                left_out[name] = "PortConflict", report.refuses[tokens[0]] or "a port is taken"
            elif service.local and name not in with_endpoint:
                left_out[name] = "NoLocalEndpoint", "it has no ready endpoint"
            elif report.holds.issuperset(tokens) or not {*node.internal, *node.external}.isdisjoint(service.ingress):
                serving.append(node)
            else:
                unreported = True
        if unreported and not (serving or service.ingress or any(r == "PortConflict" for r, _ in left_out.values())):
            return None
        ingress = tuple(each for version in service.families for each in self._addresses(service, serving, version))
        return self._status(service, ingress, *self._explain(service, bool(ingress), bool(serving), left_out))

    def on_pool(self, service: Service, grant: Grant) -> Status:
        nodes = [each for each in self._cluster.nodes.values() if not self._eligibility.exclusion(service, each)]
        if grant.reason:
            return self._status(service, grant.addresses, grant.reason, grant.message)
        if not any(each.ready and self._reports.get(each.key) for each in nodes):
            kept = tuple(each for each in grant.addresses if each in service.ingress)
            return self._status(service, kept, "NoEligibleNode", "no Ready node with an agent may serve it")
        return self._status(service, grant.addresses, SERVING, "")

    def _addresses(self, service: Service, nodes: list[Node], version: int) -> list[str]:
        def answers(address: str) -> bool:
            limits = (self._settings.node_addresses, service.node_addresses)
            return nets.version(address) == version and all(r is None or nets.within(address, r) for r in limits)

        internal = {each for node in nodes for each in node.internal if answers(each)}
        external = {each for node in nodes for each in node.external if answers(each)}
        return sorted(external or internal, key=nets.order)

    def _explain(
        self, service: Service, published: bool, served: bool, left_out: dict[str, tuple[str, str]]
    ) -> tuple[str, str]:
        # Endpoints come and go; naming each node without one would rewrite status for nothing.
        listed = ((why, name, text) for name, (why, text) in left_out.items())
        told = [each for each in listed if not published or each[0] != "NoLocalEndpoint"]
        told.sort(key=lambda each: (_MOST_TELLING_FIRST.index(each[0]), each[1]))
        notes = [f"node {name} is left out: {text}" for _, name, text in told[:_NAMED_NODES]]
        notes += [f"{len(told) - _NAMED_NODES} more nodes are left out"] if len(told) > _NAMED_NODES else []
        if self._settings.pools and service.asked_addresses:
            notes.insert(0, f"loadBalancerIP {service.asked_addresses[0]} is in no pool, so node addresses are used")
        if published:
            return SERVING, "; ".join(notes)
        if served:
            return "NoNodeAddress", "no serving node has an allowed address in the Service's ipFamilies"
        return told[0][0] if told else "NoEligibleNode", "; ".join(notes) or "no node serves it"

    def _status(self, service: Service, ingress: tuple[str, ...], reason: str, message: str) -> Status:
        ranges = service.source_ranges
        # With ipMode VIP kube-proxy answers on the address too, and knows only the ranges that it can use.
        unenforced = ranges is not None and not (
            service.ranges_in_spec and {each.version for each in ranges} >= set(service.families)
        )
        mode = "Proxy" if self._settings.proxy_mode or unenforced else "VIP"
        if service.problem:
            reason, message = "InvalidSetting", "; ".join(filter(None, (service.problem, message)))
        condition = Condition(str(reason == SERVING), reason, message[:1000])
        return Status(ingress, mode if ingress else "", condition)
