"""Judges the control connections of conntrack helpers, so that a commit cuts their data flows together with them."""

from nodegate.model.objects import Port
from nodegate.policy.compiler import helpers
from nodegate_dataplane.netlink import conntrack
from nodegate_dataplane.nft import elements

from .commit_loop import CommitLoop
from .host_follower import HostFollower


class HelpedFlows:
    def __init__(self, commits: CommitLoop, follower: HostFollower) -> None:
        self._commits, self._plan, self._host = commits, commits.plan, follower.host
        self._any_is_open = True  # Unknown at the start.
        self._any_is_forbidden = False
        self._last_count = 0
        commits.before_commit.append(self._judge)
        commits.after_repair.append(self._count_was_lost)

    def _count_was_lost(self) -> None:
        self._any_is_open = True

    def _judge(self) -> None:
        """Reading conntrack takes milliseconds, so it is done only where a helper is in use."""
        ruleset = self._plan.ruleset
        if not (ruleset.may_forbid or (self._any_is_forbidden and ruleset.delta())):
            return
        counted = elements.read(self._commits.writer.reader, helpers.HELPED_FLOWS.id)
        count = sum(element.packets for element in counted)
        if not self._any_is_open and count == self._last_count:
            return
        flows = (*conntrack.with_status(conntrack.IPS_HELPER), *conntrack.with_status(conntrack.IPS_EXPECTED))
        control = [
            (client, server, Port(elements.PROTOCOL_NAMES.get(protocol, ""), port))
            for client, server, protocol, port in set(map(conntrack.control_connection, flows))
        ]
        own_addresses = {found.address for found in self._host.addresses.values()}
        audit = self._plan.settings.audit
        forbidden = list(helpers.forbidden_ends(self._plan.directory, control, own_addresses, audit=audit))
        ruleset.put("forbidden control connections", forbidden)
        self._any_is_open, self._any_is_forbidden, self._last_count = bool(flows), bool(forbidden), count
