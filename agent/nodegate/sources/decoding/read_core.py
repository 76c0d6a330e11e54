"""Pods, Namespaces, Nodes, EndpointSlices and Leases, from their wire form."""

import contextlib
import functools
import re
from collections.abc import Iterable
from sys import intern

from nodegate.model import names, nets
from nodegate.model.objects import (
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
_BANDWIDTH = ("kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth")


def protocol(text: str | None) -> str:
    if (text or "TCP") not in ("TCP", "UDP", "SCTP"):
        raise ValueError(f"protocol {text!r} is not TCP, UDP or SCTP")
    return PROTOCOLS[("TCP", "UDP", "SCTP").index(text or "TCP")]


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
    return Published(addresses(match[1].split(",")), match[2], int(match[3])) if match else None


def _controller(metadata: wire.Metadata) -> str:
    for owner in metadata.owner_references or ():
        if owner.controller and owner.kind != "Node":
            template = (metadata.labels or {}).get("pod-template-hash")
            return intern(owner.name.removesuffix(f"-{template}") if owner.kind == "ReplicaSet" else owner.name)
    return ""


def pod(source: wire.Pod) -> Pod:
    metadata, spec, status = source.metadata, source.spec, source.status
    sidecars = [each for each in spec.init_containers or () if each.restart_policy == "Always"]
    ports = [each for container in (*(spec.containers or ()), *sidecars) for each in container.ports or ()]
    conditions = {each.type: each for each in status.conditions or ()}
    ours, ready = conditions.get(names.ADDRESSES_CONDITION), conditions.get("Ready")
    annotations = metadata.annotations or {}
    return Pod(
        key=metadata.key,
        uid=metadata.uid,
        labels=_labels(metadata),
        node=intern(spec.node_name),
        created=intern(metadata.creation_timestamp or ""),
        addresses=addresses([each.ip for each in status.pod_ips] if status.pod_ips else [status.pod_ip]),
        published=_published(ours.message) if ours else None,
        named_ports=tuple((intern(p.name), port(p.protocol, p.container_port)) for p in ports if p.name),
        host_ports=tuple(port(each.protocol, each.host_port) for each in ports if each.host_port),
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
        audit=is_on(names.AUDIT),
        allows_forwarding=is_on(names.ALLOW_FORWARDING),
    )


def node(source: wire.Node) -> Node:
    def of_type(kind: str) -> tuple[str, ...]:
        return addresses(each.address for each in source.status.addresses or () if each.type == kind)

    spec = source.spec
    return Node(
        key=source.metadata.name,
        uid=source.metadata.uid,
        labels=_labels(source.metadata),
        ready=any(each.type == "Ready" and each.status == "True" for each in source.status.conditions or ()),
        internal=of_type("InternalIP"),
        external=of_type("ExternalIP"),
        pod_ranges=nets.parse_list(spec.pod_cidrs or filter(None, [spec.pod_cidr])),
        taints=tuple(Taint(each.key, each.value, each.effect) for each in spec.taints or ()),
        k3s_arguments=intern((source.metadata.annotations or {}).get(names.K3S_ARGUMENTS, "")),
    )


def endpoint_slice(source: wire.Slice) -> Slice:
    endpoints = tuple(
        Endpoint(address, intern(each.node_name), state.ready is not False, bool(state.terminating and serving))
        for each in source.endpoints or ()
        for state in [each.conditions]
        for serving in [state.serving is not False]
        for address in addresses(each.addresses[:1])  # The API defines no meaning for further addresses.
    )
    usable = [each for each in source.ports or () if each.port and 0 < each.port <= 65535]
    service = (source.metadata.labels or {}).get(names.SERVICE_NAME, "")
    return Slice(
        key=source.metadata.key,
        service=intern(f"{source.metadata.namespace}/{service}"),
        ports=tuple((intern(each.name or ""), port(each.protocol, each.port)) for each in usable),
        endpoints=endpoints,
    )


def lease(source: wire.Lease) -> Lease:
    return Lease(
        key=source.metadata.key,
        holder=source.spec.holder_identity,
        renewed=source.spec.renew_time or "",
        seconds=source.spec.lease_duration_seconds,
        report=(source.metadata.annotations or {}).get(names.REPORT, ""),
    )
