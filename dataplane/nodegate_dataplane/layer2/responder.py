"""Makes the kernel answer ARP and neighbour discovery for virtual IPs on one interface, with or without an agent.

No address is added to any interface, so no program can take one for the node's own. A netdev table turns ARP requests
into replies, and a proxy neighbour entry answers for IPv6. The table also obeys another node's `eviction`: from then
on the address gets no answer and its packets are dropped, until an agent here ends that.
"""

import socket
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from nodegate_dataplane import netlink
from nodegate_dataplane.netlink import proxies
from nodegate_dataplane.netlink.links import Link
from nodegate_dataplane.nft import elements, script, tables
from nodegate_dataplane.nft.library import Nft, Rejected
from nodegate_dataplane.nft.ruleset import Chain, Delta, Name, Set, label

from . import eviction

_FAMILY = tables.LAYER2_FAMILY
_PRIORITY = -400
_ADDRESS_TYPES = {4: "ipv4_addr", 6: "ipv6_addr"}
_FILLED_BY_PACKETS = ("size 65535", "flags dynamic")

_HELD = {
    version: Set(f"held{version}", (address_type,), family=_FAMILY) for version, address_type in _ADDRESS_TYPES.items()
}
_EVICTED = {
    version: Set(f"evicted{version}", (address_type,), options=_FILLED_BY_PACKETS, family=_FAMILY)
    for version, address_type in _ADDRESS_TYPES.items()
}
# The same as evicted6. nft 1.0.6 has no name for a solicitation's target, and looks raw bits up only in a raw set.
_EVICTED_TARGETS = Set("evicted_targets6", ("raw128",), options=_FILLED_BY_PACKETS, family=_FAMILY)
_INGRESS_CHAIN = "ingress"


def held_by_interface(netfilter: netlink.Netlink) -> dict[int, set[str]]:
    """What an earlier process has left, by the interface's index, less what has been evicted since."""
    held = {}
    for index, table in tables.layer2_tables(netfilter).items():
        held[index] = _read(netfilter, table, _HELD.values()) - _read(netfilter, table, _EVICTED.values())
    return held


def remove(netfilter: netlink.Netlink, interface: int) -> None:
    for address in proxies.ours().get(interface, ()):
        proxies.delete(interface, address)
    if table := tables.layer2_tables(netfilter).get(interface):
        netfilter.transact([tables.deletion(_FAMILY, table)])


class Responder:
    """A method that the kernel refuses raises OSError or `Rejected`. `build` mends whatever that has left."""

    def __init__(self, link: Link, cluster_tag: bytes, nft: Nft, host_root: Path) -> None:
        self._link, self._cluster_tag, self._nft, self._host_root = link, cluster_tag, nft, host_root
        self._table = tables.layer2_table(link.number)

    def build(self, held: Collection[str]) -> None:
        """Replace the whole table in one transaction."""
        if label(self._link.name) != self._link.name:
            raise Rejected("the interface's name has a character that is not safe in an nft command")
        whole = Delta(new_sets=[*_HELD.values(), *_EVICTED.values(), _EVICTED_TARGETS], chains=list(self._chains()))
        for address in held:
            whole.add_element(_HELD[_version(address)], address, "")
        table = f"{_FAMILY} {self._table}"
        hook = f'type filter hook ingress device "{self._link.name}" priority {_PRIORITY};'
        # `ether type` shows a VLAN tag, so the frames of a VLAN on top of this interface match none of these. It is no
        # verdict map, because nft 1.0.6 crashes on an anonymous one that 1.1 has written.
        dispatch = (
            "meta pkttype other accept",
            "ether type ip goto ipv4",
            "ether type ip6 goto ipv6",
            "ether type arp goto answer_arp",
        )
        commands = (
            f"add table {table}",  # So that there is one to delete.
            f"delete table {table}",
            f"add table {table}",
            *script.commands(whole, self._table),
            f"add chain {table} {_INGRESS_CHAIN} {{ {hook} }}",
            *(f"add rule {table} {_INGRESS_CHAIN} {rule}" for rule in dispatch),
        )
        self._nft.run("\n".join(commands))

    def exists(self) -> bool:
        return tables.has_chain(self._nft.socket, _FAMILY, self._table, _INGRESS_CHAIN)

    def change(self, *, added: Collection[str], removed: Collection[str]) -> None:
        delta = Delta()
        for address in removed:
            delta.remove_element(_HELD[_version(address)], address)
            if _version(address) == 6:
                proxies.delete(self._link.number, address)
        for address in added:
            delta.add_element(_HELD[_version(address)], address, "")
        self._write(delta)
        for address in added:
            if _version(address) == 6:
                proxies.add(self._link.number, address)

    def evicted(self) -> set[str]:
        return _read(self._nft.socket, self._table, _EVICTED.values())

    def change_evictions(self, *, added: Iterable[str], removed: Iterable[str]) -> None:
        delta = Delta()
        for address in removed:
            for target, key in _eviction_elements(address):
                delta.remove_element(target, key)
        for address in added:
            for target, key in _eviction_elements(address):
                delta.add_element(target, key, "")
        self._write(delta)

    def mend_proxies(self, held: Collection[str]) -> None:
        """The kernel drops proxy entries with the carrier, and network managers drop those that they did not make."""
        wanted = {address for address in held if _version(address) == 6}
        present = proxies.ours().get(self._link.number, set())
        for address in present - wanted:
            proxies.delete(self._link.number, address)
        for address in wanted - present:
            proxies.add(self._link.number, address)

    def enable_proxies(self) -> None:
        proxies.enable(self._link.name, self._host_root)

    def _write(self, delta: Delta) -> None:
        if delta:  # Even an empty transaction would make other programs' nft calls start over.
            self._nft.socket.transact(elements.changes(delta, self._table))

    def _chains(self) -> Iterator[Chain]:
        mac = self._link.mac
        tag = hex(int.from_bytes(eviction.tag(self._cluster_tag, mac)))
        is_eviction = {version: f"{field} {tag}" for version, field in eviction.TAG_FIELD.items()}
        ipv4 = (
            f"ip protocol {eviction.IP_PROTOCOL} {is_eviction[4]} ip daddr @held4 add @evicted4 {{ ip daddr }}",
            "ip daddr @evicted4 drop",
        )
        yield Chain("ipv4", ipv4, family=_FAMILY)

        is_solicitation = "ip6 nexthdr ipv6-icmp @nh,320,8 0x87"
        note_eviction = f"add @evicted6 {{ ip6 daddr }} add @evicted_targets6 {{ {eviction.TARGET_FIELD} }}"
        ipv6 = (
            f"ip6 nexthdr {eviction.IP_PROTOCOL} {is_eviction[6]} ip6 daddr @held6 {note_eviction}",
            "ip6 daddr @evicted6 drop",
            f"{is_solicitation} {eviction.TARGET_FIELD} @evicted_targets6 drop",
            # A neighbour checks its cache by asking the address itself, and the kernel would forward that.
            "icmpv6 type nd-neighbor-solicit ip6 daddr @held6 ip6 daddr set ff02::1",
        )
        yield Chain("ipv6", ipv6, family=_FAMILY)

        # A request from the address itself is another machine's announcement, which the agent must get to hear.
        is_question = "arp operation request arp daddr ip @held4 arp saddr ip != @held4"
        # nft has no variables, so the Ethernet header holds the target while the sender takes its place.
        sender, target, spare = "@nh,64,80", "@nh,144,80", "@ll,0,80"
        swap = f"{spare} set {target} {target} set {sender} {sender} set {spare}"
        reply = f"arp operation set reply arp saddr ether set {mac}"
        # By name, nft could not load a saved ruleset before the interface exists.
        send_back = f"ether daddr set arp daddr ether ether saddr set {mac} fwd to iif"
        arp = ("arp daddr ip @evicted4 drop", f"{is_question} {swap} {reply} {send_back}")
        yield Chain("answer_arp", arp, family=_FAMILY)


def _eviction_elements(address: str) -> Iterator[tuple[Set, str]]:
    yield _EVICTED[_version(address)], address
    if _version(address) == 6:
        yield _EVICTED_TARGETS, socket.inet_pton(socket.AF_INET6, address).hex()


def _read(netfilter: netlink.Netlink, table: str, sets: Iterable[Set]) -> set[str]:
    addresses: set[str] = set()
    for target in sets:
        family = socket.AF_INET if target.fields == (_ADDRESS_TYPES[4],) else socket.AF_INET6
        stored = elements.read(netfilter, Name(_FAMILY, target.name), table)
        addresses.update(socket.inet_ntop(family, element.key) for element in stored)
    return addresses


def _version(address: str) -> int:
    return 6 if ":" in address else 4
