"""Kubernetes objects as users write them."""


def meta(key, labels=None, annotations=None):
    """`key` is `namespace/name`, or a bare name for an object that has no namespace."""
    namespace, _, name = key.rpartition("/")
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    if namespace:
        metadata["namespace"] = namespace
    return metadata


def namespace(name, labels=None):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": meta(name, labels)}


def node(name, cidrs=(), addresses=(), labels=None):
    status = {"addresses": [{"type": "InternalIP", "address": address} for address in addresses]}
    status["conditions"] = [{"type": "Ready", "status": "True"}]
    spec = {"podCIDR": cidrs[0], "podCIDRs": list(cidrs)} if cidrs else {}
    return {"apiVersion": "v1", "kind": "Node", "metadata": meta(name, labels), "spec": spec, "status": status}


def pod(key, on="", labels=None, ports=(), addresses=(), **spec):
    """A Pod on the node named `on`. With `addresses` it is running."""
    container = {"name": "main", "image": "example", "ports": list(ports)}
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": meta(key, labels)}
    return body | {"spec": {"nodeName": on, "containers": [container], **spec}, "status": pod_status(addresses)}


def pod_status(addresses):
    listed = list(addresses)
    if not listed:
        return {}
    return {"phase": "Running", "podIP": listed[0], "podIPs": [{"ip": address} for address in listed]}


def policy(key, selects=None, **spec):
    """A NetworkPolicy for the pods with the labels `selects`, or for all in its namespace."""
    spec = {"podSelector": {"matchLabels": selects or {}}, **spec}
    policy_types = [direction.title() for direction in ("ingress", "egress") if direction in spec]
    if policy_types:
        spec.setdefault("policyTypes", policy_types)
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": meta(key), "spec": spec}


def pods(**labels):
    """A policy's peer: the pods with these labels."""
    return {"podSelector": {"matchLabels": labels}}


def block(cidr, *exceptions):
    """A policy's peer: an ipBlock."""
    return {"ipBlock": {"cidr": cidr, "except": list(exceptions)}}


def _service_port(text):
    number, _, protocol = str(text).partition("/")
    protocol = protocol or "TCP"
    return {"name": f"{protocol.lower()}{int(number)}", "port": int(number), "protocol": protocol, "targetPort": 8080}


def service(key, *ports, labels=None, annotations=None, families=("IPv4", "IPv6"), **spec):
    """By default a dual-stack LoadBalancer. A port is `80` or `"53/UDP"`, and its target is 8080."""
    defaults = {
        "type": "LoadBalancer",
        "ports": [_service_port(port) for port in ports],
        "ipFamilies": list(families),
        "ipFamilyPolicy": "RequireDualStack" if len(families) == 2 else "SingleStack",
    }
    return {"apiVersion": "v1", "kind": "Service", "metadata": meta(key, labels, annotations), "spec": defaults | spec}


def _endpoint(address, node_name, conditions=()):
    return {"addresses": [address], "nodeName": node_name, "conditions": dict(conditions)}


def endpoint_slice(service, version, endpoints, port=8080, suffix=""):
    """`endpoints` are (address, node) or (address, node, conditions). Each `suffix` names another slice."""
    name = service["metadata"]["name"]
    key = f"{service['metadata']['namespace']}/{name}-v{version}{suffix}"
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": meta(key, {"kubernetes.io/service-name": name}),
        "addressType": f"IPv{version}",
        "ports": [
            {"name": service_port["name"], "protocol": service_port["protocol"], "port": port}
            for service_port in service["spec"]["ports"]
        ],
        "endpoints": [_endpoint(*endpoint) for endpoint in endpoints],
    }


def address_pool(name, *ranges, **spec):
    spec = {"addresses": list(ranges), **spec}
    return {"apiVersion": "nodegate.dev/v1alpha1", "kind": "AddressPool", "metadata": meta(name), "spec": spec}
