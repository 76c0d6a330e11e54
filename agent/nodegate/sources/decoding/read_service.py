"""Services from their wire form, with the API server's defaulting."""

from sys import intern

import msgspec

from nodegate.model import names, nets
from nodegate.model.assignment import Assignment
from nodegate.model.objects import Condition, Port, Service, ServicePort, Toleration

from . import assignments, wire
from .read_core import addresses, port
from .yaml_values import parse_documents

_FAMILIES = {"IPv4": 4, "IPv6": 6}


class _SettingReader:
    """Reads a Service's settings from text.

    One that cannot be read takes the value that permits least, and is named in `Service.problem`.
    """

    def __init__(self) -> None:
        self.problems: list[str] = []

    def ranges(self, name: str, text: str) -> tuple[nets.Range, ...] | None:
        """None means that the setting is absent, and restricts nothing."""
        if not text.strip():
            return None
        try:
            return nets.parse_list(text.split(","))
        except ValueError as error:
            self.problems.append(f"{name}: {error}")
            return ()

    def source_ranges(self, name: str, text: str) -> tuple[nets.Range, ...] | None:
        """Kubernetes' default is all of IPv4, and many charts write it out. k3s and kube-proxy then admit IPv6 too."""
        is_default = {cidr.strip() for cidr in text.split(",")} == {"0.0.0.0/0"}
        return None if is_default else self.ranges(name, text)

    def tolerations(self, name: str, text: str) -> tuple[Toleration, ...]:
        if not text.strip():
            return ()
        entries: list[wire.Toleration] = []
        try:
            for _, document in parse_documents(text.encode()):
                entries += msgspec.convert(document, list[wire.Toleration])
        except (ValueError, msgspec.ValidationError) as error:
            self.problems.append(f"{name}: {error}")
            return ()
        return tuple(Toleration(entry.key, entry.operator, entry.value, entry.effect) for entry in entries)


def service(source: wire.Service) -> Service:
    """A setting that cannot be read is named in `problem`."""
    metadata, spec, status = source.metadata, source.spec, source.status
    annotations, ingress = metadata.annotations or {}, status.load_balancer.ingress or []
    settings = _SettingReader()
    ranges_in_spec = ",".join(spec.load_balancer_source_ranges or ())
    if ranges_in_spec:
        source_ranges = settings.source_ranges("loadBalancerSourceRanges", ranges_in_spec)
    else:
        source_ranges = settings.source_ranges(names.SOURCE_RANGES, annotations.get(names.SOURCE_RANGES, ""))
    node_addresses = settings.ranges(names.NODE_ADDRESSES, annotations.get(names.NODE_ADDRESSES, ""))
    tolerations = settings.tolerations(names.TOLERATIONS, annotations.get(names.TOLERATIONS, ""))
    asked_in_annotation = _pool_annotation(annotations, "loadBalancerIPs")
    is_load_balancer = spec.type == "LoadBalancer"
    has_affinity = spec.session_affinity == "ClientIP"
    return Service(
        key=intern(metadata.key),
        uid=metadata.uid,
        created=intern(metadata.creation_timestamp or ""),
        labels=metadata.labels if is_load_balancer else None,
        is_load_balancer=is_load_balancer,
        balancer_class=spec.load_balancer_class,
        ports=tuple(_port(entry) for entry in spec.ports or ()),
        node_ports=_node_ports(spec),
        families=_families(spec),
        one_family_will_do=spec.ip_family_policy == "PreferDualStack",
        spec_addresses=addresses((*(spec.cluster_ips or [spec.cluster_ip]), *(spec.external_ips or ()))),
        local=spec.external_traffic_policy == "Local",
        affinity_seconds=spec.session_affinity_config.client_ip.timeout_seconds if has_affinity else 0,
        source_ranges=source_ranges,
        ranges_in_spec=bool(ranges_in_spec),
        node_addresses=node_addresses,
        node_pool=(metadata.labels or {}).get(names.LB_POOL, ""),
        tolerations=tolerations,
        take_over=annotations.get(names.TAKE_OVER) == "true",
        claim_host_ports=annotations.get(names.CLAIM_HOST_PORTS) == "true",
        address_pool=_pool_annotation(annotations, "address-pool"),
        asked_addresses=_split_at_commas(asked_in_annotation or spec.load_balancer_ip),
        asked_in_spec=not asked_in_annotation,
        sharing_key=_pool_annotation(annotations, "allow-shared-ip"),
        use_node_addresses=annotations.get(names.USE_NODE_ADDRESSES, "").lower() == "true",
        retains_address=annotations.get(names.RETAIN_ADDRESS, "").lower() != "false",
        problem="; ".join(settings.problems),
        deleting=metadata.deletion_timestamp is not None,
        finalizers=tuple(name for name in metadata.finalizers or () if name in names.SERVICELB_FINALIZERS),
        ingress=tuple(map(intern, addresses(entry.ip for entry in ingress))),
        ip_mode=intern(ingress[0].ip_mode) if ingress else "",
        has_hostname=any(entry.hostname for entry in ingress),
        status_writer=_status_writer(metadata),
        condition=_serving_condition(status),
        assignments=_assignments(status),
    )


def _port(source: wire.ServicePort) -> ServicePort:
    return ServicePort(port(source.protocol, source.port), intern(source.name), source.target_port or source.port)


def _families(spec: wire.ServiceSpec) -> tuple[int, ...]:
    if not _FAMILIES.keys() >= set(spec.ip_families or ()):
        raise ValueError(f"ipFamilies {spec.ip_families} holds something other than IPv4 and IPv6")
    return tuple(_FAMILIES[family] for family in spec.ip_families or ["IPv4"])


def _node_ports(spec: wire.ServiceSpec) -> tuple[Port, ...]:
    node_ports = [port(entry.protocol, entry.node_port) for entry in spec.ports or () if entry.node_port]
    if spec.health_check_node_port:
        node_ports.append(Port("tcp", spec.health_check_node_port))
    return tuple(node_ports)


def _pool_annotation(annotations: dict[str, str], name: str) -> str:
    for prefix in names.POOL_PREFIXES:
        if value := annotations.get(prefix + name):
            return value
    return ""


def _split_at_commas(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(",") if part.strip())


def _serving_condition(status: wire.ServiceStatus) -> Condition | None:
    for condition in status.conditions or ():
        if condition.type == names.SERVING_CONDITION:
            return Condition(intern(condition.status), intern(condition.reason), intern(condition.message))
    return None


def _assignments(status: wire.ServiceStatus) -> tuple[Assignment, ...] | None:
    for condition in status.conditions or ():
        if condition.type == names.POOL_CONDITION:
            return assignments.decode(condition.message)
    return None


def _status_writer(metadata: wire.ServiceMetadata) -> str:
    """A field manager of status.loadBalancer.ingress: ours if it is among them."""
    managers = [
        entry.manager
        for entry in metadata.managed_fields or ()
        if entry.fields and entry.fields.status and "f:ingress" in (entry.fields.status.load_balancer or ())
    ]
    if names.FIELD_MANAGER in managers:
        return names.FIELD_MANAGER
    return intern(managers[0]) if managers else ""
