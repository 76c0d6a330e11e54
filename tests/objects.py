"""Kubernetes objects as users write them."""


def meta(key, labels=None, annotations=None):
    namespace, _, name = key.rpartition("/")
    return {"name": name, "labels": labels or {}, "annotations": annotations or {}} | (
        {"namespace": namespace} if namespace else {}
    )


def namespace(name, labels=None):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": meta(name, labels)}


def node(name, cidrs=(), addresses=(), labels=None):
    status = {"addresses": [{"type": "InternalIP", "address": each} for each in addresses]}
    status["conditions"] = [{"type": "Ready", "status": "True"}]
    spec = {"podCIDR": cidrs[0], "podCIDRs": list(cidrs)} if cidrs else {}
    return {"apiVersion": "v1", "kind": "Node", "metadata": meta(name, labels), "spec": spec, "status": status}


def pod(key, on="", labels=None, ports=(), addresses=(), **spec):
    container = {"name": "main", "image": "example", "ports": list(ports)}
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": meta(key, labels)}
    return body | {"spec": {"nodeName": on, "containers": [container], **spec}, "status": pod_status(addresses)}


def pod_status(addresses):
    listed = list(addresses)
    return {"phase": "Running", "podIP": listed[0], "podIPs": [{"ip": each} for each in listed]} if listed else {}


def policy(key, selects=None, **spec):
    spec = {"podSelector": {"matchLabels": selects or {}}, **spec}
    if "policyTypes" not in spec and (ways := [each.title() for each in ("ingress", "egress") if each in spec]):
        spec["policyTypes"] = ways
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": meta(key), "spec": spec}


def pods(**labels):
    return {"podSelector": {"matchLabels": labels}}


def block(cidr, *holes):
    return {"ipBlock": {"cidr": cidr, "except": list(holes)}}


def _port(text):
    number, _, protocol = str(text).partition("/")
    return int(number), protocol or "TCP"


def service(key, *ports, labels=None, annotations=None, families=("IPv4", "IPv6"), **spec):
    listed = [{"name": f"{p.lower()}{n}", "port": n, "protocol": p, "targetPort": 8080} for n, p in map(_port, ports)]
    policy = "RequireDualStack" if len(families) == 2 else "SingleStack"
    spec = {"type": "LoadBalancer", "ports": listed, "ipFamilies": list(families), "ipFamilyPolicy": policy, **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": meta(key, labels, annotations), "spec": spec}


def endpoint_slice(of, version, endpoints, port=8080, suffix=""):
    """`endpoints` are (address, node) or (address, node, conditions)."""
    name, listed = of["metadata"]["name"], of["spec"]["ports"]
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": meta(
            f"{of['metadata']['namespace']}/{name}-v{version}{suffix}", {"kubernetes.io/service-name": name}
        ),
        "addressType": f"IPv{version}",
        "ports": [{"name": each["name"], "protocol": each["protocol"], "port": port} for each in listed],
        "endpoints": [{"addresses": [a], "nodeName": n, "conditions": dict(*state)} for a, n, *state in endpoints],
    }
