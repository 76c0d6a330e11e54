"""Failed system calls, deleted Leases and refused writes: the agent says so, and recovers by itself."""

import contextlib
import http.client
import resource
import socket
import time

from integration.lab.apiserver import Refused
from integration.lab.cluster import answerer, blocked, eventually, reaches
from nodegate.cni.plugin import SOCKET_NAME
from nodegate.demo import traffic
from nodegate.demo.agents import HTTP_PORT
from nodegate.loadbalancer.election import LEADER
from nodegate.model import names
from nodegate.model.names import node_lease_name
from tests import objects


@contextlib.contextmanager
def no_file_descriptors(agent):
    """What is open stays usable, and nothing more can be opened."""
    soft, hard = resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, (0, hard))
    try:
        yield
    finally:
        resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, (soft, hard))


def readiness_probe(node):
    """Asks over one connection, since an agent with no descriptor can accept no new one."""
    connection = http.client.HTTPConnection("127.0.0.1")
    connection.sock = traffic.connect(node, "127.0.0.1", HTTP_PORT, seconds=20)

    def status():
        connection.request("GET", "/readyz")
        response = connection.getresponse()
        response.read()
        return response.status

    return status


def test_a_service_made_while_the_agent_has_no_file_descriptor_is_served_afterwards(lab):
    web, db, process = lab.pod("web"), lab.pod("db"), lab.n1.agent.process
    readiness = readiness_probe(lab.n1)
    assert readiness() == 200
    with no_file_descriptors(lab.n1.agent):
        service = lab.api.create(objects.service(lab.key("web"), 80, families=["IPv4"]))
        lab.api.put(objects.endpoint_slice(service, 4, [(web.addresses[4], "n1", {})], 8080))
        eventually(readiness, 503)
        traffic.connect(lab.n1, "127.0.0.1", HTTP_PORT).close()  # The agent fails to accept this.
        time.sleep(1)
    eventually(lambda: answerer(lab.client, lab.n1.addresses[4], 80), "web")
    eventually(readiness, 200)
    lab.policy("deny", {"app": "db"}, ingress=[])
    assert blocked(web, db.addresses[4]) and reaches(db, web.addresses[4])
    assert process.poll() is None


def test_a_udp_flow_whose_sweep_has_failed_is_moved_afterwards(lab):
    old, new = lab.pod("old"), lab.pod("new")
    service = lab.service("dns", "53/UDP", backends=[old], families=["IPv4"])
    # A commit of the Service's new status would need a descriptor too, and fail before any sweep.
    eventually(lambda: len(lab.published(service)), 2)
    lab.settle()
    with traffic.connect(lab.client, lab.n1.addresses[4], 53, "udp", 0.5) as sock:
        assert traffic.greeting(sock).server == "old"
        with no_file_descriptors(lab.n1.agent):
            lab.api.put(objects.endpoint_slice(service, 4, [(new.addresses[4], "n1", {})], 8080))
            eventually(lambda: "cannot clear stale connections" in lab.n1.agent.log)
        eventually(lambda: traffic.greeting(sock).server, "new")


def test_a_manifest_written_while_the_agent_has_no_file_descriptor_is_read_afterwards(lab):
    folder, agent = lab.n1.folder / "manifests", lab.n1.agent
    folder.mkdir()
    agent.stop()
    agent.flags = ("--manifests", folder)
    agent.start()
    with no_file_descriptors(agent):
        (folder / "web.yaml").write_text(
            "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, ports: [{port: 80}]}}"
        )
        eventually(lambda: "web.yaml: Too many open files" in agent.log)
    eventually(lambda: [service["name"] for service in agent.status()["services"]], ["default/web"])
    eventually(lambda: agent.status()["problems"], [])


def lease(name):
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": objects.meta(f"kube-system/{name}")}


def report_in(lab, body):
    with contextlib.suppress(Refused):
        return lab.api.get(body)["metadata"].get("annotations", {}).get(names.REPORT)
    return None


def test_deleting_a_nodes_lease_changes_no_status_and_the_lease_comes_back(lab):
    service = lab.service("web", 80, families=["IPv4"])
    eventually(lambda: len(lab.published(service)), 2)
    version = lab.api.get(service)["metadata"]["resourceVersion"]
    for node in lab.nodes * 3:
        own = lease(node_lease_name(node.name))
        report = report_in(lab, own)
        lab.api.delete(own)
        eventually(lambda own=own: report_in(lab, own), report, seconds=7)  # The next renewal would take 10 s.
    time.sleep(1)
    assert lab.api.get(service)["metadata"]["resourceVersion"] == version


def test_a_report_that_is_lost_from_a_lease_is_written_again(lab):
    service = lab.service("web", 80, families=["IPv4"])
    eventually(lambda: len(lab.published(service)), 2)
    own = lease(node_lease_name("n1"))
    report = report_in(lab, own)
    lab.api.patch(own, {"metadata": {"annotations": {names.REPORT: "{}"}}})
    eventually(lambda: report_in(lab, own), report)


@contextlib.contextmanager
def admission_refuses(lab, *resources):
    """An admission policy of the cluster's own refuses the agents' writes to these resources, with 422."""
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "refuse-agents"}}
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"]}
    is_canary = "request.name == 'canary'"
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": [*resources, "configmaps"]}]},
        "validations": [{"expression": f"!request.userInfo.username.contains('nodegate') && !({is_canary})"}],
    }
    binding = {"policyName": "refuse-agents", "validationActions": ["Deny"]}
    bodies = (
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )

    def is_in_force():
        try:
            lab.api.call("POST", "/api/v1/namespaces/default/configmaps?dryRun=All", {"metadata": {"name": "canary"}})
        except Refused as refusal:
            return refusal.status == 422
        return False

    for body in bodies:
        lab.api.create(body)
    try:
        eventually(is_in_force)
        yield
    finally:
        for body in bodies:
            lab.api.delete(body)
        eventually(is_in_force, False)


class Failures:
    """What all agents together have logged and counted since this was made."""

    def __init__(self, lab, write, logged):
        self._agents, self._logged = [node.agent for node in lab.nodes], logged
        self._metric = f'api_write_failures_total{{write="{write}"}}'
        self._before = [(agent.metric(self._metric), len(agent.log)) for agent in self._agents]

    def assert_logged_once_and_counted(self, times=3):
        def agents_that_retried():
            pairs = zip(self._agents, self._before, strict=True)
            return [(agent, start) for agent, (count, start) in pairs if agent.metric(self._metric) >= count + times]

        for agent, log_start in eventually(agents_that_retried):
            assert agent.log[log_start:].count(self._logged) == 1
            assert any(self._logged in problem and "422" in problem for problem in agent.status()["problems"])

    def assert_over(self):
        for agent in self._agents:
            eventually(lambda agent=agent: self._logged not in " ".join(agent.status()["problems"]))


def test_a_refused_pod_condition_is_logged_once_and_counted(lab):
    lab.policy("db", {"app": "db"}, ingress=[{"from": [objects.pods(app="web")]}])
    db = lab.pod("db", lab.n2)
    lab.settle()
    failures = Failures(lab, "pod_condition", "cannot publish the addresses")
    with admission_refuses(lab, "pods/status"):
        web = lab.pod("web", status=False)
        failures.assert_logged_once_and_counted()
    failures.assert_over()
    eventually(lambda: answerer(web, db.addresses[4], 8080), "db")


def test_a_refused_service_status_is_logged_once_and_counted(lab):
    failures = Failures(lab, "service_status", "cannot write the status")
    with admission_refuses(lab, "services/status"):
        service = lab.service("web", 80, families=["IPv4"])
        failures.assert_logged_once_and_counted()
    eventually(lambda: len(lab.published(service)), 2, 60)
    failures.assert_over()


def test_refused_election_and_lease_writes_are_logged_once_and_counted(lab):
    eventually(lambda: lab.n1.agent.status()["leader"])
    election = Failures(lab, "election", f"cannot write the Lease {LEADER}")
    renewal = Failures(lab, "node_lease", "cannot renew the Lease")
    with admission_refuses(lab, "leases"):
        election.assert_logged_once_and_counted()
        renewal.assert_logged_once_and_counted()
    election.assert_over()
    renewal.assert_over()


def test_a_refused_taint_removal_is_logged_once_and_counted(lab):
    failures = Failures(lab, "taint", "cannot remove the taint")
    with admission_refuses(lab, "nodes"):
        lab.api.patch(lab.n1.object, {"spec": {"taints": [{"key": names.NOT_READY_TAINT, "effect": "NoSchedule"}]}})
        failures.assert_logged_once_and_counted()
    eventually(lambda: "taints" not in lab.api.get(lab.n1.object)["spec"])
    failures.assert_over()


def test_refused_events_are_logged_once_and_counted(lab):
    failures = Failures(lab, "event", "cannot record an event")
    with admission_refuses(lab, "events"):
        for number in range(3):  # A pod that starts without the plugin gets an event.
            lab.show_status(lab.declare(f"unchained-{number}").wire())
        failures.assert_logged_once_and_counted()


def test_connections_that_cannot_be_accepted_are_retried_at_a_steady_pace(lab):
    agent = lab.n1.agent
    errors_before = agent.metric("internal_errors_total")
    with no_file_descriptors(agent), socket.socket(socket.AF_UNIX) as waiting:
        waiting.connect(str(lab.n1.run_dir / SOCKET_NAME))
        waiting.sendall(b'{"ask": "status"}\n')
        traffic.connect(lab.n1, "127.0.0.1", HTTP_PORT).close()
        traffic.connect(lab.n2, lab.n1.addresses[4], names.PEER_PORT).close()
        time.sleep(2)
    eventually(lambda: "cannot accept" not in " ".join(agent.status()["problems"]))
    assert 3 <= agent.metric("internal_errors_total") - errors_before < 100
