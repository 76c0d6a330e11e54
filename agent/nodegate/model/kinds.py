"""Each kind of object, and where the API serves it. `sources.decoding.readers` says how each is read."""

from collections.abc import Callable
from typing import NamedTuple

from .objects import Object


class Kind(NamedTuple):
    name: str
    group: str
    plural: str
    version: str = "v1"
    is_custom: bool = False  # Whether it needs a CRD, which the cluster may lack.

    def path(self, namespace: str = "", name: str = "") -> str:
        root = f"/apis/{self.group}/{self.version}" if self.group else "/api/v1"
        scope = f"/namespaces/{namespace}" if namespace else ""
        collection = f"{root}{scope}/{self.plural}"
        return f"{collection}/{name}" if name else collection


POD = Kind("Pod", "", "pods")
NAMESPACE = Kind("Namespace", "", "namespaces")
NODE = Kind("Node", "", "nodes")
POLICY = Kind("NetworkPolicy", "networking.k8s.io", "networkpolicies")
SERVICE = Kind("Service", "", "services")
SLICE = Kind("EndpointSlice", "discovery.k8s.io", "endpointslices")
LEASE = Kind("Lease", "coordination.k8s.io", "leases")
POOL = Kind("AddressPool", "nodegate.dev", "addresspools", "v1alpha1", is_custom=True)

CLUSTER_WIDE = (NAMESPACE, NODE, POOL)
WATCHED = (NAMESPACE, NODE, POLICY, POD, SERVICE, SLICE, POOL)

# Takes a kind, a key, and the object or None where it is gone.
type Sink = Callable[[Kind, str, Object | None], None]
