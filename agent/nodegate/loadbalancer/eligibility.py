"""Which Services are ours, and which nodes may serve each, by the rules of k3s's ServiceLB. It does no I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from nodegate.model import k3s, names
from nodegate.model.assignment import Assignment
from nodegate.model.cluster import Cluster
from nodegate.model.index import Index
from nodegate.model.label_selector import matches_any
from nodegate.model.objects import Node, Pod, Service, Taint
from nodegate.model.settings import Settings
from nodegate.services import backends

from .pools.catalog import Catalog
from .reasons import Reason

_ALWAYS_TOLERATED = {
    "CriticalAddonsOnly",
    names.NOT_READY_TAINT,
    # Every DaemonSet tolerates these.
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
}
_CONTROL_PLANE_TAINTS = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}
_NODE_POOL_PREFIX = f"lbpool.{names.SERVICELB}/"


class Hindrance(NamedTuple):
    reason: Reason
    explanation: str


def is_in_status(node: Node, service: Service) -> bool:
    """Whether the Service's status shows an address of the node."""
    return not {*node.internal, *node.external}.isdisjoint(service.ingress)


def _tolerates(service: Service, taint: Taint) -> bool:
    if taint.effect == "PreferNoSchedule" or taint.key in _ALWAYS_TOLERATED:
        return True
    if taint.effect == "NoSchedule" and taint.key in _CONTROL_PLANE_TAINTS:
        return True
    # As in a pod's tolerations, an empty effect matches any, and so does an empty key with Exists.
    for key, operator, value, effect in service.tolerations:
        matches = key in ("", taint.key) if operator == "Exists" else key == taint.key and value == taint.value
        if matches and effect in ("", taint.effect):
            return True
    return False


def has_untolerated_taint(node: Node, services: Iterable[Service]) -> bool:
    return any(not _tolerates(service, taint) for taint in node.taints for service in services)


def _is_named_in_status(node: Node, service: Service) -> bool:
    announcers = (name for found in service.assignments or () for name in (found.holder, *found.routers))
    return is_in_status(node, service) or node.key in announcers


def _node_pools_of(node: Node | None) -> set[str]:
    labels = node.labels if node else {}
    pools = {labels[names.LB_POOL]} if names.LB_POOL in labels else set()
    for key, value in labels.items():
        if key.startswith(_NODE_POOL_PREFIX) and value == "true":
            pools.add(key.removeprefix(_NODE_POOL_PREFIX))
    return pools


class Eligibility:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings = settings
        self._cluster = cluster
        self.pools = Catalog(settings, cluster)
        self._nodes_with_enable_label: set[str] = set()
        self._node_pools: Index[str, Node] = Index()  # By the pool's name, and then the node's.
        self._servicelb_pods: Index[str, Pod] = Index()  # By the key of the Service that they serve.

    def node_changed(self, name: str, old: Node | None, new: Node | None) -> bool:
        """Return whether that may change what other nodes serve."""
        before = bool(self._nodes_with_enable_label), set(self._node_pools.groups)
        self._nodes_with_enable_label.discard(name)
        for pool in _node_pools_of(old):
            self._node_pools.discard(pool, name)
        if new:
            if names.ENABLE_LB in new.labels:
                self._nodes_with_enable_label.add(name)
            for pool in _node_pools_of(new):
                self._node_pools.add(pool, name, new)
        return before != (bool(self._nodes_with_enable_label), set(self._node_pools.groups))

    def ignores_node_pool(self, service: Service) -> bool:
        """k3s ignores node pools until a node has the label `enablelb`. We heed them once they have a node, too."""
        return bool(service.node_pool) and not self._node_pools[service.node_pool] and not self._nodes_with_enable_label

    def pod_changed(self, old: Pod | None, new: Pod | None) -> list[str]:
        """If this is one of ServiceLB's pods, return the keys of the Services that it served or serves."""
        service_keys = []
        if old and (key := self._service_served_by(old)):
            self._servicelb_pods.discard(key, old.key)
            service_keys.append(key)
        if new and (key := self._service_served_by(new)):
            self._servicelb_pods.add(key, new.key, new)
            service_keys.append(key)
        return service_keys

    def _service_served_by(self, pod: Pod) -> str | None:
        name = pod.labels.get(f"{names.SERVICELB}/svcname")
        if not name or pod.finished:
            return None
        namespace = pod.labels.get(f"{names.SERVICELB}/svcnamespace", pod.namespace)
        # Anyone can label a pod, so a pod in an unrelated namespace must not be able to switch a Service off.
        if pod.namespace not in (namespace, self._settings.servicelb_namespace):
            return None
        return f"{namespace}/{name}"

    def is_ours(self, service: Service) -> bool:
        if not service.is_load_balancer:
            return False
        if service.balancer_class:
            return service.balancer_class == names.CLASS
        return not self._settings.own_class_only

    def is_served(self, service: Service) -> bool:
        return self.is_ours(service) and not service.deleting and not self.standby(service)

    def has_servicelb_pods(self, service: Service) -> bool:
        return bool(self._servicelb_pods[service.key])

    def standby(self, service: Service) -> str | None:
        """Why a Service is left alone for now, as when another controller still has it. In words for people."""
        if (
            not self.pools.is_complete
            and not service.ingress
            and not service.condition
            and not service.use_node_addresses
        ):
            return "it cannot read the AddressPools, which may be meant for this Service"
        if service.take_over:
            return None
        if self.has_servicelb_pods(service):
            return "ServiceLB's pods still serve it"
        if service.has_hostname:
            return "its status holds a hostname that another controller wrote"
        if service.status_writer != names.FIELD_MANAGER:
            for address in service.ingress:
                is_ours = service.assignment_of(address) or self.pools.containing(address)
                if address not in self._cluster.node_addresses and not is_ours:
                    return f"its status holds {address}, which another controller wrote"
        return None

    def standby_remedy(self, service: Service) -> str | None:
        """What ends a standby that would never end by itself."""
        if self.has_servicelb_pods(service) and k3s.has_abandoned_servicelb(self._cluster.nodes.values()):
            namespace = min(pod.namespace for pod in self._servicelb_pods[service.key].values())
            return (
                f"k3s will not delete them, because its cloud controller is off: run {k3s.servicelb_removal(namespace)}"
            )
        return None

    def exclusion(self, service: Service, node: Node, *, serves_it: bool = False) -> str | None:
        """Why a node may not serve a Service, in words for people, or None if it may.

        Like a running pod, a node that `serves_it` already is not stopped by a NoSchedule taint.
        """
        if self._nodes_with_enable_label and node.labels.get(names.ENABLE_LB) != "true":
            return f"it lacks the label {names.ENABLE_LB}=true"
        is_outside_pool = service.node_pool and node.key not in self._node_pools[service.node_pool]
        if is_outside_pool and not self.ignores_node_pool(service):
            return f"it is not in the node pool {service.node_pool}"
        for taint in node.taints:
            if _tolerates(service, taint):
                continue
            if taint.effect != "NoSchedule" or not (serves_it or _is_named_in_status(node, service)):
                return f"it has the taint {taint.key}"
        return None

    def hindrance_to_announcing(
        self, node: Node, assignment: Assignment, services: Iterable[Service], *, serves_them: bool
    ) -> Hindrance | None:
        """Why a node may not announce a virtual IP. It must be able to serve all of the address's Services."""
        if not matches_any(assignment.announcement.node_selectors, node.labels):
            return Hindrance(Reason.NO_ELIGIBLE_NODE, f"the pool {assignment.pool} does not select it")
        for service in services:
            if exclusion := self.exclusion(service, node, serves_it=serves_them):
                return Hindrance(Reason.NO_ELIGIBLE_NODE, exclusion)
            slices = self._cluster.slices_of[service.key].values()
            if service.local and node.key not in backends.nodes_with_ready_endpoint(slices):
                return Hindrance(Reason.NO_LOCAL_ENDPOINT, f"it has no ready endpoint of {service.key}")
        return None
