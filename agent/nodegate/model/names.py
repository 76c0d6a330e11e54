"""The label, annotation and condition keys that nodegate reads or writes, and the names of its Leases."""

from .digest import digest

CLASS = "nodegate.dev/lb"
ADDRESSES_CONDITION = "nodegate.dev/addresses"
SERVING_CONDITION = "nodegate.dev/Serving"
POOL_CONDITION = "nodegate.dev/AddressPool"
READY_CONDITION = "Ready"  # An AddressPool's.
NOT_READY_TAINT = "nodegate.dev/not-ready"
FIELD_MANAGER = "nodegate"
PEER_PORT = 9781

AUDIT = "nodegate.dev/audit"
FORWARDS = "nodegate.dev/forwards"
ALLOW_FORWARDING = "nodegate.dev/allow-forwarding"
TAKE_OVER = "nodegate.dev/take-over"
CLAIM_HOST_PORTS = "nodegate.dev/claim-host-ports"
NODE_ADDRESSES = "nodegate.dev/node-addresses"
USE_NODE_ADDRESSES = "nodegate.dev/use-node-addresses"
RETAIN_ADDRESS = "nodegate.dev/retain-address"
REPORT = "nodegate.dev/report"

SERVICELB = "svccontroller.k3s.cattle.io"
ENABLE_LB = f"{SERVICELB}/enablelb"
LB_POOL = f"{SERVICELB}/lbpool"
TOLERATIONS = f"{SERVICELB}/tolerations"
SERVICELB_FINALIZERS = ("service.kubernetes.io/load-balancer-cleanup", f"{SERVICELB}/daemonset")

SOURCE_RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges"
NAMESPACE_NAME = "kubernetes.io/metadata.name"
SERVICE_NAME = "kubernetes.io/service-name"
EXCLUDED_FROM_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
K3S_ARGUMENTS = "k3s.io/node-args"

# The prefixes of a Service's annotations about pools. Earlier ones win.
POOL_PREFIXES = ("nodegate.dev/", "metallb.io/", "metallb.universe.tf/")

# With the prefix, a Lease's name must stay within Kubernetes' limit of 253 characters.
_LONGEST_NODE_NAME_IN_A_LEASE = 229


def node_lease_name(node: str) -> str:
    suffix = node if len(node) <= _LONGEST_NODE_NAME_IN_A_LEASE else digest(node)
    return f"nodegate-node-{suffix}"
