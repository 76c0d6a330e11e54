"""Each kind of object: where the API serves it, and how it is read."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nodegate.sources.decoding import read_core, read_policy, read_service, wire

from . import objects


class Kind(NamedTuple):
    name: str
    group: str
    plural: str
    wire: type[wire.Object]
    read: Callable[[Any], objects.Object]

    def path(self, namespace: str = "", name: str = "") -> str:
        root = f"/apis/{self.group}/v1" if self.group else "/api/v1"
        return "/".join(filter(None, (root, namespace and f"namespaces/{namespace}", self.plural, name)))


POD = Kind("Pod", "", "pods", wire.Pod, read_core.pod)
NAMESPACE = Kind("Namespace", "", "namespaces", wire.Object, read_core.namespace)
NODE = Kind("Node", "", "nodes", wire.Node, read_core.node)
POLICY = Kind("NetworkPolicy", "networking.k8s.io", "networkpolicies", wire.Policy, read_policy.policy)
SERVICE = Kind("Service", "", "services", wire.Service, read_service.service)
SLICE = Kind("EndpointSlice", "discovery.k8s.io", "endpointslices", wire.Slice, read_core.endpoint_slice)
LEASE = Kind("Lease", "coordination.k8s.io", "leases", wire.Lease, read_core.lease)

CLUSTER_WIDE = (NAMESPACE, NODE)
WATCHED = (NAMESPACE, NODE, POLICY, POD, SERVICE, SLICE)

# Takes a kind, a key, and the object or None where it is gone.
Sink = Callable[[Kind, str, objects.Object | None], None]
