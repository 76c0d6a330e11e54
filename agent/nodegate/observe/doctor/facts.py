"""What the checks need to know of the cluster and of the agent."""

import ipaddress
from itertools import pairwise

import msgspec

from nodegate.model import names, nets
from nodegate.model.cluster import Cluster


class Facts(msgspec.Struct, frozen=True):
    has_cluster: bool = False
    runs_k3s: bool = False
    kube_router: str = ""  # Why it may still be running.
    servicelb: str = ""
    families: tuple[int, ...] = (4,)
    pod_cidrs: tuple[str, ...] = ()
    own_addresses: tuple[str, ...] = ()
    peers: dict[str, str] = {}
    is_enforcing: bool = False
    does_policy: bool = True
    does_load_balancing: bool = True
    cni_conf_dir: str = ""
    cni_bin_dir: str = ""
    lease_namespace: str = "kube-system"
    host_root: str = "/"

    @property
    def kube_router_is_off(self) -> bool:
        """Only k3s says so for certain."""
        return self.runs_k3s and not self.kube_router


def _k3s_arguments(text: str) -> list[str]:
    try:
        return msgspec.json.decode(text, type=list[str])
    except msgspec.DecodeError:
        return []


def disables_network_policy(arguments: list[str]) -> bool:
    """k3s records `--flag=value` as two arguments, and the last use of a flag wins."""
    words = [word for each in arguments for word in each.split("=", 1)]
    values = [after for word, after in pairwise([*words, ""]) if word == "--disable-network-policy"]
    return bool(values) and values[-1].lower() not in ("false", "f", "0")


def gather(cluster: Cluster, node: str) -> Facts:
    arguments = {name: _k3s_arguments(each.k3s_arguments) for name, each in cluster.nodes.items()}
    servers = {name: each for name, each in arguments.items() if each[:1] == ["server"]}
    reasons = [
        f"the k3s server {name} runs without --disable-network-policy"
        for name, each in sorted(servers.items())
        if not disables_network_policy(each)
    ]
    local = [each for each in cluster.pods_on[node].values() if not each.finished]
    reasons += (f"pod {p.key} runs here" for p in local if p.host_network and p.labels.get("k8s-app") == "kube-router")
    own = cluster.nodes.get(node)
    ranges = own.pod_ranges if own else ()
    others = (each for each in cluster.nodes.values() if each.ready and each.internal and each is not own)
    return Facts(
        has_cluster=True,
        runs_k3s=bool(servers),
        kube_router=next(iter(reasons), ""),
        servicelb=next((each.key for each in local if f"{names.SERVICELB}/svcname" in each.labels), ""),
        families=tuple(sorted({each.version for each in ranges} or {4})),
        pod_cidrs=tuple(str(cidr) for each in ranges for cidr in _cidrs(each)),
        own_addresses=own.internal if own else (),
        peers={each.key: each.internal[0] for each in others},
    )


def _cidrs(span: nets.Range) -> list[object]:
    first, last = (ipaddress.ip_address(nets.text(each, span.version)) for each in span[1:])
    return list(ipaddress.summarize_address_range(first, last))
