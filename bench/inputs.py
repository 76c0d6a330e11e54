"""Seeded objects of the size that real clusters have. The API server adds managedFields."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

from tests import objects

FIRST_PORT = 10000


def seeded():
    return random.Random(os.environ.get("SEED", "1"))


def in_parallel(action, items):
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(action, items))


def far_address(rng):
    """The address of a pod on a node that does not exist."""
    return f"10.42.{rng.randrange(10, 250)}.{rng.randrange(2, 250)}"


def _chart_labels(name):
    return {f"app.kubernetes.io/{key}": name for key in ("name", "instance", "component", "part-of", "managed-by")}


def service(namespace, number, **spec):
    options = {"families": ["IPv4"], "allocateLoadBalancerNodePorts": False, "labels": _chart_labels(f"s{number}")}
    return objects.service(f"{namespace}/s{number}", FIRST_PORT + number, **options | spec)


def endpoints(service, addresses, suffix=""):
    state = {"ready": True, "serving": True, "terminating": False}
    body = objects.endpoint_slice(service, 4, [(address, "far", state) for address in addresses], suffix=suffix)
    for endpoint in body["endpoints"]:
        endpoint["targetRef"] = {
            "kind": "Pod",
            "name": "web-6d4cf56db6-x7k2p",
            "uid": "1b4e28ba-2fa1-11d2-883f-0016d3cca427",
        }
    return body


def pod(key, node, app):
    body = objects.pod(key, node, {"app": app, **_chart_labels(app)}, [{"name": "http", "containerPort": 8080}])
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": app, "uid": app, "controller": True}
    body["metadata"]["ownerReferences"] = [owner]
    body["spec"]["containers"][0] |= {
        "env": [{"name": f"SETTING_{number}", "value": "a value of ordinary length"} for number in range(8)],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
    }
    return body


def running(address):
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    return objects.pod_status([address]) | {"conditions": [{"type": kind, "status": "True"} for kind in kinds]}
