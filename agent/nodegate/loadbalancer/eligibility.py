"""Which Services are ours, and which nodes may serve each: ServiceLB's rules."""

from nodegate.model import names, nets
from nodegate.model.cluster import Cluster
from nodegate.model.index import Index
from nodegate.model.objects import Node, Pod, Service, Taint
from nodegate.model.settings import Settings

_TOLERATED = {
    "CriticalAddonsOnly",
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    names.NOT_READY_TAINT,
    # Every DaemonSet tolerates these.
    *(f"node.kubernetes.io/{each}" for each in ("not-ready", "unreachable", "unschedulable", "network-unavailable")),
    *(f"node.kubernetes.io/{each}-pressure" for each in ("disk", "memory", "pid")),
}


def _tolerates(service: Service, taint: Taint) -> bool:
    if taint.effect == "PreferNoSchedule" or taint.key in _TOLERATED:
        return True
    return any(
        effect in ("", taint.effect)
        and (key in ("", taint.key) if operator == "Exists" else (key, value) == (taint.key, taint.value))
        for key, operator, value, effect in service.tolerations
    )


class Eligibility:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings = settings
        self._cluster = cluster
        self._labelled: set[str] = set()
        self._svclb: Index[str, Pod] = Index()

    @property
    def is_opt_in(self) -> bool:
        return bool(self._labelled)

    def node_changed(self, name: str, node: Node | None) -> None:
        self._labelled.discard(name)
        if node and names.ENABLE_LB in node.labels:
            self._labelled.add(name)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> list[str]:
        """Return the Services whose svclb pod this is."""
        touched = []
        if old and (key := self._fronted_by(old)):
            self._svclb.discard(key, old.key)
            touched.append(key)
        if new and (key := self._fronted_by(new)):
            self._svclb.add(key, new.key, new)
            touched.append(key)
        return touched

    def _fronted_by(self, pod: Pod) -> str:
        name = pod.labels.get(f"{names.SERVICELB}/svcname")
        if not name or pod.finished:
            return ""
        namespace = pod.labels.get(f"{names.SERVICELB}/svcnamespace", pod.namespace)
        # Anyone can label a pod, so a stranger's namespace must not be able to switch a Service off.
        return f"{namespace}/{name}" if pod.namespace in (namespace, self._settings.servicelb_namespace) else ""

    def is_ours(self, service: Service) -> bool:
        classes = (names.CLASS,) if self._settings.own_class_only else (names.CLASS, "")
        return service.is_load_balancer and service.balancer_class in classes

    def is_served(self, service: Service) -> bool:
        return self.is_ours(service) and not service.deleting and not self.standby(service)

    def is_fronted(self, service: Service) -> bool:
        return bool(self._svclb[service.key])

    def standby(self, service: Service) -> str:
        """Why another controller still has this Service, if one does."""
        if service.take_over:
            return ""
        if self.is_fronted(service):
            return "ServiceLB's pods still serve it"
        if service.has_hostname:
            return "its status holds a hostname that another controller wrote"
        if service.status_writer != names.FIELD_MANAGER:
            for address in service.ingress:
                if address not in self._cluster.node_addresses and not self._settings.pool_of(address):
                    return f"its status holds {address}, which another controller wrote"
        return ""

    def exclusion(self, service: Service, node: Node) -> str:
        """Why a node may not serve a Service, if it may not."""
        if self._labelled and node.labels.get(names.ENABLE_LB) != "true":
            return f"it lacks the label {names.ENABLE_LB}=true"
        pool = service.node_pool
        if (
            pool
            and node.labels.get(names.LB_POOL) != pool
            and node.labels.get(f"lbpool.{names.SERVICELB}/{pool}") != "true"
        ):
            return f"it is not in the node pool {pool}"
        return next((f"it has the taint {each.key}" for each in node.taints if not _tolerates(service, each)), "")

    def uses_pool(self, service: Service) -> bool:
        """Whether a Service is to have virtual IPs in place of node addresses."""
        if not self._settings.pools:
            return False
        if service.address_pool or (service.asked_addresses and not service.asked_in_spec):
            return True
        if not service.asked_addresses:
            return bool(self._settings.default_pool)
        try:
            return self._settings.pool_of(nets.canonical(service.asked_addresses[0])) is not None
        except ValueError:
            return False
