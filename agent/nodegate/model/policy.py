"""The rule model: what a policy means. `sources.decoding.read_policy` translates a NetworkPolicy into it.

A connection goes from a *client* to a *server*, and is judged twice: by the egress rules of the client and by the
ingress rules of the server. In each direction, the *own* end is the one whose rules apply, and the rules' peers
describe the *other* end. The rules are tried in the order of `rules_in_order`, unless `exemption` spares the
connection. `policy.evaluator` carries that out in Python, and `policy.compiler` in nftables.

To add a kind of peer, write its class here, add it to `Peer`, and produce it in `read_policy`. mypy then names every
`match` that must handle it. The same goes for `Ports` and `Exemption`. One step mypy cannot see: if the peer's
addresses change with other objects, the kernel's set must follow them, as `policy.compiler.pod_sets` does for pods.
`NodePlan._tell_planners` is where such an object reaches the compiler.
"""

import enum
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from . import nets
from .label_selector import Selector
from .objects import MAX_PORT, Namespace, Object, Pod
from .port_set import ALL_PORTS, NO_PORTS, PortSet, PortSpan

type Namespaces = Mapping[str, Namespace]  # By name.


class Direction(enum.StrEnum):
    EGRESS = "egress"
    INGRESS = "ingress"

    def own[T](self, client: T, server: T) -> T:
        return client if self is Direction.EGRESS else server

    def other[T](self, client: T, server: T) -> T:
        return server if self is Direction.EGRESS else client


class Action(enum.Enum):
    ALLOW = enum.auto()
    DENY = enum.auto()
    PASS = enum.auto()  # Skip the rest of this tier, and let the next one decide.


class Tier(enum.IntEnum):
    """In the order in which ClusterNetworkPolicy tries them. What no tier allows or denies is allowed."""

    ADMIN = enum.auto()
    NETWORK_POLICY = enum.auto()
    BASELINE = enum.auto()


class End(NamedTuple):
    """The client or the server of a connection."""

    address: str = ""  # Empty for a pod that has none yet.
    pod: Pod | None = None  # Only a pod with a network of its own.
    node: str = ""  # Only where the end is that node itself.

    @classmethod
    def of(cls, pod: Pod, version: int | None = None) -> End:
        """The pod at its first address, or its first of one family. A hostNetwork pod is its node."""
        addresses = pod.published.addresses if pod.published else pod.addresses
        address = next((address for address in addresses if version in (None, nets.version(address))), "")
        return cls(address, node=pod.node) if pod.host_network else cls(address, pod)


class Anyone(Struct, frozen=True):
    def matches(self, end: End, namespaces: Namespaces) -> bool:
        return True

    def __str__(self) -> str:
        return "anyone"


class Pods(Struct, frozen=True, cache_hash=True):
    """The pods that a selector matches, in the namespace of one name or in those that another selector matches."""

    namespace: str | Selector
    selector: Selector

    @property
    def only_namespace(self) -> str | None:
        return self.namespace if isinstance(self.namespace, str) else None

    def includes_namespace(self, name: str, namespace: Namespace | None) -> bool:
        if isinstance(self.namespace, str):
            return name == self.namespace
        return namespace is not None and self.namespace.matches(namespace.labels)

    def includes(self, pod: Pod, namespaces: Namespaces) -> bool:
        name = pod.namespace
        return self.includes_namespace(name, namespaces.get(name)) and self.selector.matches(pod.labels)

    def matches(self, end: End, namespaces: Namespaces) -> bool:
        return end.pod is not None and self.includes(end.pod, namespaces)

    def __str__(self) -> str:
        pods = f"pods {self.selector}" if self.selector.requirements else "all pods"
        if isinstance(self.namespace, str):
            return f"{pods} in {self.namespace}"
        if self.namespace.requirements:
            return f"{pods} in namespaces {self.namespace}"
        return f"{pods} in any namespace"


class AddressRanges(Struct, frozen=True, cache_hash=True):
    """It matches by address alone, so it matches pods and nodes too."""

    ranges: tuple[nets.Range, ...]  # Merged, and at least one.

    def matches(self, end: End, namespaces: Namespaces) -> bool:
        return bool(end.address) and nets.within(end.address, self.ranges)

    def __str__(self) -> str:
        return " or ".join(map(str, self.ranges))


type Peer = Anyone | Pods | AddressRanges

EVERY_POD = Pods(Selector(), Selector())


class AnyPort(Struct, frozen=True):
    """Every port, and also the protocols that have none, such as ICMP."""

    def resolve(self, server: Pod | None) -> PortSet:
        return ALL_PORTS

    def __str__(self) -> str:
        return "any port"


class PortRange(Struct, frozen=True):
    """By default, all of the protocol."""

    protocol: str
    first: int = 0
    last: int = MAX_PORT

    def resolve(self, server: Pod | None) -> PortSet:
        return PortSet((PortSpan(self.protocol, self.first, self.last),))

    def __str__(self) -> str:
        protocol = self.protocol.upper()
        if self == PortRange(self.protocol):
            return f"any {protocol} port"
        if self.first == self.last:
            return f"{self.first}/{protocol}"
        return f"{self.first}-{self.last}/{protocol}"


class NamedPort(Struct, frozen=True):
    """The port to which the server's pod gives this name, in either direction."""

    protocol: str
    name: str

    def number_on(self, server: Pod) -> int | None:
        return server.port_named(self.name, self.protocol)

    def resolve(self, server: Pod | None) -> PortSet:
        number = self.number_on(server) if server else None
        return PortSet((PortSpan(self.protocol, number, number),)) if number else NO_PORTS

    def __str__(self) -> str:
        return f"{self.name}/{self.protocol.upper()}"


type Ports = AnyPort | PortRange | NamedPort


class Rule(Struct, frozen=True, cache_hash=True):
    """It applies to a connection that matches any of its peers and any of its ports. With none, it never applies."""

    peers: tuple[Peer, ...]
    ports: tuple[Ports, ...]
    action: Action = Action.ALLOW
    tier: Tier = Tier.NETWORK_POLICY

    @property
    def has_named_port(self) -> bool:
        return any(isinstance(ports, NamedPort) for ports in self.ports)

    def matches_peer(self, other: End, namespaces: Namespaces) -> bool:
        return any(peer.matches(other, namespaces) for peer in self.peers)

    def ports_on(self, server: Pod | None) -> PortSet:
        return PortSet.of(span for ports in self.ports for span in ports.resolve(server).spans)

    def __str__(self) -> str:
        peers = " or ".join(map(str, self.peers)) or "nobody"
        return f"{peers}, on {', '.join(map(str, self.ports))}"


# Isolation: the last rule of the NetworkPolicy tier, for a pod that a NetworkPolicy selects.
DEFAULT_DENY = Rule((Anyone(),), (AnyPort(),), Action.DENY, Tier.NETWORK_POLICY)


class Policy(Object, frozen=True, gc=False, kw_only=True):
    selector: Selector  # Of the pods in its namespace that it applies to.
    rules: dict[Direction, tuple[Rule, ...]]  # It has a key for each direction in which it applies.
    isolates: bool = True  # Whether it brings `DEFAULT_DENY`, as every NetworkPolicy does.
    priority: int = 0  # Within a tier, the rules of a lower one come first.
    problem: str = ""  # Why it could not be read.

    @property
    def order(self) -> tuple[int, str]:
        return self.priority, self.key

    @property
    def subject(self) -> Pods:
        return Pods(self.namespace, self.selector)

    def selects(self, pod: Pod) -> bool:
        return not pod.host_network and pod.namespace == self.namespace and self.selector.matches(pod.labels)


def rules_in_order(policies: Iterable[Policy], direction: Direction) -> list[Rule]:
    """The rules of the policies that select one pod, in the order in which they are tried."""
    ordered = sorted(policies, key=lambda policy: policy.order)
    rules = [rule for policy in ordered for rule in policy.rules[direction]]
    if any(policy.isolates for policy in ordered):
        rules.append(DEFAULT_DENY)
    return sorted(rules, key=lambda rule: rule.tier)


class Exemption(enum.Enum):
    """Why one direction allows a connection whatever the rules say. `explain` shows the value."""

    NOT_A_POD = "not a pod"
    ITSELF = "a pod always reaches itself"
    OWN_NODE = "a pod's own node always reaches it"


def exemption(direction: Direction, own: End, other: End) -> Exemption | None:
    if own.pod is None:
        return Exemption.NOT_A_POD
    if own.pod is other.pod:
        return Exemption.ITSELF
    if direction is Direction.INGRESS and other.node and other.node == own.pod.node:
        return Exemption.OWN_NODE
    return None
