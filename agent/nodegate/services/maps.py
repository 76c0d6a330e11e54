"""The load balancer's fixed rules. Services are only elements in their sets.

A lane is one family and one kind of key: a port on the node's addresses, or an address with a port.
Its rules exist while any Service uses it.
"""

from collections.abc import Iterable, Iterator
from functools import cache

from nodegate.model.nets import VERSIONS, parse_list
from nodegate.rules.sets import (
    ADDRESS,
    BALANCED,
    CLIENT,
    IP,
    MASQUERADE,
    POD_RANGES,
    PODS,
    SELF,
    address_sets,
    constant,
)
from nodegate_dataplane.nft.ruleset import Chain, Hook, Part, Set

from .backends import MAX_BACKENDS

NEVER_ANSWERED = parse_list(("127.0.0.0/8", "169.254.0.0/16", "::1/128", "fe80::/10"))
ANSWERING = address_sets("answering")
VIRTUAL = address_sets("virtual")
_PORTED = "meta l4proto { tcp, udp, sctp }"
_DRAWS = 8


def _affinity_map(name: str, version: int, data: str) -> Set:
    # nft 1.0.6 aborts on an update whose key or value passes 16 bytes: hence the hashes, and the two maps.
    fields = ("integer", "integer", "inet_proto", "inet_service")
    return Set(f"{name}{version}", fields, (data,), ("size 65535", "flags dynamic,timeout"), is_state=True)


AFFINITY_ADDRESS = {v: _affinity_map("affinity_address", v, ADDRESS[v]) for v in VERSIONS}
AFFINITY_PORT = {v: _affinity_map("affinity_port", v, "udp_port") for v in VERSIONS}


def ladder_step(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _hashed(expression: str) -> str:
    return f"jhash {expression} mod 4294967295 seed 0x1"


def _duration(seconds: int) -> str:
    parts = (seconds // 86400, "d"), (seconds // 3600 % 24, "h"), (seconds // 60 % 60, "m"), (seconds % 60, "s")
    return "".join(f"{count}{unit}" for count, unit in parts if count)


class ServiceMaps:
    def __init__(self, version: int, by_address: bool) -> None:
        self.version, self.by_address, self._ip = version, by_address, IP[version]
        self.name = f"{'address' if by_address else 'node'}{version}"
        ip = self._ip
        self._key = f"{ip} daddr . " * by_address + "meta l4proto . th dport"
        self._first_key = f"ct original {ip} daddr . " * by_address + "ct protocol . ct original proto-dst"
        key = (ADDRESS[version],) * by_address + ("inet_proto", "inet_service")
        numbered = (*key, "integer")
        self.ports = Set(f"services_{self.name}", key, options=("counter",))
        self.local = Set(f"local_{self.name}", key)
        self.sticky = Set(f"sticky_{self.name}", key)
        self.timeouts = Set(f"timeouts_{self.name}", numbered)
        self.restricted = Set(f"restricted_{self.name}", key, adding_forbids=True)
        self.ranges = Set(
            f"ranges_{self.name}", (*key, ADDRESS[version]), options=("flags interval",), removing_forbids=True
        )
        self.sizes = {each: Set(f"sizes_{each}_{self.name}", numbered) for each in ("all", "local")}
        backend = (ADDRESS[version], "inet_service")
        self.backends = {each: Set(f"backends_{each}_{self.name}", numbered, backend) for each in self.sizes}

    def parts(self) -> Iterator[Part]:
        yield from (self.ports, self.local, self.sticky, self.timeouts, self.restricted, self.ranges)
        yield from (*self.sizes.values(), *self.backends.values())
        yield from (AFFINITY_ADDRESS[self.version], AFFINITY_PORT[self.version])
        ip, pods = self._ip, PODS[self.version].name
        not_a_pod = f"{ip} saddr != @{pods} {ip} saddr != @{POD_RANGES[self.version].name}"
        serve = (
            f"ct label set {BALANCED}",
            f"{self._key} @{self.local.name} {not_a_pod} fib saddr type != local goto pick_local_{self.name}",
            # A local pod keeps its address, so that the backend's policy sees who calls.
            f"{not_a_pod} ct label set {MASQUERADE}",
            f"goto pick_all_{self.name}",
        )
        yield Chain(f"serve_{self.name}", serve)
        yield from self._ladder("all", "meta l4proto tcp reject with tcp reset", "reject")
        yield from self._ladder("local", "drop")

    def _ladder(self, which: str, *without_backend: str) -> Iterator[Chain]:
        def draw(size: int) -> str:
            return f"dnat {self._ip} to {self._key} . numgen random mod {size} map @{self.backends[which].name}"

        client = self._client(f"{self._ip} saddr", f"{self._ip} daddr", "th dport")
        stuck = f"{client} map @{AFFINITY_ADDRESS[self.version].name}:{client} map @{AFFINITY_PORT[self.version].name}"
        pick = [f"{_PORTED} {self._key} @{self.sticky.name} dnat {self._ip} to {stuck}"]
        for size in (1 << power for power in range(MAX_BACKENDS.bit_length())):
            name = f"draw{size}_{which}_{self.name}"
            # A draw past the last backend falls through. The next lower power cannot miss.
            yield Chain(name, (draw(size),) if size <= 2 else (*[draw(size)] * _DRAWS, draw(size // 2)))
            pick.append(f"{self._key} . {constant(size)} @{self.sizes[which].name} goto {name}")
        yield Chain(f"pick_{which}_{self.name}", (*pick, *without_backend))

    def _client(self, source: str, destination: str, port: str) -> str:
        return f"{_hashed(source)} . {_hashed(destination) if self.by_address else constant(0)} . meta l4proto . {port}"

    def _scope(self, destination: str) -> str:
        return "" if self.by_address else f"{destination} @{ANSWERING[self.version].name} "

    def entry(self) -> str:
        return f"{self._scope(f'{self._ip} daddr')}{self._key} @{self.ports.name} goto serve_{self.name}"

    def range_check(self) -> str:
        outside = f"{self._first_key} . {CLIENT[self.version]} != @{self.ranges.name}"
        scope = self._scope(f"ct original {self._ip} daddr")
        return f"{_PORTED} {scope}{self._first_key} @{self.restricted.name} {outside} goto deny_source_range"

    def remember(self, seconds: int) -> str:
        first_address = f"ct original {self._ip} daddr"
        client = self._client(CLIENT[self.version], first_address, "ct original proto-dst")
        updates = (
            f"update @{target[self.version].name} {{ {client} timeout {_duration(seconds)} : {value} }}"
            for target, value in ((AFFINITY_ADDRESS, f"{self._ip} daddr"), (AFFINITY_PORT, "th dport"))
        )
        match = f"{self._first_key} . {constant(seconds)} @{self.timeouts.name}"
        return f"{_PORTED} {self._scope(first_address)}{match} {' '.join(updates)}"


@cache
def service_maps(version: int, by_address: bool) -> ServiceMaps:
    return ServiceMaps(version, by_address)


def _nat(point: str, priority: int, rule: str) -> Chain:
    return Chain(f"nat_{point}", (rule,), Hook("nat", point, priority))


def hooks() -> Iterator[Part]:
    yield from (*ANSWERING.values(), *VIRTUAL.values())
    # Before kube-proxy's -100 and 100: the first NAT binding wins.
    yield _nat("prerouting", -120, "jump balance")
    yield _nat("output", -120, "jump balance")
    yield _nat("postrouting", 80, f"ct label {BALANCED} goto leave")
    hairpin = (f"{IP[v]} saddr . {IP[v]} daddr @{SELF[v].name} masquerade" for v in VERSIONS)
    yield Chain("leave", (f"ct label {MASQUERADE} masquerade fully-random", *hairpin))


def entries(
    lanes: Iterable[ServiceMaps], restricted: Iterable[ServiceMaps], timeouts: Iterable[tuple[ServiceMaps, int]]
) -> Iterator[Part]:
    """The chains that lead into the lanes in use.

    Every translated packet passes the source ranges, so only lanes that have a restricted Service get a rule there.
    """
    ordered = sorted(lanes, key=lambda lane: lane.name)
    guards = (
        f"{IP[v]} daddr @{VIRTUAL[v].name} meta l4proto != {icmp} drop" for v, icmp in ((4, "icmp"), (6, "ipv6-icmp"))
    )
    yield Chain("balance", ("jump source_ranges", *(lane.entry() for lane in ordered), *guards))
    yield Chain("source_ranges", tuple(sorted(lane.range_check() for lane in restricted)))
    if remembering := sorted(lane.remember(seconds) for lane, seconds in timeouts):
        yield Chain("remember", tuple(remembering))
        # Before masquerading, which ends a flow's way through the NAT chains.
        for point in ("input", "postrouting"):
            hook = Hook("nat", point, 78, only_records=True)
            yield Chain(f"remember_{point}", ("ct status dnat jump remember",), hook)
