"""Judges the control connections of conntrack helpers, so that a commit cuts their data flows together with them."""

from nodegate.model.objects import Port
from nodegate.plan.changes import Changes
from nodegate.plan.node import NodePlan
from nodegate.policy.compiler import conntrack_helpers
from nodegate_dataplane import protocols
from nodegate_dataplane.netlink import conntrack
from nodegate_dataplane.netlink.links import Host
from nodegate_dataplane.nft import elements
from nodegate_dataplane.nft.writer import Writer


class HelpedFlows:
    def __init__(self, plan: NodePlan, writer: Writer, host: Host) -> None:
        self._plan, self._writer, self._host = plan, writer, host
        self._any_is_open = True  # Unknown at the start.
        self._any_is_forbidden = False
        self._last_count = 0

    def after_commit(self, changes: Changes) -> None:
        if changes.tampering_repaired:  # The kernel's count of such flows may have been lost.
            self._any_is_open = True

    def judge(self) -> None:
        """Reading conntrack takes milliseconds, so it is done only where a helper is in use."""
        ruleset = self._plan.ruleset
        if not (ruleset.may_forbid or (self._any_is_forbidden and ruleset.delta())):
            return
        counted = elements.read(self._writer.reader, conntrack_helpers.HELPED_FLOWS.id)
        count = sum(element.packets for element in counted)
        if not self._any_is_open and count == self._last_count:
            return
        flows = (*conntrack.with_status(conntrack.IPS_HELPER), *conntrack.with_status(conntrack.IPS_EXPECTED))
        control = [
            (client, server, Port(protocols.PROTOCOL_NAMES.get(protocol, ""), port))
            for client, server, protocol, port in set(map(conntrack.control_connection, flows))
        ]
        own_addresses = {own.address for own in self._host.addresses.values()}
        audit = self._plan.settings.audit
        forbidden = list(conntrack_helpers.forbidden_ends(self._plan.directory, control, own_addresses, audit=audit))
        ruleset.put("forbidden control connections", forbidden)
        self._any_is_open = bool(flows)
        self._any_is_forbidden = bool(forbidden)
        self._last_count = count
