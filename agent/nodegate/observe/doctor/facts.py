"""What the checks need to know of the cluster and of the agent. What they need of the host, they read themselves."""

import enum
import ipaddress
from typing import Any

import msgspec

from nodegate.model import k3s, names, nets
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Pod


class AgentReply(enum.Enum):
    ANSWERED = "answered"
    SILENT = "silent"  # Its socket takes connections, and no answer comes.
    ABSENT = "absent"


class AgentReport(msgspec.Struct, frozen=True):
    """What `nodegate doctor` has learnt by asking the agent. The defaults stand for one that did not answer."""

    run_dir: str
    reply: AgentReply
    node: str = ""
    problems: tuple[str, ...] = ()
    is_enforcing: bool = False
    does_policy: bool = True
    does_load_balancing: bool = True
    flush_guard: dict[str, str] | None = None  # Its `kind`, and the `reason` why there is none.
    fast_path: str = "off"  # Or "loading", "on", or why it does not work.
    paths: dict[str, str] = {}  # The agent's own, by the name of their flag.

    @classmethod
    def from_status(cls, run_dir: str, status: dict[str, Any]) -> AgentReport:
        return cls(
            run_dir,
            AgentReply.ANSWERED,
            node=status["node"],
            problems=tuple(status["problems"]),
            is_enforcing=status["enforcesPolicy"],
            does_policy=status["jobs"].get("policy", True),
            does_load_balancing=status["jobs"].get("loadBalancer", True),
            fast_path=status["fastPath"]["state"],
            # An older agent does not say these.
            flush_guard=status.get("flushGuard"),
            paths=status.get("paths", {}),
        )


class Facts(msgspec.Struct, frozen=True):
    # From the cluster, by `gather`.
    has_cluster: bool = False
    runs_k3s: bool = False
    sign_of_kube_router: str = ""  # Why it may still be running. Empty where nothing suggests so.
    servicelb_pod: str = ""  # The key of one that runs on this node.
    is_servicelb_abandoned: bool = False  # Whether k3s will never delete its pods.
    api_servers: tuple[tuple[str, int], ...] = ()  # Each address of a k3s server, with its API's port.
    families: tuple[int, ...] = (4,)
    pod_cidrs: tuple[str, ...] = ()
    own_addresses: tuple[str, ...] = ()  # Its InternalIPs.
    node_addresses: tuple[str, ...] = ()  # With its ExternalIPs.
    peers: dict[str, str] = {}  # The address of each other ready node, by its name.
    # From the agent and the flags.
    agent: AgentReport | None = None  # None in the agent's own check-up.
    is_enforcing: bool = False
    does_policy: bool = True
    does_load_balancing: bool = True
    has_credentials: bool = True
    cni_conf_dir: str = ""
    cni_bin_dir: str = ""
    lib_dir: str = ""
    unknown_variables: tuple[str, ...] = ()  # A sentence about each.
    lease_namespace: str = "kube-system"
    host_root: str = "/"
    may_fix: bool = False  # Whether kube-router's leftovers may be removed, and its accepts replaced.

    @property
    def kube_router_is_off(self) -> bool:
        """Only k3s says so for certain."""
        return self.runs_k3s and not self.sign_of_kube_router


def gather(cluster: Cluster, node: str) -> Facts:
    own_node = cluster.nodes.get(node)
    pod_ranges = own_node.pod_ranges if own_node else ()
    local_pods = [pod for pod in cluster.pods_on[node].values() if not pod.finished]
    servicelb_pods = [pod.key for pod in local_pods if f"{names.SERVICELB}/svcname" in pod.labels]
    peers = [other for other in cluster.nodes.values() if other is not own_node and other.ready and other.internal]
    k3s_servers = k3s.servers(cluster.nodes.values())
    return Facts(
        has_cluster=True,
        runs_k3s=bool(k3s_servers),
        sign_of_kube_router=_sign_of_kube_router(k3s_servers, local_pods),
        servicelb_pod=servicelb_pods[0] if servicelb_pods else "",
        is_servicelb_abandoned=k3s.has_abandoned_servicelb(cluster.nodes.values()),
        api_servers=tuple(
            (address, server.api_port)
            for name, server in k3s_servers.items()
            for address in cluster.nodes[name].addresses
        ),
        node_addresses=own_node.addresses if own_node else (),
        families=tuple(sorted({span.version for span in pod_ranges})) or (4,),
        pod_cidrs=tuple(cidr for span in pod_ranges for cidr in _cidrs(span)),
        own_addresses=own_node.internal if own_node else (),
        peers={peer.key: peer.internal[0] for peer in peers},
    )


def _sign_of_kube_router(k3s_servers: dict[str, k3s.Server], local_pods: list[Pod]) -> str:
    for name, server in sorted(k3s_servers.items()):
        if not server.disables_network_policy:
            return f"the k3s server {name} runs without --disable-network-policy"
    for pod in local_pods:
        if pod.host_network and pod.labels.get("k8s-app") == "kube-router":
            return f"pod {pod.key} runs here"
    return ""


def _cidrs(span: nets.Range) -> list[str]:
    first = ipaddress.ip_address(nets.text(span.first, span.version))
    last = ipaddress.ip_address(nets.text(span.last, span.version))
    return [str(network) for network in ipaddress.summarize_address_range(first, last)]
