"""Decides what the status of a Service on virtual IPs should say, and which events go with it. It does no I/O.

A new address is first only *offered*: it is in the Service's record, but not in its ingress. Every node then checks
that no machine has it. That keeps the address out of kube-proxy's rules, ours and DNS until it is known to be vacant.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from nodegate.loadbalancer.eligibility import Eligibility, Hindrance
from nodegate.loadbalancer.node_reports import NodeReports
from nodegate.loadbalancer.reasons import EventReason, Reason
from nodegate.model import names, nets
from nodegate.model.assignment import Assignment
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Service

from .allocator import Grant
from .grants import Grants
from .holders import Holders

_MAX_NAMED_ROUTERS = 10


class Event(NamedTuple):
    reason: EventReason
    message: str
    is_warning: bool = False


class Outcome(NamedTuple):
    ingress: tuple[str, ...]
    assignments: tuple[Assignment, ...]
    reason: Reason
    message: str
    events: tuple[Event, ...] = ()  # To record once the status is written.


class Skipped(NamedTuple):
    """An offered address belongs to another machine, so the Service needs a new grant."""

    event: Event


class Outcomes:
    def __init__(
        self, cluster: Cluster, eligibility: Eligibility, reports: NodeReports, clock: Callable[[], float]
    ) -> None:
        self._cluster, self._eligibility, self._reports = cluster, eligibility, reports
        self.grants = Grants(cluster, eligibility, reports, clock)

    def decide(self, service: Service, grant: Grant) -> Outcome | Skipped:
        holders = {assignment.address: self._holders(assignment) for assignment in grant.all_assignments}
        offers = [address for address in grant.addresses if address not in service.ingress]
        waiting: Hindrance | None = None
        for address in offers:
            verdict = self._vet(service, address, holders[address])
            if isinstance(verdict, Skipped):
                return verdict
            if verdict and (not waiting or waiting.reason is Reason.PENDING):
                waiting = verdict
        if offers and not self._has_serving_node(service):
            waiting = Hindrance(Reason.NO_ELIGIBLE_NODE, "no Ready node with an agent may serve it")

        # The offers are published together, so that a dual-stack Service never shows half of its addresses.
        granted = grant.all_assignments if waiting else grant.assignments
        shown = [assignment.address for assignment in granted if not (waiting and assignment.address in offers)]
        ingress = tuple(sorted(shown, key=lambda address: service.families.index(nets.version(address))))
        assignments = tuple(
            holders[assignment.address].announced() if assignment.address in ingress else assignment
            for assignment in granted
        )
        published = [assignment for assignment in assignments if assignment.address in ingress]
        if grant.refusal:
            reason, message = grant.refusal
        elif waiting and not (published and waiting.reason is Reason.PENDING):
            reason, message = waiting
        else:
            reason, message = self._explain(published, holders)
        return Outcome(ingress, assignments, reason, message, tuple(self._events(service, published, holders)))

    def _holders(self, assignment: Assignment) -> Holders:
        services = self.grants.owners[assignment.address].values()
        return Holders(self._cluster, self._eligibility, self._reports, assignment, services)

    def _vet(self, service: Service, address: str, holders: Holders) -> Hindrance | Skipped | None:
        """None means that the address may be published."""
        if any(address in other.ingress for other in self.grants.owners[address].values()):
            return None  # The Service joins one that has the address already.
        # Until the offer is written, a report on this address is about an earlier one.
        if service.assignment_of(address):
            vetting = holders.vet()
            if vetting.is_vacant:
                return None
            if vetting.taken_by and address in map(nets.canonical, service.asked_addresses):
                return Hindrance(Reason.ADDRESS_IN_USE, f"{address} is in use by {vetting.taken_by}")
            if vetting.taken_by:
                self.grants.skip(address)
                message = f"{address} is skipped, because it is in use by {vetting.taken_by}"
                return Skipped(Event(EventReason.ADDRESS_SKIPPED, message, is_warning=True))
        if nodes := holders.announcers():
            return Hindrance(Reason.PENDING, f"waiting for node {nodes[0]} to let go of {address}")
        return Hindrance(Reason.PENDING, f"checking that no other machine has {address}")

    def _has_serving_node(self, service: Service) -> bool:
        return any(
            node.ready and not self._reports.is_silent(node.key) and not self._eligibility.exclusion(service, node)
            for node in self._cluster.nodes.values()
        )

    def _explain(self, published: list[Assignment], holders: dict[str, Holders]) -> Hindrance:
        # An agent of 0.2.0 or earlier does not report what it announces.
        reported_on = [] if self._reports.has_earlier_release() else published
        for assignment in reported_on:
            of_address = holders[assignment.address]
            if not of_address.announcers() and (hindrance := of_address.why_unannounced()):
                return hindrance
            if not assignment.holder and not assignment.routers:
                return Hindrance(Reason.PENDING, f"waiting for a node to announce {assignment.address}")
        notes = [describe(assignment) for assignment in published if assignment.holder or assignment.routers]
        notes += [_describe_retention(assignment) for assignment in published if assignment.is_retained]
        silent = sorted({node for assignment in published for node in holders[assignment.address].silent_routers()})
        notes += [f"node {node}, whose agent is down, is told to withdraw its route" for node in silent]
        return Hindrance(Reason.SERVING, "; ".join(notes))

    def _events(self, service: Service, published: list[Assignment], holders: dict[str, Holders]) -> Iterator[Event]:
        kept = {*(assignment.address for assignment in published), *self._cluster.node_addresses}
        for address in service.ingress:
            if address not in kept:
                yield Event(EventReason.ADDRESS_RELEASED, f"{address} is no longer its own", is_warning=True)
        for now in published:
            before = service.assignment_of(now.address) or Assignment(now.address, now.pool, now.announcement)
            if now.is_retained and not before.is_retained:
                yield Event(EventReason.ADDRESS_RETAINED, _describe_retention(now), is_warning=True)
            reasons = []
            if before.holder and now.holder and before.holder != now.holder:
                reasons.append(holders[now.address].why_left(before.holder, now.holder))
            reasons += [holders[now.address].why_left(node) for node in before.routers if node not in now.routers]
            if reasons and (now.holder or now.routers):
                yield Event(EventReason.ADDRESS_MOVED, f"{describe(now)}, because {' and '.join(reasons)}")
            elif (now.holder or now.routers) and describe(now) != describe(before):
                yield Event(EventReason.ANNOUNCED, describe(now))


def describe(assignment: Assignment) -> str:
    """Say where an address is announced."""
    places = []
    if assignment.holder:
        places.append(f"held by node {assignment.holder} on interface {assignment.interface}")
    if routers := assignment.routers:
        more = " and more" if len(routers) > _MAX_NAMED_ROUTERS else ""
        places.append(
            f"routed by {'node' if len(routers) == 1 else 'nodes'} {', '.join(routers[:_MAX_NAMED_ROUTERS])}{more}"
        )
    return f"{assignment.address} is {' and '.join(places) or 'announced by no node'}"


def _describe_retention(assignment: Assignment) -> str:
    pool = f"the pool {assignment.pool}" if assignment.pool else "any pool"
    advice = f"to make it give the address up, set the annotation {names.RETAIN_ADDRESS}=false"
    return f"{assignment.address} is no longer in {pool} for this Service, which keeps it; {advice}"
