"""The document that `nodegate status -o json` prints."""

from collections.abc import Iterator
from typing import Any

from nodegate import __version__
from nodegate.loadbalancer.planner import LoadBalancerPlanner
from nodegate.loadbalancer.pools import usage
from nodegate.model import nets
from nodegate.model.objects import Pod, Service
from nodegate.model.policy import Direction
from nodegate.plan.node import NodePlan
from nodegate.support import failures
from nodegate_dataplane.netlink import Netlink
from nodegate_dataplane.nft.ruleset import label

from . import counters, virtual_ips
from .agent_state import AgentState


def status(plan: NodePlan, reader: Netlink, state: AgentState) -> dict[str, Any]:
    settings, carried = plan.settings, state.fast_path_carried
    return {
        "node": settings.node,
        "version": __version__,
        "ready": not state.why_unready,
        "synced": state.is_enforcing and state.is_current,
        "problems": _problems(state),
        "leader": state.leader,
        "enforcesPolicy": settings.policy and state.is_enforcing and not state.commit_problem,
        "resourceVersions": {resource: watch.resource_version for resource, watch in state.watches.items()},
        "jobs": {"policy": settings.policy, "loadBalancer": settings.load_balancer},
        "audit": settings.audit,
        "paths": state.paths,
        "skippedPeers": state.skipped_peers,
        "fastPath": {"state": state.fast_path_state, **(carried._asdict() if carried else {})},
        "flushGuard": {"kind": state.guard, "reason": state.unguarded_because},
        "virtualIPs": state.virtual_ips,
        "pools": list(_pools(plan)),
        "holders": list(map(_holder, virtual_ips.published(plan))),
        "drops": counters.drops_by_cause(reader),
        "services": list(_services(plan, reader, state)),
        "pods": _pods(plan, state),
    }


def _problems(state: AgentState) -> list[str]:
    problems = [state.why_unready, state.source_problem]
    problems += [f"nftables refuses: {command}" for command in state.refused_commands]
    problems += failures.API_WRITES.problems + failures.INTERNAL.problems
    return list(dict.fromkeys(filter(None, problems)))


def _pools(plan: NodePlan) -> Iterator[dict[str, Any]]:
    if not plan.balancer:
        return
    catalog = plan.balancer.eligibility.pools
    for name, by_version in sorted(virtual_ips.pool_usage(plan).items()):
        pool, fault = catalog.by_name[name], catalog.layout.faults.get(name)
        yield {
            "name": name,
            "addresses": list(map(str, pool.ranges)),
            "modes": pool.announcement.modes,
            "autoAssign": pool.auto_assign,
            **usage.total(by_version)._asdict(),
            "problem": fault.message if fault else None,
        }


def _holder(virtual_ip: virtual_ips.VirtualIp) -> dict[str, Any]:
    assignment = virtual_ip.assignment
    return {
        "address": assignment.address,
        "service": virtual_ip.service,
        "pool": assignment.pool,
        "retained": assignment.is_retained,
        "served": virtual_ip.is_served,
        "node": assignment.holder or None,
        "interface": assignment.interface or None,
        "routedBy": assignment.routers,
    }


def _services(plan: NodePlan, reader: Netlink, state: AgentState) -> Iterator[dict[str, Any]]:
    balancer = plan.balancer
    if not balancer:
        return
    connections = counters.connections_by_service(reader)
    for key, service in sorted(plan.cluster.services.items()):
        if not balancer.eligibility.is_ours(service):
            continue
        frontends = balancer.frontends.by_service.get(key, ())
        addresses = list(service.ingress)
        if not addresses and frontends and state.leader is None:  # With no cluster, nobody writes a status.
            addresses = sorted(balancer.node_addresses)
        yield {
            "name": key,
            "ports": [str(service_port.port) for service_port in service.ports],
            "addresses": addresses,
            "backends": max((len(frontend.every_backend) for frontend in frontends), default=0),
            "connections": connections[label(key)],
            "waiting": _why_waiting(plan, balancer, service),
        }


def _why_waiting(plan: NodePlan, balancer: LoadBalancerPlanner, service: Service) -> str | None:
    node, eligibility = plan.cluster.nodes.get(plan.settings.node), balancer.eligibility
    frontends = balancer.frontends.by_service.get(service.key, ())
    if reason := eligibility.standby(service):
        return f"standing by: {reason}"
    if service.problem:  # It may be the cause of all that follows.
        return service.problem
    if not node:
        return "the cluster has no Node of this name"
    if reason := eligibility.exclusion(service, node, serves_it=bool(frontends)):
        return f"this node is left out: {reason}"
    if conflict := balancer.port_claims.conflicts.get(service.key):
        return str(conflict)
    if not frontends and service.deleting:
        return "it is being deleted"
    is_unannounced = service.assignments is not None and service.condition and service.condition.status != "True"
    if not frontends or is_unannounced:
        return service.condition.message if service.condition and service.condition.message else "it has no address yet"
    if not any(frontend.backends for frontend in frontends):
        return "it has no ready endpoint"
    if service.local and not any(frontend.local_backends for frontend in frontends):
        return "externalTrafficPolicy is Local, and no endpoint is on this node"
    return None


def _pods(plan: NodePlan, state: AgentState) -> list[dict[str, Any]]:
    if not plan.policy:
        return []
    local = plan.directory.local
    by_uid: dict[str, dict[str, Any]] = {}
    for address in sorted(local, key=lambda address: (local[address].pod.key, nets.order(address))):
        pod = local[address].pod
        if pod.uid not in by_uid:
            by_uid[pod.uid] = {
                "name": pod.key,
                "addresses": [],
                "heldFor": [],
                "egress": _policy_names(plan, pod, Direction.EGRESS),
                "ingress": _policy_names(plan, pod, Direction.INGRESS),
                "audit": plan.policy.audits(pod.namespace),
                "hadAdd": local[address].attachment is not None,
            }
        entry = by_uid[pod.uid]
        entry["addresses"].append(address)
        entry["heldFor"] = sorted({*entry["heldFor"], *state.unconfirmed_nodes.get(address, ())})
    return list(by_uid.values())


def _policy_names(plan: NodePlan, pod: Pod, direction: Direction) -> list[str]:
    return [policy.key for policy in plan.cluster.policies_selecting(pod, direction)]
