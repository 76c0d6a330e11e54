"""Cluster objects, cut down to what the planners read. An event that changes none of it costs no work.

Policies are in `policy`, and address pools in `pools`.
"""

from typing import NamedTuple

from msgspec import Struct, field

from . import names
from .assignment import Assignment
from .digest import digest
from .nets import Range

Labels = dict[str, str]
PROTOCOLS = ("tcp", "udp", "sctp")
MAX_PORT = 65535


class Port(NamedTuple):
    protocol: str
    number: int

    def __str__(self) -> str:
        return f"{self.number}/{self.protocol.upper()}"


class Published(NamedTuple):
    """What a pod's own agent wrote at CNI ADD. A later ADD on that node has a greater `order`."""

    addresses: tuple[str, ...]
    sandbox: str
    order: int

    def __str__(self) -> str:
        return f"addresses={','.join(self.addresses)} sandbox={self.sandbox} order={self.order}"


class Object(Struct, frozen=True, gc=False, kw_only=True):
    key: str  # namespace/name, or just the name.

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]


class Pod(Object, frozen=True, gc=False, kw_only=True):
    uid: str
    labels: Labels
    node: str = ""
    created: str = ""
    addresses: tuple[str, ...] = ()
    published: Published | None = None
    named_ports: tuple[tuple[str, Port], ...] = ()
    host_ports: tuple[Port, ...] = ()
    host_network: bool = False
    finished: bool = False
    terminating: bool = False
    ready: bool = True
    shaped: bool = False  # Whether it has a bandwidth annotation.
    static_uid: str = ""  # A mirror pod's UID as the kubelet knows it.
    controller: str = ""  # The name of its Deployment, StatefulSet or the like.
    forwards: str = ""  # The annotation's text: the ranges for which it asks to route.

    @property
    def workload(self) -> str:
        """NAMESPACE/NAME of its controller, or else of the pod itself."""
        return f"{self.namespace}/{self.controller or self.name}"

    def port_named(self, name: str, protocol: str) -> int | None:
        for port_name, port in self.named_ports:
            if port_name == name and port.protocol == protocol:
                return port.number
        return None


class Namespace(Object, frozen=True, gc=False, kw_only=True):
    labels: Labels
    uid: str = ""
    audit: bool = False
    allows_forwarding: bool = False


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str


class Node(Object, frozen=True, gc=False, kw_only=True):
    labels: Labels
    uid: str = ""
    ready: bool = True
    internal: tuple[str, ...] = ()
    external: tuple[str, ...] = ()
    pod_ranges: tuple[Range, ...] = ()
    taints: tuple[Taint, ...] = ()
    k3s_arguments: str = ""

    @property
    def addresses(self) -> tuple[str, ...]:
        return self.internal + self.external

    @property
    def is_excluded_from_load_balancers(self) -> bool:
        return self.labels.get(names.EXCLUDED_FROM_LOAD_BALANCERS, "false") != "false"

    @property
    def secret(self) -> bytes:
        """Known to those who may read this Node, and so to no pod and no neighbour."""
        return bytes.fromhex(digest("secret", self.uid))


class ServicePort(NamedTuple):
    port: Port
    name: str
    target: int | str


class Condition(NamedTuple):
    status: str
    reason: str
    message: str


class Service(Object, frozen=True, gc=False, kw_only=True):
    uid: str
    created: str = ""
    labels: Labels | None = None
    is_load_balancer: bool = True
    balancer_class: str = ""
    ports: tuple[ServicePort, ...] = ()
    node_ports: tuple[Port, ...] = ()
    families: tuple[int, ...] = (4,)
    one_family_will_do: bool = False  # Whether ipFamilyPolicy is PreferDualStack.
    spec_addresses: tuple[str, ...] = ()  # ClusterIPs and externalIPs.
    local: bool = False  # Whether externalTrafficPolicy is Local.
    affinity_seconds: int = 0
    source_ranges: tuple[Range, ...] | None = None  # None admits everyone.
    ranges_in_spec: bool = False  # Whether `source_ranges` come from the spec, and not from the annotation.
    node_addresses: tuple[Range, ...] | None = None
    node_pool: str = ""
    tolerations: tuple[Toleration, ...] = ()
    take_over: bool = False
    claim_host_ports: bool = False
    address_pool: str = ""
    asked_addresses: tuple[str, ...] = ()
    asked_in_spec: bool = False  # Whether `asked_addresses` come from the spec, and not from an annotation.
    sharing_key: str = ""
    use_node_addresses: bool = False
    retains_address: bool = True  # Whether it keeps an address that has left its pool.
    problem: str = ""  # The settings that could not be read. Status shows it, as InvalidSetting.
    deleting: bool = False
    finalizers: tuple[str, ...] = ()
    ingress: tuple[str, ...] = ()
    ip_mode: str = ""
    has_hostname: bool = False
    status_writer: str = ""  # The field manager of status.loadBalancer.ingress.
    condition: Condition | None = None
    assignments: tuple[Assignment, ...] | None = None  # None unless its status says that it uses pools.

    @property
    def age_order(self) -> tuple[str, str]:
        return self.created, self.key

    @property
    def cluster_ips(self) -> tuple[str, ...]:
        return self.spec_addresses[: len(self.families)]

    def assignment_of(self, address: str) -> Assignment | None:
        for assignment in self.assignments or ():
            if assignment.address == address:
                return assignment
        return None


class Endpoint(NamedTuple):
    address: str
    node: str
    ready: bool
    draining: bool  # Terminating, but still serving.


class Slice(Object, frozen=True, gc=False, kw_only=True):
    service: str
    ports: tuple[tuple[str, Port], ...]
    endpoints: tuple[Endpoint, ...]


class Lease(Object, frozen=True, gc=False, kw_only=True):
    holder: str = ""
    renewed: str = ""
    seconds: int = 0
    report: str = ""


class Attachment(Struct, frozen=True, gc=False, kw_only=True):
    """A local pod's sandbox, as CNI reported it. After DEL it has no addresses, and hides the pod's stale status."""

    sandbox: str
    interface: str
    network: str
    pod: Pod
    addresses: tuple[str, ...]
    order: int
    former: tuple[str, ...] = ()  # The addresses that it had before DEL.
    host_interface: str = field(name="port", default="")  # The host's end of the veth, where it is known.
    mac: str = ""
    bridge: str = ""
    bridge_is_private: bool = False
    dependents: tuple[str, ...] = ()  # The nodes whose rules have depended on it.

    @property
    def ip_interface(self) -> str:
        """The interface at which the IP hooks see the pod's packets. For a bridged pod that is the bridge."""
        return self.bridge or self.host_interface

    @property
    def is_released(self) -> bool:
        return not self.addresses

    @property
    def is_from_status(self) -> bool:
        """Whether it was made from the pod's status, because no ADD and no cached result told of its sandbox."""
        return not self.sandbox

    @property
    def published(self) -> Published:
        return Published(self.addresses, self.sandbox, self.order)
