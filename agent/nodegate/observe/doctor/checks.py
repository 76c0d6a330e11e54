"""Every check, in the order in which its findings are shown.

To add one, write a function in the file for its subject, and list it here. Both `nodegate doctor` and the agent's
periodic check-up then run it. What it needs to know of the cluster or the agent goes into `facts.Facts`.
"""

from collections.abc import Awaitable, Callable

from nodegate.sources.api.client import Api

from . import agent_checks, cluster_checks, firewall_checks, guard_checks, kernel_checks, node_checks
from .facts import Facts
from .finding import Finding

type NodeCheck = Callable[[Facts], Finding | list[Finding]]  # The list is empty where the check does not apply.
type ClusterCheck = Callable[[Facts, Api], Awaitable[Finding]]

NODE_CHECKS: list[NodeCheck] = [
    agent_checks.readiness,
    agent_checks.variables,
    guard_checks.flush_guard,
    kernel_checks.kernel,
    kernel_checks.fast_path,
    kernel_checks.bridge_netfilter,
    kernel_checks.forwarding,
    node_checks.plugin,
    node_checks.servicelb,
    node_checks.kube_router,
    guard_checks.saved_rulesets,
    firewall_checks.other_programs_rules,
    cluster_checks.left_out,
]

# These run only where there is a cluster, and all at once.
CLUSTER_CHECKS: list[ClusterCheck] = [
    cluster_checks.permissions,
    cluster_checks.peers,
]
