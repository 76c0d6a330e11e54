"""The cluster's pools and virtual IPs, for `status` and the metrics. Any agent can tell them from the Services."""

from typing import NamedTuple

from nodegate.loadbalancer.pools import usage
from nodegate.loadbalancer.reasons import Reason
from nodegate.model import nets
from nodegate.model.assignment import Assignment
from nodegate.plan.node import NodePlan


class VirtualIp(NamedTuple):
    service: str
    assignment: Assignment
    is_served: bool


def pool_usage(plan: NodePlan) -> dict[str, dict[int, usage.Usage]]:
    return usage.measure(plan.balancer.eligibility.pools, plan.cluster) if plan.balancer else {}


def published(plan: NodePlan) -> list[VirtualIp]:
    """An address that Services share comes once for each."""
    found = []
    for key, service in plan.cluster.services.items():
        if not plan.balancer or not plan.balancer.eligibility.is_ours(service):
            continue
        # The record still names a holder whose agent is down, though its machine may be off.
        is_agent_down = service.condition is not None and service.condition.reason == Reason.AGENT_DOWN
        for assignment in service.assignments or ():
            if assignment.address in service.ingress:
                is_served = bool(assignment.holder or assignment.routers) and not is_agent_down
                found.append(VirtualIp(key, assignment, is_served))
    return sorted(found, key=lambda virtual_ip: (nets.order(virtual_ip.assignment.address), virtual_ip.service))
