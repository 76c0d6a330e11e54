"""Decides whose routes the leader withdraws: those of a silent agent, once they do more harm than good. No I/O."""

from collections.abc import Collection

from nodegate.loadbalancer.node_reports import NodeReports
from nodegate.loadbalancer.port_claims import ClaimedPort, claim_id
from nodegate.loadbalancer.report import Report
from nodegate.model.index import Index
from nodegate.model.objects import Service


def breakers_to_trip(reports: NodeReports, owners: Index[str, Service]) -> set[tuple[str, int]]:
    """Each is a node's name and the number of its breaker. `owners` has the Services by address, offered or not."""
    to_trip = set()
    for node in reports.silent_nodes:
        report = reports.last_report(node)
        addresses_by_breaker: dict[int, list[str]] = {}
        for address, standing in (report.virtual_ips or {}).items():
            if standing.breaker:
                addresses_by_breaker.setdefault(standing.breaker, []).append(address)
        for breaker, addresses in addresses_by_breaker.items():
            assigned = [address for address in addresses if owners[address]]
            if not assigned or any(
                _is_routed_by_a_live_node(reports, address)
                or _has_changed_hands(address, owners[address].values(), report)
                for address in assigned
            ):
                to_trip.add((node, breaker))
    return to_trip


def _is_routed_by_a_live_node(reports: NodeReports, address: str) -> bool:
    standings = reports.standings_of(address)
    return any(standing.is_routed and not reports.is_silent(node) for node, standing in standings.items())


def _has_changed_hands(address: str, services: Collection[Service], report: Report) -> bool:
    """Whether the node's rules are for none of the Services that have the address now."""
    claim_ids = (
        claim_id(service.uid, ClaimedPort(address, port.port)) for service in services for port in service.ports
    )
    return report.holds.isdisjoint(claim_ids)
