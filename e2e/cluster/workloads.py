"""Pods of the tests' own, and the traffic that shows whether a change was felt."""

import contextlib

from integration.lab import packets
from integration.lab.cluster import eventually, reaches
from tests import objects

KUBELET_SECONDS = 180  # For anything that waits on a kubelet.
JOB = {"role": "job"}


def template(labels, script, node=None, **container):
    container = {"name": "main", "image": "localhost/busybox:test", "command": ["sh", "-c", script], **container}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": False}
    spec["nodeSelector"] = {"kubernetes.io/hostname": node.name} if node else {}
    return {"metadata": {"labels": labels}, "spec": spec}


def pods(lab, namespace, selector):
    listed = lab.api.call("GET", f"/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")["items"]
    return [pod | {"apiVersion": "v1", "kind": "Pod"} for pod in listed]


def run_job(lab, name, script, labels=JOB, **container):
    spec = {"backoffLimit": 0, "template": template(labels, script, lab.n1, **container)}
    spec["template"]["spec"]["restartPolicy"] = "Never"
    job = lab.api.create(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": objects.meta(lab.key(name)), "spec": spec}
    )
    status = eventually(lambda: {"succeeded", "failed"} & lab.api.get(job)["status"].keys(), seconds=KUBELET_SECONDS)
    assert status == {"succeeded"}
    state = pods(lab, lab.namespace, f"job-name={name}")[0]["status"]["containerStatuses"][0]["state"]
    lab.api.call("DELETE", f"/apis/batch/v1/namespaces/{lab.namespace}/jobs/{name}?propagationPolicy=Background")
    eventually(lambda: pods(lab, lab.namespace, f"job-name={name}"), [], KUBELET_SECONDS)
    return state["terminated"].get("message", "")


@contextlib.contextmanager
def no_request_fails(lab):
    """Meanwhile a client keeps asking the Service `web` on every node, and its virtual IP. Its status must stay too."""
    before = lab.api.get(lab.web)
    addresses = [*(node.addresses[4] for node in lab.nodes), lab.published(lab.virtual)[0]]
    with packets.Repeating(
        lambda: {reaches(lab.client, address, 80).server for address in addresses}, 0.05
    ) as requests:
        yield
    assert len(requests.results) > 5 and all(answers == {"web"} for answers in requests.results)
    assert lab.api.get(lab.web) == before
