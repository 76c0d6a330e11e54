"""The fields that we read of Kubernetes' JSON. msgspec skips the rest without building it."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from nodegate.model.assignment import Mode
from nodegate.model.objects import MAX_PORT

PortNumber = Annotated[int, Meta(ge=0, le=MAX_PORT)]

# The API server's limit and default for session affinity.
_MAX_AFFINITY_SECONDS = 86400
_DEFAULT_AFFINITY_SECONDS = 10800


class Wire(Struct, rename="camel", gc=False):
    pass


class OwnerReference(Wire):
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class Metadata(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[OwnerReference] | None = None
    finalizers: list[str] | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Object(Wire):
    metadata: Metadata = field(default_factory=Metadata)


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class ContainerPort(Wire):
    container_port: PortNumber = 0
    host_port: PortNumber = 0
    name: str = ""
    protocol: str = ""


class Container(Wire):
    ports: list[ContainerPort] | None = None
    restart_policy: str = ""


class PodSpec(Wire):
    node_name: str = ""
    host_network: bool = False
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None


class Ingress(Wire):
    ip: str = ""
    hostname: str = ""
    ip_mode: str = ""


class PodIP(Wire):
    ip: str = ""


class PodStatus(Wire):
    phase: str = ""
    pod_ip: str = field(name="podIP", default="")
    pod_ips: list[PodIP] | None = field(name="podIPs", default=None)
    conditions: list[Condition] | None = None


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class Toleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Taint(Wire):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Wire):
    pod_cidr: str = field(name="podCIDR", default="")
    pod_cidrs: list[str] | None = field(name="podCIDRs", default=None)
    taints: list[Taint] | None = None


class NodeAddress(Wire):
    type: str = ""
    address: str = ""


class NodeStatus(Wire):
    addresses: list[NodeAddress] | None = None
    conditions: list[Condition] | None = None


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class Expression(Wire, omit_defaults=True):
    key: str
    operator: str
    values: list[str] | None = None


class Selector(Wire, omit_defaults=True):
    match_labels: dict[str, str] | None = None
    match_expressions: list[Expression] | None = None


class Block(Wire):
    cidr: str
    holes: list[str] | None = field(name="except", default=None)


class Peer(Wire):
    pod_selector: Selector | None = None
    namespace_selector: Selector | None = None
    ip_block: Block | None = None


class PolicyPort(Wire):
    protocol: str | None = None
    port: PortNumber | str | None = None
    end_port: PortNumber | None = None


class IngressRule(Wire):
    peers: list[Peer | None] | None = field(name="from", default=None)
    ports: list[PolicyPort] | None = None


class EgressRule(Wire):
    peers: list[Peer | None] | None = field(name="to", default=None)
    ports: list[PolicyPort] | None = None


class PolicySpec(Wire):
    pod_selector: Selector | None = None
    policy_types: list[str] | None = None
    ingress: list[IngressRule] | None = None
    egress: list[EgressRule] | None = None


class Policy(Object):
    spec: PolicySpec = field(default_factory=PolicySpec)


class ServicePort(Wire):
    port: PortNumber
    name: str = ""
    protocol: str = ""
    target_port: PortNumber | str = 0
    node_port: PortNumber = 0


class ClientIP(Wire):
    timeout_seconds: Annotated[int, Meta(ge=1, le=_MAX_AFFINITY_SECONDS)] = _DEFAULT_AFFINITY_SECONDS


class AffinityConfig(Wire):
    client_ip: ClientIP = field(name="clientIP", default_factory=ClientIP)


class ServiceSpec(Wire):
    type: str = ""
    ports: list[ServicePort] | None = None
    selector: dict[str, str] | None = None
    ip_families: list[str] | None = None
    ip_family_policy: str = ""
    cluster_ips: list[str] | None = field(name="clusterIPs", default=None)
    cluster_ip: str = field(name="clusterIP", default="")
    external_ips: list[str] | None = field(name="externalIPs", default=None)
    load_balancer_class: str = ""
    load_balancer_ip: str = field(name="loadBalancerIP", default="")
    load_balancer_source_ranges: list[str] | None = None
    external_traffic_policy: str = ""
    health_check_node_port: PortNumber = 0
    session_affinity: str = ""
    session_affinity_config: AffinityConfig = field(default_factory=AffinityConfig)


class LoadBalancerStatus(Wire):
    ingress: list[Ingress] | None = None


class ServiceStatus(Wire):
    load_balancer: LoadBalancerStatus = field(default_factory=LoadBalancerStatus)
    conditions: list[Condition] | None = None


class ManagedStatus(Wire):
    load_balancer: dict[str, Any] | None = field(name="f:loadBalancer", default=None)


class ManagedFields(Wire):
    status: ManagedStatus | None = field(name="f:status", default=None)


class Manager(Wire):
    manager: str = ""
    fields: ManagedFields | None = field(name="fieldsV1", default=None)


class ServiceMetadata(Metadata):
    managed_fields: list[Manager] | None = None


class Service(Object):
    metadata: ServiceMetadata = field(default_factory=ServiceMetadata)
    spec: ServiceSpec = field(default_factory=ServiceSpec)
    status: ServiceStatus = field(default_factory=ServiceStatus)


class EndpointConditions(Wire):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None


class Endpoint(Wire):
    addresses: list[str]
    node_name: str = ""
    conditions: EndpointConditions = field(default_factory=EndpointConditions)


class SlicePort(Wire):
    name: str | None = None
    protocol: str | None = None
    port: int | None = None


class Slice(Object):
    address_type: str = ""
    endpoints: list[Endpoint] | None = None
    ports: list[SlicePort] | None = None


class PoolSpec(Wire):
    addresses: list[str]
    auto_assign: bool = True
    avoid_buggy_ips: bool = field(name="avoidBuggyIPs", default=False)
    priority: int | None = None
    modes: list[Mode] | None = None
    interfaces: list[str] | None = None
    node_selectors: list[Selector] | None = None
    namespace_selectors: list[Selector] | None = None
    service_selectors: list[Selector] | None = None


class ObservedCondition(Condition):
    observed_generation: int = 0


class PoolStatus(Wire):
    used: int = 0
    free: int = 0
    free_ipv4: int = field(name="freeIPv4", default=0)
    conditions: list[ObservedCondition] | None = None


class PoolMetadata(Metadata):
    generation: int = 0


class Pool(Object):
    metadata: PoolMetadata = field(default_factory=PoolMetadata)
    spec: PoolSpec = field(default_factory=lambda: PoolSpec(addresses=[]))
    status: PoolStatus = field(default_factory=PoolStatus)


class LeaseSpec(Wire):
    holder_identity: str = ""
    renew_time: str | None = None
    lease_duration_seconds: int = 0


class Lease(Object):
    spec: LeaseSpec = field(default_factory=LeaseSpec)
