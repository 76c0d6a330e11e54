"""Which other nodes may still give one of this node's addresses the rights of an earlier owner.

When a pod gives up an address, each node whose rules depended on the pod becomes *unconfirmed* for that address. It
stays so until it confirms that it has applied the address's next owner, or a later checkpoint.

A node is *tracked* if that record is complete for it. After a reboot no node is. An untracked node may have old
rights at any address, so it is unconfirmed for every new pod until it confirms a checkpoint.

A *checkpoint* is taken just before a new sandbox is published. Each node applies pod events in order, so one that has
applied that sandbox gives no rights to an address that no pod object showed at the checkpoint.
"""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from nodegate.model.directory import AddressDirectory
from nodegate.model.index import Index
from nodegate.model.nets import Range
from nodegate.model.pod_ranges import claimed_addresses

MAX_ADDRESSES_PER_NODE = 256


class Checkpoint(NamedTuple):
    revision: int
    shown_addresses: frozenset[str]


def shown_addresses(directory: AddressDirectory) -> frozenset[str]:
    """The addresses that other nodes may find, now or soon, in the objects of this node's pods."""
    shown: set[str] = set()
    for pod in directory.cluster.pods_on[directory.node].values():
        shown.update(claimed_addresses(pod))
    for attachment in directory.attachments.values():
        shown.update(attachment.addresses)
        current = directory.current(attachment.pod)
        if current and not current.finished and current.published != attachment.published:
            shown.update(attachment.former)  # A status or a condition that shows them may still be on its way.
    return frozenset(shown)


class Confirmations:
    def __init__(
        self,
        unconfirmed_nodes: Mapping[str, Iterable[str]],
        tracked_nodes: Iterable[str] = (),
        tracked_ranges: tuple[Range, ...] = (),
    ) -> None:
        """`unconfirmed_nodes` is by address."""
        self.tracked_nodes = set(tracked_nodes)
        self.tracked_ranges = tracked_ranges  # Other nodes may have used any address outside these.
        self._revision = 0
        self._last_loss = 0  # The revision at which the record last forgot something unconfirmed.
        self._addresses: Index[str, int] = Index()  # By node and address, the revision at which it was added.
        for address, nodes in unconfirmed_nodes.items():
            self.require(address, nodes)

    def unconfirmed_nodes(self, address: str) -> set[str]:
        return {node for node, addresses in self._addresses.groups.items() if address in addresses}

    def by_address(self) -> dict[str, set[str]]:
        nodes_by_address: dict[str, set[str]] = {}
        for node, addresses in self._addresses.groups.items():
            for address in addresses:
                nodes_by_address.setdefault(address, set()).add(node)
        return nodes_by_address

    def require(self, address: str, nodes: Iterable[str]) -> None:
        """Make these nodes unconfirmed for the address."""
        self._revision += 1
        for node in nodes:
            self._addresses.add(node, address, self._revision)

    def confirm(self, node: str, address: str) -> None:
        self._addresses.discard(node, address)

    def checkpoint(self, shown: frozenset[str]) -> Checkpoint:
        return Checkpoint(self._revision, shown)

    def is_news(self, node: str, checkpoint: Checkpoint) -> bool:
        """Whether the node's confirmation of the checkpoint would change anything."""
        return self._would_track(node, checkpoint) or bool(self._cleared_by(node, checkpoint))

    def confirm_checkpoint(self, node: str, checkpoint: Checkpoint, in_use: Container[str]) -> list[str]:
        """Return the addresses for which the node is no longer unconfirmed."""
        cleared = self._cleared_by(node, checkpoint)
        for address in cleared:
            self.confirm(node, address)
        if self._would_track(node, checkpoint):
            self.tracked_nodes.add(node)
            # The checkpoint says nothing about these. Those that are in use are recorded when they are given up.
            for address in checkpoint.shown_addresses:
                if address not in in_use:
                    self.require(address, [node])
        return cleared

    def set_ranges(self, ranges: tuple[Range, ...]) -> None:
        """Take the ranges that only this node gives out. The past of a new range is not known."""
        if ranges != self.tracked_ranges:
            self.tracked_ranges = ranges
            self._untrack(set(self.tracked_nodes))

    def forget_missing_nodes(self, existing_nodes: Container[str]) -> set[str]:
        """Return the addresses for which such a node was unconfirmed."""
        missing = {node for node in (*self._addresses.groups, *self.tracked_nodes) if node not in existing_nodes}
        cleared: set[str] = set()
        for node in missing:
            cleared.update(self._addresses.groups.pop(node, ()))
        if missing:
            self._untrack(missing)
        return cleared

    def enforce_limit(self, in_use: Container[str]) -> None:
        """Stop tracking a node that is unconfirmed for too many free addresses. Its agent is probably down."""
        for node, addresses in list(self._addresses.groups.items()):
            free = [address for address in addresses if address not in in_use]
            if len(free) > MAX_ADDRESSES_PER_NODE:
                for address in free:
                    self._addresses.discard(node, address)
                self._untrack({node})

    def _untrack(self, nodes: set[str]) -> None:
        self.tracked_nodes -= nodes
        self._revision += 1
        self._last_loss = self._revision

    def _would_track(self, node: str, checkpoint: Checkpoint) -> bool:
        return node not in self.tracked_nodes and checkpoint.revision >= self._last_loss

    def _cleared_by(self, node: str, checkpoint: Checkpoint) -> list[str]:
        return [
            address
            for address, revision in self._addresses[node].items()
            if revision <= checkpoint.revision and address not in checkpoint.shown_addresses
        ]
