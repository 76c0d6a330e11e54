"""Nodes with real agents, pods with real interfaces, and Services, on a real API server.

A test takes the fixture `lab`, and looks like this:

    def test_a_policy_admits_only_its_peer(lab):
        db, good, bad = lab.pod("db"), lab.pod("good", lab.n2), lab.pod("bad")
        lab.policy("db", {"app": "db"}, ingress=[{"from": [objects.pods(app="good")]}])
        assert reaches(good, db.addresses[4])
        assert blocked(bad, db.addresses[4])
"""

import contextlib
import itertools
import time
from functools import partial

from nodegate.demo.netns import wait_for
from nodegate.demo.pods import installed
from nodegate.demo.traffic import Failure, probe
from nodegate.model.errors import Problem
from tests import objects

from .agents import LabAgent
from .apiserver import KUBERNETES, ROOT, ApiServer, Refused, path_of, plural
from .emulation import IS_EMULATED, SLOWDOWN
from .network import LabNetwork
from .outside import OutsideApiServer
from .sandboxes import DEFAULT_LAST_HOST, LabSandbox
from .servers import LabServers

# Long enough for a stalled machine, so that a test may demand that no first SYN is ever lost.
TEST_PEER_WAIT = 15
_CLEARED_COLLECTIONS = (
    "/api/v1/{}/services",
    "/api/v1/{}/pods",
    "/apis/networking.k8s.io/v1/{}/networkpolicies",
    "/apis/discovery.k8s.io/v1/{}/endpointslices",
)


def eventually(read, expected=True, seconds=30):
    """Call `read` until its result equals `expected`, and return that result. By default any true result will do."""

    def is_expected(result):
        return bool(result) if expected is True else result == expected

    deadline = time.monotonic() + seconds * SLOWDOWN
    found = read()
    while not is_expected(found) and time.monotonic() < deadline:
        time.sleep(0.03 * SLOWDOWN)
        found = read()
    assert is_expected(found), f"{found!r} never became {expected!r}"
    return found


def reaches(netns, address, port=8080, protocol="tcp", **options):
    """Try once, and return the `Answer`, which is true if a server answered. It waits long, for busy machines."""
    return probe(netns, address, port, protocol, 10 * SLOWDOWN, **options)


def blocked(netns, address, port=8080, protocol="tcp", **options):
    """Try once, and return whether nothing came back. A refusal is an answer, so it does not count."""
    return probe(netns, address, port, protocol, 0.2 * SLOWDOWN, **options).server is Failure.SILENT


def answerer(netns, address, port, protocol="tcp"):
    """Try once and briefly, for use inside `eventually`. Return the server's name, `refused` or `no answer`."""
    return probe(netns, address, port, protocol, 0.5 * SLOWDOWN).server


class Lab:
    """A cluster in network namespaces.

    `n1` and `n2` are its first and last node; each has an `agent`, and its Node as `object`. `client` and `stranger`
    are machines outside the cluster. `api` is the API server. Every node, machine and pod is a `Netns`, with
    `addresses` by IP version.
    """

    def __init__(self, nodes=2, flags=(), start=True, main_plugin="bridge", peer_wait=None, network=LabNetwork):
        """`flags` go to every agent. Without `start`, no agent runs until `restart_agents`."""
        self.network = network()
        self.servers = LabServers()
        self.main_plugin = main_plugin
        self.api = api = OutsideApiServer(self.network) if IS_EMULATED else ApiServer(self.network)
        self.nodes = [self.network.add_node() for _ in range(nodes)]
        self.n1, self.n2 = self.nodes[0], self.nodes[-1]
        self.client, self.stranger = self.network.add_client(), self.network.add_client()
        self.sandboxes, self.namespaces, self.processes = [], [], []
        self._numbers = itertools.count()
        api.kubectl("apply", "-k", ROOT / "systemd")
        self.flags = ("--kubeconfig", api.kubeconfig("agent"), *flags)
        for node in self.nodes:
            node.object = api.create(objects.node(node.name, node.pod_cidrs, node.addresses.values()))
            node.agent = LabAgent(node, *self.flags)
            if peer_wait:
                node.agent.extra_environment["NODEGATE_PEER_WAIT"] = str(peer_wait)
        self._markers = self._create_markers()
        self.namespace = self.add_namespace()
        if start:
            self.restart_agents()

    def _create_markers(self):
        """Return one object of each watched kind, by kind, for `settle` to write to."""
        namespace = self.add_namespace()
        self.namespaces.remove(namespace)  # So that `clear` leaves the markers alone.
        key = f"{namespace}/marker"
        service = objects.service(key, 1, type="ClusterIP")
        bodies = (
            service,
            objects.pod(key, schedulerName="none"),
            objects.policy(key),
            objects.endpoint_slice(service, 4, []),
            objects.namespace("marker"),
        )
        return {body["kind"]: self.api.create(body) for body in bodies} | {"Node": self.n1.object}

    def add_namespace(self, labels=None):
        """Create a Namespace in which pods can be made, and return its name."""
        name = f"t{next(self._numbers)}"
        self.api.create(objects.namespace(name, labels))
        self.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": objects.meta(f"{name}/default")})
        self.namespaces.append(name)
        return name

    def key(self, name):
        """Return `namespace/name`. A bare name is in the test's own namespace, here and in every other method."""
        return name if "/" in name else f"{self.namespace}/{name}"

    def restart_agents(self, *flags, nodes=None):
        """Start the agents of `nodes`, or of all, afresh with these extra flags. Return once they are ready."""
        for node in nodes or self.nodes:
            node.agent.stop()
            node.agent.flags = (*self.flags, *flags)
            node.agent.launch()
        for node in nodes or self.nodes:
            node.agent.wait_ready()
            if "--fast-path" in node.agent.flags:
                eventually(lambda node=node: node.agent.status()["fastPath"]["state"] != "loading", seconds=300)

    def settle(self):
        """Return once every running agent has applied all that has been written."""
        # A watch delivers in order. So an agent that has seen a new write to a kind's marker has seen all before it.
        kinds = self.api.written & self._markers.keys()
        change = {"metadata": {"annotations": {"marker": str(next(self._numbers))}}}
        marker_versions = {}
        for kind in kinds:
            marker = self.api.patch(self._markers[kind], change)
            marker_versions[plural(kind)] = int(marker["metadata"]["resourceVersion"])
        self.api.written = set()

        def has_seen_the_markers(agent):
            seen = agent.status()["resourceVersions"]
            return all(seen[resource] >= version for resource, version in marker_versions.items() if resource in seen)

        for node in self.nodes:
            if node.agent.process:
                wait_for(partial(has_seen_the_markers, node.agent), f"{node.name} to catch up", 60 * SLOWDOWN)
                node.agent.status()  # The commit follows the event by one turn of the agent's loop.

    def declare(self, name, node=None, labels=None, last_host=DEFAULT_LAST_HOST, annotations=None, **spec):
        """Create a Pod, and return its sandbox, which has no interface until `add` or `wire`.

        By default it is on n1, with the label `app: NAME`. `spec` goes to `objects.pod`.
        """
        node, key = node or self.n1, self.key(name)
        if labels is None:
            labels = {"app": key.split("/")[-1]}
        body = objects.pod(key, node.name, labels, **spec)
        body["metadata"]["annotations"] = annotations or {}
        return self.sandbox_for(self.api.create(body), node, last_host)

    def sandbox_for(self, body, node, last_host=DEFAULT_LAST_HOST):
        """Return a new sandbox, with no interface yet, for a Pod that exists. The Pod is the sandbox's `object`."""
        key = "{namespace}/{name}".format(**body["metadata"])
        sandbox = LabSandbox(node, key, body["metadata"]["uid"], main_plugin=self.main_plugin, last_host=last_host)
        sandbox.object = body
        self.sandboxes.append(sandbox)
        return sandbox

    def pod(self, name, node=None, labels=None, serves=(8080,), status=True, addresses=(), **spec):
        """Start a pod as a kubelet would, and return its sandbox: `declare`, ADD, `serve` and `show_status`.

        Without `status`, the Pod never shows its addresses. `addresses` asks for particular ones.
        """
        sandbox = self.declare(name, node, labels, **spec).add(*addresses)
        self.serve(sandbox, *serves)
        if status:
            self.show_status(sandbox)
        return sandbox

    def serve(self, sandbox, *ports):
        """Answer TCP and UDP on these ports, with the pod's name."""
        for port, protocol in itertools.product(ports, ("tcp", "udp")):
            self.servers.serve(sandbox, sandbox.name, port, protocol)

    def show_status(self, sandbox):
        """Write the sandbox's addresses into its Pod's status, as a kubelet does."""
        self.api.set_status(sandbox.object, objects.pod_status(sandbox.addresses.values()))

    def stop(self, sandbox):
        """End a sandbox with DEL, and leave its Pod."""
        self.sandboxes.remove(sandbox)
        self.servers.stop(sandbox)
        sandbox.delete()

    def remove(self, sandbox):
        """End a sandbox with DEL, and delete its Pod."""
        self.stop(sandbox)
        self.api.delete(sandbox.object)

    def policy(self, name, selects=None, **spec):
        """Create or replace a NetworkPolicy for the pods with the labels `selects`. Return it once it is enforced."""
        policy = self.api.put(objects.policy(self.key(name), selects, **spec))
        self.settle()
        return policy

    def service(self, name, *ports, backends=(), **spec):
        """Create a Service, by default a dual-stack LoadBalancer. Return it once the agents have applied it.

        A port is `80` or `"53/UDP"`. `backends` are as for `endpoints`. `spec` goes to `objects.service`.
        """
        service = self.api.create(objects.service(self.key(name), *ports, **spec))
        self.endpoints(service, *backends)
        return service

    def pool(self, name, *ranges, **spec):
        """Create or replace an AddressPool. Return it once every running agent has seen that."""
        pool = self.api.put_spec(objects.address_pool(name, *ranges, **spec))
        version = int(pool["metadata"]["resourceVersion"])
        for node in self.nodes:
            if node.agent.process:
                eventually(lambda node=node: node.agent.status()["resourceVersions"].get("addresspools", 0) >= version)
        return pool

    def endpoints(self, service, *backends, port=8080):
        """Replace a Service's endpoints, and `settle`. A backend is a sandbox, or a pair of one and its conditions."""
        self.write_endpoints(service, *backends, port=port)
        self.settle()

    def write_endpoints(self, service, *backends, port=8080):
        """As `endpoints`, but it waits for no agent."""
        pairs = [backend if isinstance(backend, tuple) else (backend, {}) for backend in backends]
        for family in service["spec"]["ipFamilies"]:
            version = int(family.removeprefix("IPv"))
            endpoints = [(pod.addresses[version], pod.node.name, conditions) for pod, conditions in pairs]
            self.api.put(objects.endpoint_slice(service, version, endpoints, port))

    def published(self, service):
        """Return the addresses in the Service's status now. The leader writes them later, so use `eventually`."""
        self.api.written.add("Service")  # By the leader, and the other agents have yet to see it.
        return [entry.get("ip") for entry in self.api.get(service)["status"]["loadBalancer"].get("ingress", ())]

    def condition(self, service):
        """Return the first condition in the Service's status, or an empty dict."""
        conditions = self.api.get(service)["status"].get("conditions")
        return conditions[0] if conditions else {}

    def reasons(self, body):
        """Return the reasons of nodegate's Events about an object."""
        return [event["reason"] for event in self.api.events(body) if event["source"].get("component") == "nodegate"]

    def command(self, *arguments, node=None):
        """Run `nodegate` with these arguments on a node, by default n1. Return the `CompletedProcess`."""
        node = node or self.n1
        return node.attempt(installed("nodegate"), *arguments, env={"NODEGATE_RUN_DIR": str(node.run_dir)})

    def start_kube_proxy(self, node, mode, *flags):
        """Start real kube-proxy on a node, and return its process. It runs until `close`."""
        with open(node.folder / "kube-proxy.log", "a") as log:
            process = node.start(
                KUBERNETES / "kube-proxy",
                f"--kubeconfig={self.api.admin}",
                f"--hostname-override={node.name}",
                f"--proxy-mode={mode}",
                "--cluster-cidr=10.42.0.0/16,fd42::/48",
                "--conntrack-max-per-core=0",
                "--oom-score-adj=0",
                *flags,
                stdout=log,
                stderr=log,
            )
        self.processes.append(process)
        return process

    def clear(self):
        """Remove what a test has made, and give the next a namespace of its own."""
        for namespace, path in itertools.product(self.namespaces, _CLEARED_COLLECTIONS):
            self.api.call("DELETE", path.format(f"namespaces/{namespace}") + "?gracePeriodSeconds=0")
        self.api.call("DELETE", "/apis/nodegate.dev/v1alpha1/addresspools")
        for netns in (*self.nodes, self.client, self.stranger):
            self.servers.stop(netns)
        for sandbox in list(self.sandboxes):
            with contextlib.suppress(Problem):
                self.stop(sandbox)
        self.servers.heard.clear()
        for node in self.nodes:
            self._reset_node(node)
        self.namespaces.clear()
        self.namespace = self.add_namespace()
        self.api.written |= self._markers.keys()
        changed = [node for node in self.nodes if node.agent.flags != self.flags or not node.agent.process]
        if changed:
            self.restart_agents(nodes=changed)
        self.settle()

    def _reset_node(self, node):
        wanted = objects.node(node.name, node.pod_cidrs, node.addresses.values())
        with contextlib.suppress(Refused):
            self.api.call("PUT", path_of(wanted), wanted)
            self.api.set_status(wanted, wanted["status"])

    def close(self):
        """End every process and namespace of the cluster."""
        for node in self.nodes:
            node.agent.stop()
        for process in self.processes:
            process.kill()
            process.wait()
        self.servers.close()
        for sandbox in self.sandboxes:
            sandbox.close()
        self.api.close()
        self.network.close()
