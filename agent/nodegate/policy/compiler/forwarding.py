"""Pods that route for others, such as a VPN's end. Their ranges pass under the pod's own policies."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodegate.model import names, nets
from nodegate.model.directory import AddressDirectory
from nodegate.model.objects import Attachment, Node, Pod, Service
from nodegate.rules.sets import ADDRESS, PODS
from nodegate_dataplane.nft.ruleset import Element, Part, Ruleset, Set

from .views import DIRECTIONS, UNICAST, View

MAX_RANGES = 256
_RANGES = ("flags interval",)
FAMILIES = ("inet", "bridge")

# For the checks at a pod's own interface: what it may send from, and the addresses that no pod may.
ROUTED_BY = {
    (family, version): Set(f"forwarded{version}", ("ifname", ADDRESS[version]), options=_RANGES, family=family)
    for family in FAMILIES
    for version in nets.VERSIONS
}
RESERVED = {
    (family, version): Set(f"reserved{version}", (ADDRESS[version],), family=family)
    for family in FAMILIES
    for version in nets.VERSIONS
}
# The IPv6 ranges again, as the raw bytes of a neighbour advertisement's target.
ADVERTISED_BY = Set("forwarded_targets6", ("ifname", "raw128"), options=_RANGES, family="bridge")
# The inet hooks see a pod's bridge in place of its interface. The link is part of the key, because the same
# addresses may also come from elsewhere, and are then none of the pod's business.
BEHIND_LINK = {v: Set(f"behind_link{v}", ("ifname", ADDRESS[v]), options=_RANGES) for v in nets.VERSIONS}
POD_CHAINS = {
    (direction, view, v): Set(
        f"forwarded_{direction}_{view.name}{v}", ("ifname", ADDRESS[v]), ("verdict",), _RANGES, adding_forbids=True
    )
    for direction in DIRECTIONS
    for view in UNICAST
    for v in nets.VERSIONS
}


class Refusal(NamedTuple):
    pod: Pod
    message: str


def dispatch(direction: str, view: View) -> Iterator[str]:
    own = view.own(direction)
    for version in nets.VERSIONS:
        address, chains = own.address(version), POD_CHAINS[direction, view, version]
        yield f"{address} != @{PODS[version].name} {own.link} . {address} vmap @{chains.name}"


def _family(attachment: Attachment) -> str:
    return "bridge" if attachment.bridge else "inet"


def declared_ranges(pod: Pod) -> tuple[nets.Range, ...]:
    texts = pod.forwards.replace(",", " ").split()
    if len(texts) > MAX_RANGES:
        raise ValueError(f"it lists more than {MAX_RANGES} ranges")
    return nets.parse_list(texts)


def _addresses(found: Node | Service | None) -> tuple[str, ...]:
    if isinstance(found, Node):
        return found.internal + found.external
    return found.spec_addresses + found.ingress if found else ()


class Forwarders:
    """Decides which local pod routes for which ranges. While none asks to, a change costs it nothing."""

    def __init__(self, directory: AddressDirectory, ruleset: Ruleset) -> None:
        self.ranges: dict[str, tuple[nets.Range, ...]] = {}  # By pod UID.
        self.refusals: dict[str, Refusal] = {}
        self._directory, self._cluster, self._ruleset = directory, directory.cluster, ruleset
        self._asking: set[str] = set()  # Local addresses whose pod has the annotation.
        self._is_stale = False
        self._covered: tuple[nets.Range, ...] = ()
        self._families: set[str] = set()
        self._reserving: set[tuple[str, str]] = set()
        self._host_addresses: frozenset[str] = frozenset()

    def pod_routing(self, address: str) -> Pod | None:
        """The local pod whose ranges hold an address that is no pod's own."""
        for uid, ranges in self.ranges.items():
            attachment = self._directory.attachments.get(uid)
            if attachment and address not in self._directory.owners and nets.within(address, ranges):
                return self._directory.current(attachment.pod) or attachment.pod
        return None

    def set_host_addresses(self, addresses: frozenset[str]) -> bool:
        """The host has more addresses than its Node lists. Return whether the rules may have changed."""
        if addresses == self._host_addresses:
            return False
        self._host_addresses = addresses
        self._reserve("Host", "", addresses)
        return bool(self._covered)

    def address_changed(self, address: str) -> None:
        owner = self._directory.local.get(address)
        if owner and owner.pod.forwards:
            self._asking.add(address)
            self._is_stale = True
        elif address in self._asking:
            self._asking.remove(address)
            self._is_stale = True
        if self._covered:
            self._reserve("Pod", address, [address] if address in self._directory.owners else [])

    def namespace_changed(self) -> None:
        self._is_stale |= bool(self._asking)

    def node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        self._is_stale |= bool(self._asking) and (old and old.pod_ranges) != (new and new.pod_ranges)
        if self._covered:
            self._reserve("Node", name, _addresses(new))

    def service_changed(self, key: str, new: Service | None) -> None:
        if self._covered:
            self._reserve("Service", key, _addresses(new))

    def settle(self) -> set[str]:
        """Return the UIDs of the pods whose ranges have changed."""
        if not self._is_stale:
            return set()
        self._is_stale, before = False, self.ranges
        self._decide()
        granted = [self._directory.attachments[uid] for uid in self.ranges]
        self._ruleset.put("forwarders", self._parts(granted))
        covered = nets.merge(span for ranges in self.ranges.values() for span in ranges)
        families = set(map(_family, granted))
        if (covered, families) != (self._covered, self._families):
            self._covered, self._families = covered, families
            self._reserve_everything()
        return {uid for uid, _ in before.items() ^ self.ranges.items()}

    def _decide(self) -> None:
        """No range may hold pods' addresses, and of two pods that ask for one, the older gets it."""
        self.ranges, self.refusals = {}, {}
        pod_ranges = [span for node in self._cluster.nodes.values() for span in node.pod_ranges]
        owners = {owner.pod.uid: owner for owner in map(self._directory.local.__getitem__, self._asking)}
        taken: list[nets.Range] = []
        for owner in sorted(owners.values(), key=lambda owner: (owner.pod.created, owner.pod.key)):
            pod = owner.pod
            namespace = self._cluster.namespaces.get(pod.namespace)
            try:
                declared = declared_ranges(pod)
            except ValueError as error:
                self.refusals[pod.uid] = Refusal(pod, f"{names.FORWARDS} is ignored: {error}")
                continue
            if not (namespace and namespace.allows_forwarding):
                fix = f"label the Namespace {pod.namespace} with {names.ALLOW_FORWARDING}=true"
                self.refusals[pod.uid] = Refusal(pod, f"{names.FORWARDS} is ignored: {fix}")
            elif owner.attachment and owner.attachment.host_interface:
                wanted = [part for span in declared for part in nets.subtract(span, pod_ranges)]
                free = tuple(part for span in wanted for part in nets.subtract(span, taken))
                if list(free) != wanted:
                    why = "an older pod on this node routes for some of its ranges, and keeps those"
                    self.refusals[pod.uid] = Refusal(pod, f"{names.FORWARDS} applies only in part: {why}")
                elif ignored := [span for span in declared if not nets.subtract(span, pod_ranges)]:
                    why = f"{ignored[0]} lies within the pod CIDRs, for which no pod may route"
                    self.refusals[pod.uid] = Refusal(pod, f"{names.FORWARDS} does not apply in full: {why}")
                if free:
                    self.ranges[pod.uid] = free
                    taken += free

    def _parts(self, granted: list[Attachment]) -> Iterator[Part]:
        if granted:
            yield from (*BEHIND_LINK.values(), *POD_CHAINS.values())
        for attachment in granted:
            for span in self.ranges[attachment.pod.uid]:
                if span.version == 6 and attachment.bridge:
                    targets = f"{span.first:#x}-{span.last:#x}" if span.first != span.last else f"{span.first:#x}"
                    yield Element(ADVERTISED_BY.id, f'"{attachment.host_interface}" . {targets}')
                yield Element(
                    ROUTED_BY[_family(attachment), span.version].id, f'"{attachment.host_interface}" . {span}'
                )
                yield Element(
                    BEHIND_LINK[span.version].id, f'"{attachment.bridge or attachment.host_interface}" . {span}'
                )

    def _reserve_everything(self) -> None:
        for kind, key in list(self._reserving):
            self._reserve(kind, key, ())
        if self._covered:
            self._reserve("Host", "", self._host_addresses)
            for address in self._directory.owners:
                self._reserve("Pod", address, [address])
            for name, node in self._cluster.nodes.items():
                self._reserve("Node", name, _addresses(node))
            for key, service in self._cluster.services.items():
                self._reserve("Service", key, _addresses(service))

    def _reserve(self, kind: str, key: str, addresses: Iterable[str]) -> None:
        elements = [
            Element(RESERVED[family, nets.version(address)].id, address)
            for address in addresses
            if nets.within(address, self._covered)
            for family in self._families
        ]
        self._ruleset.put(("reserved", kind, key), elements)
        if elements:
            self._reserving.add((kind, key))
        else:
            self._reserving.discard((kind, key))
