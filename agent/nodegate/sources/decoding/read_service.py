"""Services from their wire form, with the API server's defaulting."""

from collections.abc import Callable
from sys import intern

import msgspec

from nodegate.model import names, nets
from nodegate.model.objects import Condition, Port, Service, ServicePort

from . import wire
from .read_core import addresses, port
from .yaml_values import parse_documents

_FAMILIES = {"IPv4": 4, "IPv6": 6}


def service(source: wire.Service) -> Service:
    """A setting that cannot be read takes its most closed value, and is named in `problem`."""
    metadata, spec, status = source.metadata, source.spec, source.status
    annotations, ingress = metadata.annotations or {}, status.load_balancer.ingress or []
    problems: list[str] = []

    def setting[Read](name: str, text: str, read: Callable[[str], Read], absent: Read, closed: Read) -> Read:
        try:
            return read(text) if text.strip() else absent
        except (ValueError, msgspec.ValidationError) as error:
            problems.append(f"{name}: {error}")
            return closed

    def pool_annotation(name: str) -> str:
        return next(filter(None, (annotations.get(prefix + name) for prefix in names.POOL_PREFIXES)), "")

    def read_ranges(name: str, text: str = "") -> tuple[nets.Range, ...] | None:
        closed: tuple[nets.Range, ...] = nets.merge(())
        return setting(name, text or annotations.get(name, ""), _ranges, None, closed)

    in_spec = ",".join(spec.load_balancer_source_ranges or ())
    tolerations: tuple[tuple[str, str, str, str], ...]
    ranges = read_ranges("loadBalancerSourceRanges", in_spec) if in_spec else read_ranges(names.SOURCE_RANGES)
    node_addresses = read_ranges(names.NODE_ADDRESSES)
    tolerations = setting(names.TOLERATIONS, annotations.get(names.TOLERATIONS, ""), _tolerations, (), ())
    asked = pool_annotation("loadBalancerIPs")
    node_ports = [port(each.protocol, each.node_port) for each in spec.ports or () if each.node_port]
    health = [Port("tcp", spec.health_check_node_port)] if spec.health_check_node_port else []
    ours = next((each for each in status.conditions or () if each.type == names.SERVING_CONDITION), None)
    sticky = spec.session_affinity == "ClientIP"
    return Service(
        key=intern(metadata.key),
        uid=metadata.uid,
        created=intern(metadata.creation_timestamp or ""),
        is_load_balancer=spec.type == "LoadBalancer",
        balancer_class=spec.load_balancer_class,
        ports=tuple(_port(each) for each in spec.ports or ()),
        node_ports=(*node_ports, *health),
        families=_families(spec),
        spec_addresses=addresses((*(spec.cluster_ips or [spec.cluster_ip]), *(spec.external_ips or ()))),
        local=spec.external_traffic_policy == "Local",
        affinity_seconds=spec.session_affinity_config.client_ip.timeout_seconds if sticky else 0,
        source_ranges=ranges,
        ranges_in_spec=bool(in_spec),
        node_addresses=node_addresses,
        node_pool=(metadata.labels or {}).get(names.LB_POOL, ""),
        tolerations=tolerations,
        take_over=annotations.get(names.TAKE_OVER) == "true",
        claim_host_ports=annotations.get(names.CLAIM_HOST_PORTS) == "true",
        address_pool=pool_annotation("address-pool"),
        asked_addresses=tuple(filter(None, map(str.strip, (asked or spec.load_balancer_ip).split(",")))),
        asked_in_spec=not asked,
        sharing_key=pool_annotation("allow-shared-ip"),
        problem="; ".join(problems),
        deleting=metadata.deletion_timestamp is not None,
        finalizers=tuple(each for each in metadata.finalizers or () if each in names.SERVICELB_FINALIZERS),
        ingress=tuple(map(intern, addresses(each.ip for each in ingress))),
        ip_mode=intern(ingress[0].ip_mode) if ingress else "",
        has_hostname=any(each.hostname for each in ingress),
        status_writer=_status_writer(metadata),
        condition=Condition(intern(ours.status), intern(ours.reason), intern(ours.message)) if ours else None,
    )


def _port(source: wire.ServicePort) -> ServicePort:
    return ServicePort(port(source.protocol, source.port), intern(source.name), source.target_port or source.port)


def _families(spec: wire.ServiceSpec) -> tuple[int, ...]:
    if not _FAMILIES.keys() >= set(spec.ip_families or ()):
        raise ValueError(f"ipFamilies {spec.ip_families} holds something other than IPv4 and IPv6")
    return tuple(_FAMILIES[each] for each in spec.ip_families or ["IPv4"])


def _ranges(text: str) -> tuple[nets.Range, ...]:
    return nets.parse_list(text.split(","))


def _tolerations(text: str) -> tuple[tuple[str, str, str, str], ...]:
    listed = [msgspec.convert(value, list[wire.Toleration]) for _, value in parse_documents(text.encode())]
    return tuple((each.key, each.operator, each.value, each.effect) for document in listed for each in document)


def _status_writer(metadata: wire.ServiceMetadata) -> str:
    owners = [
        each.manager
        for each in metadata.managed_fields or ()
        if each.fields and each.fields.status and "f:ingress" in (each.fields.status.load_balancer or ())
    ]
    return names.FIELD_MANAGER if names.FIELD_MANAGER in owners else intern(next(iter(owners), ""))
