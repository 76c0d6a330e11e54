"""The agent's settings, as the planners need them."""

from dataclasses import dataclass

from . import nets
from .pools import Pool


@dataclass(frozen=True)
class Settings:
    node: str
    load_balancer: bool = True
    policy: bool = True
    reject: bool = False
    audit: bool = False
    fast_path: bool = False
    own_class_only: bool = False
    proxy_mode: bool = False
    node_addresses: tuple[nets.Range, ...] | None = None
    servicelb_namespace: str = "kube-system"
    pools: tuple[Pool, ...] = ()  # Those from flags.
    peer_wait: float = 1.0  # Seconds that ADD waits for other nodes to confirm a new pod.
    reverse_path_in_prerouting: bool = False  # For a kernel that can check it nowhere else.
