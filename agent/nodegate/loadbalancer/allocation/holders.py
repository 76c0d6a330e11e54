"""Reads the nodes' reports on one virtual IP: whether it is vacant, who announces it, and why nobody does. No I/O."""

from collections.abc import Collection
from typing import NamedTuple

from nodegate.loadbalancer.eligibility import Eligibility, Hindrance
from nodegate.loadbalancer.node_reports import NodeReports
from nodegate.loadbalancer.reasons import Reason
from nodegate.loadbalancer.virtual_ips.standing import Cause, Layer2, Standing
from nodegate.model import names
from nodegate.model.assignment import Assignment, Mode
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Node, Service

_MAX_NAMED_NODES = 5
_MAX_RECORDED_ROUTERS = 50  # A condition's message holds 32 KiB.
_MOST_USEFUL_FIRST = (
    Reason.ADDRESS_IN_USE,
    Reason.NO_INTERFACE,
    Reason.AGENT_DOWN,
    Reason.NO_LOCAL_ENDPOINT,
    Reason.NO_ELIGIBLE_NODE,
)
_CAUSES = {
    Cause.SILENT: "node {} stopped answering",
    Cause.RELEASED: "node {} gave it up",
    Cause.AGENT_DOWN: "the agent on node {} is down",
    Cause.OUT_OF_TOUCH: "the agent on node {} has lost touch with the API server",
    Cause.EXCLUDED: f"node {{}} has the label {names.EXCLUDED_FROM_LOAD_BALANCERS}",
}


class Vetting(NamedTuple):
    """What the nodes have found of an offered address. With neither field set, they have yet to finish."""

    is_vacant: bool = False
    taken_by: str = ""  # Words that describe the machine that has it.


class Holders:
    """`services` are those that have the address, or have been offered it."""

    def __init__(
        self,
        cluster: Cluster,
        eligibility: Eligibility,
        reports: NodeReports,
        assignment: Assignment,
        services: Collection[Service],
    ) -> None:
        self._cluster, self._eligibility, self._reports = cluster, eligibility, reports
        self._assignment, self._services = assignment, services
        self._standings = reports.standings_of(assignment.address)  # By node, with those of silent agents.
        self._live = {node: found for node, found in self._standings.items() if not reports.is_silent(node)}

    @property
    def is_on_link(self) -> bool:
        return self._assignment.is_on_link or any(standing.is_on_link for standing in self._live.values())

    def vet(self) -> Vetting:
        for node, standing in sorted(self._live.items()):
            if standing.layer2 is Layer2.LOCAL:
                return Vetting(taken_by=f"another program on node {node}")
        for standing in self._live.values():
            if standing.layer2 is Layer2.TAKEN:
                return Vetting(taken_by=f"the machine {standing.detail}")
        # A node cannot hear its own macvlan containers, so its word is not enough while another still hears answers.
        if self.announcers() or any(standing.layer2 is Layer2.PROBING for standing in self._live.values()):
            return Vetting()
        # A node that has not even begun may have just died. It is waited for only if no other is on the network.
        if any(standing.layer2 is Layer2.VACANT and standing.is_on_link for standing in self._live.values()):
            return Vetting(is_vacant=True)
        expected = {node for node in self._reports.vetting_nodes() if node in self._cluster.nodes}
        return Vetting(is_vacant=bool(self._live) and self._live.keys() >= expected)

    def announcers(self) -> list[str]:
        """The nodes with a live agent that announce the address. If it is an offer, they have yet to let it go."""
        return sorted(node for node, standing in self._live.items() if standing.is_announcing)

    def announced(self) -> Assignment:
        """The assignment, with its present holder and routers. While it passes between two nodes, it keeps the last."""
        assignment = self._assignment._replace(is_on_link=self.is_on_link)
        holding = [node for node, standing in self._live.items() if standing.layer2 is Layer2.HOLDING]
        if holding:
            # The latest counts, since a node that has lost its link or its agent cannot take its report back.
            holder = max(holding, key=lambda node: (not self._live[node].is_cut_off, self._live[node].since, node))
            assignment = assignment._replace(holder=holder, interface=self._live[holder].interface)
        elif not self._may_pass_on_from(assignment.holder):
            assignment = assignment._replace(holder="", interface="")
        routing = [node for node, standing in self._live.items() if standing.is_routed and node in self._cluster.nodes]
        # An excluded node looks in this list for one that is not, so those must not be cut off.
        routing.sort(key=lambda node: (self._cluster.nodes[node].is_excluded_from_load_balancers, node))
        return assignment._replace(routers=tuple(routing[:_MAX_RECORDED_ROUTERS]))

    def silent_routers(self) -> list[str]:
        """Their kernels do not confirm a withdrawal, so each may still route the address."""
        routing = (node for node, standing in self._standings.items() if standing.is_routed)
        return sorted(node for node in routing if node not in self._live and node in self._cluster.nodes)

    def why_unannounced(self) -> Hindrance | None:
        """None means that some node is about to announce it."""
        hindrances = self._hindrances(for_layer2=Mode.ROUTED not in self._assignment.announcement.modes)
        if hindrances is None:
            return None
        address = self._assignment.address
        for node, standing in sorted(self._standings.items()):
            if standing.is_announcing and self._reports.is_silent(node) and self._is_still_answered(standing):
                message = f"{address} is left on node {node}, whose agent is down, because no other node can take it"
                return Hindrance(Reason.AGENT_DOWN, message)
        ordered = sorted(hindrances.items(), key=lambda item: (_MOST_USEFUL_FIRST.index(item[1].reason), item[0]))
        notes = [f"node {node}: {hindrance.explanation}" for node, hindrance in ordered[:_MAX_NAMED_NODES]]
        if len(ordered) > len(notes):
            notes.append(f"{len(ordered) - len(notes)} more nodes")
        reason = ordered[0][1].reason if ordered else Reason.NO_ELIGIBLE_NODE
        return Hindrance(reason, f"no node can announce {address} ({'; '.join(notes) or 'there is no node'})")

    def why_left(self, former_node: str, new_holder: str = "") -> str:
        """Why a node no longer announces the address, in words for people."""
        # A node that has reported its release was well. Of any other, the new holder has seen more than we have.
        has_released = self._standings.get(former_node, Standing()).layer2 is not Layer2.HOLDING
        cause = self._live[new_holder].cause if new_holder and not has_released else None
        if cause and cause is not Cause.RELEASED:
            return _CAUSES[cause].format(former_node)
        node = self._cluster.nodes.get(former_node)
        if node is None:
            return f"node {former_node} was deleted"
        if self._reports.is_silent(former_node):
            return _CAUSES[Cause.AGENT_DOWN].format(former_node)
        if hindrance := self._hindrance(node, for_layer2=bool(new_holder)):
            return f"node {former_node} is left out: {hindrance.explanation}"
        return _CAUSES[Cause.EXCLUDED if node.is_excluded_from_load_balancers else Cause.RELEASED].format(former_node)

    def _may_pass_on_from(self, holder: str) -> bool:
        if Mode.LAYER2 not in self._assignment.announcement.modes:
            return False
        is_left_there = self._standings.get(holder, Standing()).layer2 is Layer2.HOLDING
        return is_left_there or self._hindrances(for_layer2=True) is None

    def _is_still_answered(self, of_silent_node: Standing) -> bool:
        """A node on the same network that hears nothing shows that the silent node has been evicted, or is off."""
        return of_silent_node.is_routed or all(found.layer2 is not Layer2.STANDING_BY for found in self._live.values())

    def _hindrances(self, *, for_layer2: bool) -> dict[str, Hindrance] | None:
        """What keeps each node from announcing the address, or None if there is a node that nothing does."""
        hindrances = {}
        for name, node in self._cluster.nodes.items():
            hindrance = self._hindrance(node, for_layer2=for_layer2)
            if hindrance is None:
                return None
            hindrances[name] = hindrance
        return hindrances

    def _hindrance(self, node: Node, *, for_layer2: bool) -> Hindrance | None:
        standing = self._live.get(node.key, Standing())
        if standing.layer2 is Layer2.LOCAL:
            return Hindrance(Reason.ADDRESS_IN_USE, "another program has put the address on it")
        serves = standing.is_announcing or standing.layer2 is Layer2.STANDING_BY
        hindrance = self._eligibility.hindrance_to_announcing(
            node, self._assignment, self._services, serves_them=serves
        )
        if hindrance:
            return hindrance
        if self._reports.is_silent(node.key):
            return Hindrance(Reason.AGENT_DOWN, "its agent is down")
        if for_layer2 and standing.layer2 is Layer2.TAKEN:
            return Hindrance(Reason.ADDRESS_IN_USE, f"the machine {standing.detail} answers for it")
        if for_layer2 and standing.layer2 is Layer2.NO_INTERFACE:
            return Hindrance(Reason.NO_INTERFACE, standing.detail)
        return None
