import pytest

from integration.lab.cluster import Lab

from ..machines import Machine

CONTROLLERS = "daemonset,deployment,replicaset,job,endpointslice,root-ca-cert-publisher,garbagecollector"


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    lab, machines = Lab(start=False), []
    try:
        lab.api.start_controller(
            "kube-controller-manager", f"--controllers={CONTROLLERS}", f"--root-ca-file={lab.api.crt}"
        )
        lab.api.start_controller("kube-scheduler")
        for node in lab.nodes:
            lab.api.patch(
                node.object, {"spec": {"taints": [{"key": "nodegate.dev/not-ready", "effect": "NoSchedule"}]}}
            )
            lab.start_kube_proxy(node, "iptables")
            node.machine = Machine(node, lab.api, tmp_path_factory.mktemp(node.name))
            machines.append(node.machine)
        yield lab
    finally:
        for machine in machines:
            machine.close()
        lab.close()


@pytest.fixture
def lab(cluster):
    yield cluster
    print(cluster.api.kubectl("get", "pods,events", "-A")[-4000:], cluster.n1.machine.logs())
