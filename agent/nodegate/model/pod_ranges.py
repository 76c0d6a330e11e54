"""The nodes' pod CIDRs, and whether the pod network keeps to them.

Flannel takes each pod's address from its node's pod CIDRs. Calico's IPAM and others ignore them, and nothing in the
API says which kind runs. So ranges are trusted until the pods show otherwise, and one pod's status never shows that:

- A node ignores its ranges if at least two of its pods are outside them and none is inside.
- On this node, CNI ADDs count instead, when there are any: it ignores its ranges if all of them are outside.
- Every node's ranges are distrusted if this node ignores its own, or if at least two nodes do and they outnumber
  the nodes with a pod inside. On such a network a node can have an address from its own range by chance.

An address outside its node's trusted ranges is a stray address.
"""

from collections.abc import Iterable, Mapping

from . import nets
from .index import Index
from .objects import Pod

# One pod with a wrong status, or one odd node, must not end the trust in any ranges.
_ENOUGH_PODS_OUTSIDE = 2
_ENOUGH_IGNORING_NODES = 2


def claimed_addresses(pod: Pod) -> tuple[str, ...]:
    """The addresses that a pod's object gives it: those of the agent's condition, or else those of its status."""
    if pod.host_network or pod.finished:
        return ()
    return pod.published.addresses if pod.published else pod.addresses


def _is_outside(address: str, ranges: tuple[nets.Range, ...]) -> bool:
    """Ranges say nothing about an address of another family."""
    of_its_family = [pod_range for pod_range in ranges if pod_range.version == nets.version(address)]
    return bool(of_its_family) and not nets.within(address, of_its_family)


class PodRanges:
    def __init__(self, own_node: str) -> None:
        self._own_node = own_node
        self._declared: dict[str, tuple[nets.Range, ...]] = {}
        # These three are by node and pod key. A pod with a right condition and a wrong status is inside and outside.
        self._inside: Index[str, Pod] = Index()
        self._outside: Index[str, Pod] = Index()
        self._in_own_ranges: Index[str, Pod] = Index()  # Other nodes' pods in this node's ranges.
        self._added: dict[str, tuple[str, ...]] = {}  # The addresses of this node's CNI ADDs, by pod UID.
        self._ignoring_nodes: set[str] = set()
        self._ignored_everywhere = False
        self._trust_changed: set[str] = set()

    def declared(self, node: str) -> tuple[nets.Range, ...]:
        return self._declared.get(node, ())

    def trusted(self, node: str) -> tuple[nets.Range, ...]:
        return self.declared(node) if self._is_trusted(node) else ()

    def exclusively_own(self) -> tuple[nets.Range, ...]:
        """This node's ranges, unless nodes that ignore ranges have taken addresses from them."""
        if all(self._is_trusted(node) for node in self._in_own_ranges.groups):
            return self.declared(self._own_node)
        return ()

    def nodes_declaring(self, address: str) -> set[str]:
        return {node for node, ranges in self._declared.items() if nets.within(address, ranges)}

    def nodes_dropping_as_unknown(self, addresses: tuple[str, ...]) -> set[str]:
        """The other nodes that drop a new local pod's addresses as `unknown` until they have heard of the pod.

        That happens on a network that ignores ranges, to the first pod that gets an address from such a node's ranges.
        """
        if self._is_trusted(self._own_node):
            return set()
        earlier = [address for added in self._added.values() if added != addresses for address in added]
        gating = set()
        for address in addresses:
            for node in self.nodes_declaring(address) - {self._own_node}:
                already_open = any(nets.within(other, self.declared(node)) for other in earlier)
                # A node with no pod outside its own ranges may take the address for a stray one, and never confirm.
                if self._outside[node] and not already_open:
                    gating.add(node)
        return gating

    def is_stray(self, node: str, address: str) -> bool:
        return _is_outside(address, self.trusted(node))

    def pods_outside(self, node: str) -> Iterable[Pod]:
        """Those that show an address outside the node's ranges, whether these are trusted or not."""
        return self._outside[node].values()

    def stray_pods(self) -> list[Pod]:
        if self._ignored_everywhere:
            return []
        return [pod for node in self._outside.groups if self._is_trusted(node) for pod in self.pods_outside(node)]

    def stray_addresses(self, pod: Pod) -> list[str]:
        shown = dict.fromkeys((*pod.addresses, *claimed_addresses(pod)))
        return [address for address in shown if self.is_stray(pod.node, address)]

    def take_trust_changes(self) -> set[str]:
        """The nodes whose ranges may have gained or lost trust since the last call."""
        changed, self._trust_changed = self._trust_changed, set()
        return changed

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            self._remove_pod(old)
        if new:
            self._add_pod(new)
        for node in {pod.node for pod in (old, new) if pod}:
            self._review_trust(node)

    def declare(self, node: str, ranges: tuple[nets.Range, ...], pods_on: Mapping[str, Mapping[str, Pod]]) -> None:
        """Take a node's new pod CIDRs. `pods_on` has the cluster's pods by node and key."""
        if ranges:
            self._declared[node] = ranges
        else:
            self._declared.pop(node, None)
        affected_nodes = list(pods_on) if node == self._own_node else [node]
        for affected in affected_nodes:
            for pod in pods_on.get(affected, {}).values():
                self._remove_pod(pod)
                self._add_pod(pod)
        self._review_trust(node)

    def set_added(self, uid: str, addresses: tuple[str, ...]) -> None:
        """Take the addresses that a local pod has from CNI ADD; none after DEL."""
        if addresses:
            self._added[uid] = addresses
        else:
            self._added.pop(uid, None)
        self._review_trust(self._own_node)

    def _is_trusted(self, node: str) -> bool:
        return not self._ignored_everywhere and node not in self._ignoring_nodes

    def _add_pod(self, pod: Pod) -> None:
        if pod.host_network or pod.finished:
            return
        ranges, claimed = self.declared(pod.node), claimed_addresses(pod)
        outside = {address for address in {*claimed, *pod.addresses} if _is_outside(address, ranges)}
        if outside:
            self._outside.add(pod.node, pod.key, pod)
        if ranges and claimed and outside.isdisjoint(claimed):
            self._inside.add(pod.node, pod.key, pod)
        own_ranges = self.declared(self._own_node)
        if pod.node != self._own_node and any(nets.within(address, own_ranges) for address in claimed):
            self._in_own_ranges.add(pod.node, pod.key, pod)

    def _remove_pod(self, pod: Pod) -> None:
        for index in (self._inside, self._outside, self._in_own_ranges):
            index.discard(pod.node, pod.key)

    def _ignores_ranges(self, node: str) -> bool:
        if node == self._own_node and self._added:
            ranges = self.declared(node)
            return all(any(_is_outside(address, ranges) for address in added) for added in self._added.values())
        return len(self._outside[node]) >= _ENOUGH_PODS_OUTSIDE and not self._inside[node]

    def _review_trust(self, node: str) -> None:
        ignores = self._ignores_ranges(node)
        if ignores != (node in self._ignoring_nodes):
            self._trust_changed.add(node)
            if ignores:
                self._ignoring_nodes.add(node)
            else:
                self._ignoring_nodes.remove(node)
        ignoring, keeping = len(self._ignoring_nodes), len(self._inside.groups)
        most_nodes_ignore = ignoring >= _ENOUGH_IGNORING_NODES and ignoring > keeping
        everywhere = most_nodes_ignore or self._own_node in self._ignoring_nodes
        if everywhere != self._ignored_everywhere:
            self._ignored_everywhere = everywhere
            self._trust_changed.update(self._declared)
