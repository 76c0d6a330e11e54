"""Keeps `forwarding_sets` in step with the local pods that route for others, and with the cluster's addresses."""

import enum
from collections.abc import Iterable, Iterator

from nodegate.model import nets
from nodegate.model.directory import AddressDirectory
from nodegate.model.objects import Node, Pod, Service
from nodegate.policy import forwarding
from nodegate_dataplane.nft.ruleset import Element, Part, Ruleset

from . import forwarding_sets


class _Source(enum.Enum):
    """What has addresses for which no pod may route."""

    HOST = enum.auto()
    POD = enum.auto()
    NODE = enum.auto()
    SERVICE = enum.auto()


def _addresses_of(service: Service) -> tuple[str, ...]:
    return service.spec_addresses + service.ingress


class Forwarders:
    """While no local pod asks to route for anything, a change costs it nothing."""

    def __init__(self, directory: AddressDirectory, ruleset: Ruleset) -> None:
        self.ranges: dict[str, tuple[nets.Range, ...]] = {}  # By pod UID.
        self.refusals: dict[str, forwarding.Refusal] = {}  # By pod UID.
        self._directory, self._cluster, self._ruleset = directory, directory.cluster, ruleset
        self._asking: set[str] = set()  # Local addresses whose pod has the annotation.
        self._is_stale = False
        self._all_ranges: tuple[nets.Range, ...] = ()
        self._families: set[str] = set()  # Of the tables that check the routing pods' interfaces.
        self._excluded: set[tuple[_Source, str]] = set()  # Those with elements in `NEVER_FORWARDED`.
        self._host_addresses: frozenset[str] = frozenset()

    def pod_routing(self, address: str) -> Pod | None:
        """The local pod that routes for an address which no pod owns."""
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
        self._exclude(_Source.HOST, "", addresses)
        return bool(self._all_ranges)

    def address_changed(self, address: str) -> None:
        owner = self._directory.local.get(address)
        if owner and owner.pod.forwards:
            self._asking.add(address)
            self._is_stale = True
        elif address in self._asking:
            self._asking.remove(address)
            self._is_stale = True
        if self._all_ranges:
            self._exclude(_Source.POD, address, [address] if address in self._directory.owners else [])

    def namespace_changed(self) -> None:
        if self._asking:
            self._is_stale = True

    def node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        has_same_pod_ranges = old and new and old.pod_ranges == new.pod_ranges
        if self._asking and not has_same_pod_ranges:
            self._is_stale = True
        if self._all_ranges:
            self._exclude(_Source.NODE, name, new.addresses if new else ())

    def service_changed(self, key: str, new: Service | None) -> None:
        if self._all_ranges:
            self._exclude(_Source.SERVICE, key, _addresses_of(new) if new else ())

    def settle(self) -> set[str]:
        """Return the UIDs of the pods whose ranges have changed."""
        if not self._is_stale:
            return set()
        self._is_stale = False
        ranges_before = self.ranges
        owners = [self._directory.local[address] for address in self._asking]
        one_for_each_pod = {owner.pod.uid: owner for owner in owners}
        self.ranges, self.refusals = forwarding.grant(self._cluster, one_for_each_pod.values())
        self._ruleset.put("forwarders", self._parts())

        all_ranges = nets.merge(routed for ranges in self.ranges.values() for routed in ranges)
        families = {forwarding_sets.family_of(self._directory.attachments[uid]) for uid in self.ranges}
        if (all_ranges, families) != (self._all_ranges, self._families):
            self._all_ranges, self._families = all_ranges, families
            self._exclude_everything()
        return {uid for uid in ranges_before | self.ranges if ranges_before.get(uid) != self.ranges.get(uid)}

    def _parts(self) -> Iterator[Part]:
        if self.ranges:
            yield from forwarding_sets.BY_IP_INTERFACE.values()
            yield from forwarding_sets.POD_CHAINS.values()
        for uid, ranges in self.ranges.items():
            yield from forwarding_sets.elements(self._directory.attachments[uid], ranges)

    def _exclude_everything(self) -> None:
        for source, key in list(self._excluded):
            self._exclude(source, key, ())
        if self._all_ranges:
            self._exclude(_Source.HOST, "", self._host_addresses)
            for address in self._directory.owners:
                self._exclude(_Source.POD, address, [address])
            for name, node in self._cluster.nodes.items():
                self._exclude(_Source.NODE, name, node.addresses)
            for key, service in self._cluster.services.items():
                self._exclude(_Source.SERVICE, key, _addresses_of(service))

    def _exclude(self, source: _Source, key: str, addresses: Iterable[str]) -> None:
        """Take one object's addresses out of the pods' ranges, in place of those that it had before."""
        elements = []
        for address in addresses:
            if nets.within(address, self._all_ranges):
                for family in self._families:
                    elements.append(Element(forwarding_sets.NEVER_FORWARDED[family, nets.version(address)].id, address))
        self._ruleset.put(("never forwarded", source, key), elements)
        if elements:
            self._excluded.add((source, key))
        else:
            self._excluded.discard((source, key))
