"""Finds the node's pod bridges, and tells the plan which one its rules lapse with. See `rules.lapse`."""

from nodegate.model import nets
from nodegate.model.directory import AddressDirectory
from nodegate.plan.changes import Changes
from nodegate.plan.node import NodePlan
from nodegate.rules import lapse
from nodegate.rules.lapse import PodBridge
from nodegate_dataplane.netlink.links import Host, Link
from nodegate_dataplane.nft import elements
from nodegate_dataplane.nft.ruleset import label
from nodegate_dataplane.nft.writer import Writer

_FLANNELS_BRIDGE = "cni0"


def pod_bridges(host: Host, directory: AddressDirectory) -> list[Link]:
    pod_ranges = directory.own_ranges()
    gateways = {own.link for own in host.addresses.values() if nets.within(own.address, pod_ranges)}
    with_pods = {attachment.bridge for attachment in directory.attachments.values()}
    bridges = (link for link in host.links.values() if link.kind == "bridge")
    return [bridge for bridge in bridges if bridge.number in gateways or bridge.name in with_pods]


class PodBridgeFollower:
    def __init__(self, plan: NodePlan, host: Host, writer: Writer) -> None:
        self._plan, self._host, self._writer = plan, host, writer
        self._has_host_changed = True
        self._must_forget = True

    def host_changed(self) -> bool:
        """Return whether a commit is needed."""
        self._has_host_changed = True
        bridge = self._find()
        # A first bridge may have come and gone unseen, and left its entry in the set.
        is_awaited = bridge is not None and bridge.number is None
        self._must_forget |= is_awaited
        return is_awaited or bridge != self._plan.pod_bridge

    def plan(self) -> None:
        """Call before each commit."""
        if not (self._has_host_changed or self._plan.has_local_changes):
            return
        self._has_host_changed = False
        bridge = self._find()
        if bridge != self._plan.pod_bridge:
            self._plan.pod_bridge = bridge
            self._must_forget = True

    def after_commit(self, _changes: Changes) -> None:
        """What packets have noted of earlier bridges is no longer true."""
        if self._must_forget:
            if keys := [element.key for element in elements.read(self._writer.reader, lapse.REPLACED.id)]:
                self._writer.forget(lapse.REPLACED.id, keys)
            self._must_forget = False

    def _find(self) -> PodBridge | None:
        """None unless one bridge has every pod, since rules for other pods must not lapse with it."""
        directory = self._plan.directory
        bridges = pod_bridges(self._host, directory)
        if not bridges:
            is_awaited = not directory.local and not self._host.named(_FLANNELS_BRIDGE)
            return PodBridge(_FLANNELS_BRIDGE) if is_awaited else None
        bridge, *others = bridges
        attached = (attachment for attachment in directory.attachments.values() if attachment.host_interface)
        if others or label(bridge.name) != bridge.name or any(found.bridge != bridge.name for found in attached):
            return None
        return PodBridge(bridge.name, bridge.number, self._addresses_to_check(bridge))

    def _addresses_to_check(self, bridge: Link) -> tuple[str, ...]:
        if not self._plan.balancer:
            return ()
        pod_ranges = self._plan.directory.own_ranges()
        own = [own.address for own in self._host.addresses.values() if own.link == bridge.number]
        gateways = {nets.version(address): address for address in sorted(own) if nets.within(address, pod_ranges)}
        return tuple(gateways.values())
