"""Which ranges a pod may route for, as a VPN's end does. They pass under that pod's own policies."""

from collections.abc import Iterable
from typing import NamedTuple

from nodegate.model import names, nets
from nodegate.model.cluster import Cluster
from nodegate.model.directory import Owner
from nodegate.model.objects import Pod

MAX_RANGES = 256


class AnnotationIgnored(Exception):
    """Its text says why."""


class Refusal(NamedTuple):
    pod: Pod
    message: str


class Grants(NamedTuple):
    """Both are by pod UID. A pod that gets only a part of its ranges is in both."""

    ranges: dict[str, tuple[nets.Range, ...]]
    refusals: dict[str, Refusal]


def permitted_ranges(cluster: Cluster, pod: Pod) -> tuple[nets.Range, ...]:
    """The ranges in the pod's annotation, if it can be read and the Namespace permits it."""
    texts = pod.forwards.replace(",", " ").split()
    if len(texts) > MAX_RANGES:
        raise AnnotationIgnored(f"it lists more than {MAX_RANGES} ranges")
    try:
        ranges = nets.parse_list(texts)
    except ValueError as error:
        raise AnnotationIgnored(str(error)) from None
    namespace = cluster.namespaces.get(pod.namespace)
    if not (namespace and namespace.allows_forwarding):
        raise AnnotationIgnored(f"label the Namespace {pod.namespace} with {names.ALLOW_FORWARDING}=true")
    return ranges


def grant(cluster: Cluster, asking: Iterable[Owner]) -> Grants:
    """Share out ranges among one node's pods. None gets a pod CIDR, and of two that ask for a range, the older does."""
    grants = Grants({}, {})

    def refuse(pod: Pod, why: str) -> None:
        grants.refusals[pod.uid] = Refusal(pod, f"{names.FORWARDS} {why}")

    pod_cidrs = [pod_cidr for node in cluster.nodes.values() for pod_cidr in node.pod_ranges]
    taken: list[nets.Range] = []
    for owner in sorted(asking, key=lambda owner: (owner.pod.created, owner.pod.key)):
        pod = owner.pod
        try:
            declared = permitted_ranges(cluster, pod)
        except AnnotationIgnored as why:
            refuse(pod, f"is ignored: {why}")
            continue
        if not (owner.attachment and owner.attachment.host_interface):
            continue
        wanted = _without(declared, pod_cidrs)
        free = _without(wanted, taken)
        if free != wanted:
            refuse(
                pod, "applies only in part: an older pod on this node routes for some of its ranges, and keeps those"
            )
        elif lost := [whole for whole in declared if not nets.subtract(whole, pod_cidrs)]:
            refuse(pod, f"does not apply in full: {lost[0]} lies within the pod CIDRs, for which no pod may route")
        if free:
            grants.ranges[pod.uid] = free
            taken += free
    return grants


def _without(ranges: Iterable[nets.Range], holes: list[nets.Range]) -> tuple[nets.Range, ...]:
    return tuple(part for whole in ranges for part in nets.subtract(whole, holes))
