"""Decides what a Service's status should say. It does no I/O."""

from collections.abc import Mapping
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.assignment import Assignment
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Condition, Node, Service
from nodegate.model.settings import Settings
from nodegate.services import backends

from .allocation.outcomes import Outcome
from .eligibility import Eligibility, is_in_status
from .port_claims import claim_ids_on_nodes
from .reasons import Reason
from .report import Report

_MAX_NAMED_NODES = 5
_MAX_MESSAGE_LENGTH = 1000
_MOST_USEFUL_FIRST = (
    Reason.PORT_CONFLICT,
    Reason.NO_LOCAL_ENDPOINT,
    Reason.AGENT_DOWN,
    Reason.NODE_NOT_READY,
    Reason.NO_ELIGIBLE_NODE,
)
_NO_REPORT_YET = Report()


class Status(NamedTuple):
    ingress: tuple[str, ...]
    ip_mode: str
    condition: Condition
    is_warning: bool  # Whether the event that reports it is a Warning.
    assignments: tuple[Assignment, ...] | None = None  # None for a Service on the nodes' addresses.

    def is_shown_by(self, service: Service) -> bool:
        """A write also removes a hostname and ServiceLB's finalizers, so one is needed while those are there."""
        return (
            service.ingress == self.ingress
            and service.ip_mode == self.ip_mode
            and service.condition == self.condition
            and service.assignments == self.assignments
            and not service.has_hostname
            and not service.finalizers
        )


class _LeftOut(NamedTuple):
    """A node that does not serve a Service."""

    node: str
    reason: Reason
    explanation: str
    names_port_user: bool = False


class _Explanation(NamedTuple):
    reason: Reason
    message: str = ""
    names_port_user: bool = False  # Someone should act on that, even while other nodes serve the Service.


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
        """For a Service on the nodes' addresses. None means that no agent has reported on it yet."""
        claim_ids = claim_ids_on_nodes(service)
        nodes_with_endpoint = backends.nodes_with_ready_endpoint(self._cluster.slices_of[service.key].values())
        serving: list[Node] = []
        left_out: list[_LeftOut] = []
        awaits_report = False
        for name, node in self._cluster.nodes.items():
            report = self._reports.get(name, _NO_REPORT_YET)
            serves_it = report is not None and not report.holds.isdisjoint(claim_ids)
            if exclusion := self._eligibility.exclusion(service, node, serves_it=serves_it):
                left_out.append(_LeftOut(name, Reason.NO_ELIGIBLE_NODE, exclusion))
            elif not node.ready:
                left_out.append(_LeftOut(name, Reason.NODE_NOT_READY, "it is not Ready"))
            elif report is None:
                left_out.append(_LeftOut(name, Reason.AGENT_DOWN, "its agent's Lease has expired"))
            elif claim_ids and claim_ids[0] in report.refuses:
                why = report.refuses[claim_ids[0]]
                left_out.append(_LeftOut(name, Reason.PORT_CONFLICT, why or "a port is taken", bool(why)))
            elif service.local and name not in nodes_with_endpoint:
                left_out.append(_LeftOut(name, Reason.NO_LOCAL_ENDPOINT, "it has no ready endpoint"))
            elif report.holds.issuperset(claim_ids) or is_in_status(node, service):
                serving.append(node)
            else:
                awaits_report = True
        has_conflict = any(absent.reason is Reason.PORT_CONFLICT for absent in left_out)
        is_new_to_nodes = not service.ingress or service.assignments is not None
        if awaits_report and not serving and is_new_to_nodes and not has_conflict:
            return None
        ingress: list[str] = []
        for version in service.families:
            ingress += self._addresses_to_publish(service, serving, version)
        if serving and not ingress:
            message = "no serving node has an allowed address in the Service's ipFamilies"
            return self._status(service, (), _Explanation(Reason.NO_NODE_ADDRESS, message))
        return self._status(service, tuple(ingress), self._explain(service, left_out, is_served=bool(ingress)))

    def on_pool(self, service: Service, outcome: Outcome) -> Status:
        """For a Service on virtual IPs."""
        status = self._status(service, outcome.ingress, _Explanation(outcome.reason, outcome.message))
        is_pending = status.condition.reason == Reason.PENDING
        return status._replace(assignments=outcome.assignments, is_warning=status.is_warning and not is_pending)

    def _addresses_to_publish(self, service: Service, nodes: list[Node], version: int) -> list[str]:
        """The nodes' external addresses if there are any, and else their internal ones."""
        limits = [ranges for ranges in (self._settings.node_addresses, service.node_addresses) if ranges is not None]

        def is_allowed(address: str) -> bool:
            return nets.version(address) == version and all(nets.within(address, ranges) for ranges in limits)

        internal = {address for node in nodes for address in node.internal if is_allowed(address)}
        external = {address for node in nodes for address in node.external if is_allowed(address)}
        return sorted(external or internal, key=nets.order)

    def _explain(self, service: Service, left_out: list[_LeftOut], *, is_served: bool) -> _Explanation:
        if is_served:
            # Endpoints come and go; naming each node without one would rewrite the status for nothing.
            left_out = [absent for absent in left_out if absent.reason is not Reason.NO_LOCAL_ENDPOINT]
        left_out = sorted(left_out, key=lambda absent: (_MOST_USEFUL_FIRST.index(absent.reason), absent.node))
        named = left_out[:_MAX_NAMED_NODES]
        unmet_request = self._unmet_request(service)
        notes = [unmet_request] if unmet_request else []
        notes += [f"node {absent.node} is left out: {absent.explanation}" for absent in named]
        if len(left_out) > len(named):
            notes.append(f"{len(left_out) - len(named)} more nodes are left out")
        message = "; ".join(notes)
        if is_served:
            return _Explanation(Reason.SERVING, message, any(absent.names_port_user for absent in named))
        return _Explanation(named[0].reason if named else Reason.NO_ELIGIBLE_NODE, message or "no node serves it")

    def _unmet_request(self, service: Service) -> str:
        if service.use_node_addresses:
            return ""
        if service.address_pool:
            return f"it may draw from no pool named {service.address_pool}, so it stays on node addresses"
        if service.asked_addresses and (self._eligibility.pools.by_name or not service.asked_in_spec):
            return f"loadBalancerIP {service.asked_addresses[0]} is in no pool, so node addresses are used"
        return ""

    def _status(self, service: Service, ingress: tuple[str, ...], explanation: _Explanation) -> Status:
        reason, message = explanation.reason, explanation.message
        if service.problem:
            reason = Reason.INVALID_SETTING
            message = f"{service.problem}; {message}" if message else service.problem
        is_serving = reason is Reason.SERVING
        condition = Condition("True" if is_serving else "False", reason.value, message[:_MAX_MESSAGE_LENGTH])
        ip_mode = self._ip_mode(service) if ingress else ""
        return Status(ingress, ip_mode, condition, is_warning=not is_serving or explanation.names_port_user)

    def _ip_mode(self, service: Service) -> str:
        """With ipMode VIP kube-proxy answers on the address too, so it must enforce the same source ranges."""
        if self._settings.proxy_mode:
            return "Proxy"
        if service.source_ranges is None:
            return "VIP"
        # kube-proxy reads only the spec, and leaves a family open if that has no range in it.
        families_with_range = {source_range.version for source_range in service.source_ranges}
        return "VIP" if service.ranges_in_spec and families_with_range.issuperset(service.families) else "Proxy"
