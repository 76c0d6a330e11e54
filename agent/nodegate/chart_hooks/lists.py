"""The list requests of the hooks. With no namespace, a request is for all of them."""

from nodegate.model import kinds
from nodegate.sources.api.client import Api

from .objects import DaemonSet, Lease, Node, Pod, decode_list

_DAEMONSET = kinds.Kind("DaemonSet", "apps", "daemonsets")


async def pods(api: Api, labels: str, namespace: str = "", fields: str = "") -> list[Pod]:
    body = await api.call("GET", kinds.POD.path(namespace), labelSelector=labels, fieldSelector=fields)
    return decode_list(body, Pod)


async def daemonsets(api: Api, labels: str, namespace: str = "") -> list[DaemonSet]:
    """Those that are being deleted make no more pods, and are left out."""
    body = await api.call("GET", _DAEMONSET.path(namespace), labelSelector=labels)
    return [found for found in decode_list(body, DaemonSet) if not found.metadata.deletion_timestamp]


async def nodes(api: Api) -> list[Node]:
    return decode_list(await api.call("GET", kinds.NODE.path()), Node)


async def leases(api: Api, labels: str, namespace: str) -> list[Lease]:
    return decode_list(await api.call("GET", kinds.LEASE.path(namespace), labelSelector=labels), Lease)
