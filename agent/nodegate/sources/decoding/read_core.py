"""Pods, Namespaces, Nodes, EndpointSlices and Leases, from their wire form."""

import contextlib
import functools
import re
from collections.abc import Iterable
from sys import intern

from nodegate.model import names, nets
from nodegate.model.objects import (
    MAX_PORT,
    PROTOCOLS,
    Endpoint,
    Labels,
    Lease,
    Namespace,
    Node,
    Pod,
    Port,
    Published,
    Slice,
    Taint,
)

from . import wire

_PUBLISHED = re.compile(r"addresses=(\S{0,200}) sandbox=(\S{0,300}) order=(\d{1,19})")
_PROTOCOLS_BY_API_NAME = {name.upper(): name for name in PROTOCOLS}
_BANDWIDTH = ("kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth")


def protocol(text: str | None) -> str:
    try:
        return _PROTOCOLS_BY_API_NAME[text or "TCP"]
    except KeyError:
        raise ValueError(f"protocol {text!r} is not TCP, UDP or SCTP") from None


@functools.lru_cache(maxsize=1024)
def port(protocol_text: str | None, number: int) -> Port:
    return Port(protocol(protocol_text), number)


@functools.lru_cache(maxsize=4096)
def _shared_labels(items: tuple[tuple[str, str], ...]) -> Labels:
    return {intern(key): intern(value) for key, value in items}


def _labels(metadata: wire.Metadata) -> Labels:
    """Replicas share one dictionary, so nobody may change it."""
    return _shared_labels(tuple((metadata.labels or {}).items()))


def addresses(texts: Iterable[str]) -> tuple[str, ...]:
    """Those of the texts that are addresses. Leaving one out grants nothing."""
    found = []
    for text in texts:
        with contextlib.suppress(ValueError):
            found.append(nets.canonical(text))
    return tuple(found)


def _published(message: str) -> Published | None:
    match = _PUBLISHED.fullmatch(message)
    if not match:
        return None
    listed, sandbox, order = match.groups()
    return Published(addresses(listed.split(",")), sandbox, int(order))


def _controller(metadata: wire.Metadata) -> str:
    for owner in metadata.owner_references or ():
        if not owner.controller or owner.kind == "Node":  # A static pod's controller is its Node.
            continue
        if owner.kind == "ReplicaSet":  # It is named after its Deployment and the template's hash.
            template_hash = (metadata.labels or {}).get("pod-template-hash")
            return intern(owner.name.removesuffix(f"-{template_hash}"))
        return intern(owner.name)
    return ""


def _container_ports(spec: wire.PodSpec) -> list[wire.ContainerPort]:
    """Of the containers that keep running, which includes sidecars."""
    ports: list[wire.ContainerPort] = []
    for container in spec.containers or ():
        ports += container.ports or ()
    for container in spec.init_containers or ():
        if container.restart_policy == "Always":
            ports += container.ports or ()
    return ports


def pod(source: wire.Pod) -> Pod:
    metadata, spec, status = source.metadata, source.spec, source.status
    ports = _container_ports(spec)
    conditions = {condition.type: condition for condition in status.conditions or ()}
    ours, ready = conditions.get(names.ADDRESSES_CONDITION), conditions.get("Ready")
    annotations = metadata.annotations or {}
    return Pod(
        key=metadata.key,
        uid=metadata.uid,
        labels=_labels(metadata),
        node=intern(spec.node_name),
        created=intern(metadata.creation_timestamp or ""),
        addresses=addresses([entry.ip for entry in status.pod_ips] if status.pod_ips else [status.pod_ip]),
        published=_published(ours.message) if ours else None,
        named_ports=tuple(
            (intern(entry.name), port(entry.protocol, entry.container_port)) for entry in ports if entry.name
        ),
        host_ports=tuple(port(entry.protocol, entry.host_port) for entry in ports if entry.host_port),
        host_network=spec.host_network,
        finished=status.phase in ("Succeeded", "Failed"),
        terminating=metadata.deletion_timestamp is not None,
        ready=ready is None or ready.status == "True",
        shaped=not annotations.keys().isdisjoint(_BANDWIDTH),
        static_uid=annotations.get("kubernetes.io/config.mirror", ""),
        controller=_controller(metadata),
        forwards=annotations.get(names.FORWARDS, "").strip(),
    )


def namespace(source: wire.Object) -> Namespace:
    name, labels = source.metadata.name, _labels(source.metadata)

    def is_on(key: str) -> bool:
        return "true" in (labels.get(key), (source.metadata.annotations or {}).get(key))

    return Namespace(
        key=name,
        labels=labels | {names.NAMESPACE_NAME: name},
        uid=source.metadata.uid,
        audit=is_on(names.AUDIT),
        allows_forwarding=is_on(names.ALLOW_FORWARDING),
    )


def node(source: wire.Node) -> Node:
    def of_type(kind: str) -> tuple[str, ...]:
        return addresses(entry.address for entry in source.status.addresses or () if entry.type == kind)

    spec, conditions = source.spec, source.status.conditions or ()
    return Node(
        key=source.metadata.name,
        uid=source.metadata.uid,
        labels=_labels(source.metadata),
        ready=any(condition.type == "Ready" and condition.status == "True" for condition in conditions),
        internal=of_type("InternalIP"),
        external=of_type("ExternalIP"),
        pod_ranges=nets.parse_list(spec.pod_cidrs or filter(None, [spec.pod_cidr])),
        taints=tuple(Taint(taint.key, taint.value, taint.effect) for taint in spec.taints or ()),
        k3s_arguments=intern((source.metadata.annotations or {}).get(names.K3S_ARGUMENTS, "")),
    )


def _endpoints(source: wire.Slice) -> tuple[Endpoint, ...]:
    endpoints = []
    for endpoint in source.endpoints or ():
        conditions = endpoint.conditions
        # The API takes an unset `ready` or `serving` to be true, and defines no meaning for further addresses.
        is_ready = conditions.ready is not False
        is_draining = bool(conditions.terminating) and conditions.serving is not False
        for address in addresses(endpoint.addresses[:1]):
            endpoints.append(Endpoint(address, intern(endpoint.node_name), is_ready, is_draining))
    return tuple(endpoints)


def endpoint_slice(source: wire.Slice) -> Slice:
    ports = []
    for entry in source.ports or ():
        if entry.port is not None and 0 < entry.port <= MAX_PORT:
            ports.append((intern(entry.name or ""), port(entry.protocol, entry.port)))
    service = (source.metadata.labels or {}).get(names.SERVICE_NAME, "")
    return Slice(
        key=source.metadata.key,
        service=intern(f"{source.metadata.namespace}/{service}"),
        ports=tuple(ports),
        endpoints=_endpoints(source),
    )


def lease(source: wire.Lease) -> Lease:
    return Lease(
        key=source.metadata.key,
        holder=source.spec.holder_identity,
        renewed=source.spec.renew_time or "",
        seconds=source.spec.lease_duration_seconds,
        report=(source.metadata.annotations or {}).get(names.REPORT, ""),
    )
