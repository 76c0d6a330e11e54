"""Nodes with real agents, pods with real interfaces, and Services, on a real API server."""

import contextlib
import itertools
import time

from nodegate.demo.agents import AgentProcess
from nodegate.demo.netns import wait_for
from nodegate.demo.network import Network
from nodegate.demo.pods import Sandbox, installed
from nodegate.demo.traffic import Servers, probe
from nodegate.model.errors import Problem
from tests import objects

from .apiserver import KUBERNETES, ROOT, ApiServer, Refused, path_of, plural

# Long enough for a stalled machine, so that a test may demand that no first SYN is ever lost.
TEST_PEER_WAIT = 15
_SWEPT = (
    "/api/v1/{}/services",
    "/api/v1/{}/pods",
    "/apis/networking.k8s.io/v1/{}/networkpolicies",
    "/apis/discovery.k8s.io/v1/{}/endpointslices",
)


def eventually(read, expected=True, seconds=30):
    """Wait until `read()` equals `expected`, or is true."""
    deadline = time.monotonic() + seconds
    while (
        bool(found := read()) if expected is True else (found := read())
    ) != expected and time.monotonic() < deadline:
        time.sleep(0.03)
    assert found if expected is True else found == expected, f"{found!r} never became {expected!r}"
    return found


def reaches(place, address, port=8080, protocol="tcp", **options):
    """One try. It is patient, so that a busy machine cannot fail it."""
    return probe(place, address, port, protocol, 10, **options)


def blocked(place, address, port=8080, protocol="tcp", **options):
    return probe(place, address, port, protocol, 0.2, **options).server == "no answer"


def answerer(place, address, port, protocol="tcp"):
    """One quick try, for use inside `eventually`."""
    return probe(place, address, port, protocol, 0.5).server


class Lab:
    def __init__(self, nodes=2, flags=(), start=True, main="bridge", peer_wait=None):
        self.network, self.servers, self.main = Network(), Servers(), main
        self.api = api = ApiServer(self.network)
        self.nodes = [self.network.add_node() for _ in range(nodes)]
        self.n1, self.n2 = self.nodes[0], self.nodes[-1]
        self.client, self.stranger = self.network.add_client(), self.network.add_client()
        self.sandboxes, self.namespaces, self.processes = [], [], []
        self._numbers = itertools.count()
        api.kubectl("apply", "-k", ROOT / "systemd")
        self.flags = ("--kubeconfig", api.kubeconfig("agent"), *flags)
        for node in self.nodes:
            node.object = api.create(objects.node(node.name, node.pod_cidrs, node.addresses.values()))
            node.agent = AgentProcess(node, *self.flags)
            if peer_wait:
                node.agent.environment["NODEGATE_PEER_WAIT"] = str(peer_wait)
        marker = objects.service(f"{self.add_namespace()}/marker", 1, type="ClusterIP")
        key = f"{self.namespaces.pop()}/marker"
        bodies = (
            marker,
            objects.pod(key, schedulerName="none"),
            objects.policy(key),
            objects.endpoint_slice(marker, 4, []),
            objects.namespace("marker"),
        )
        self._markers = {each["kind"]: api.create(each) for each in bodies} | {"Node": self.n1.object}
        self.namespace = self.add_namespace()
        if start:
            self.restart_agents()

    def add_namespace(self, labels=None):
        name = f"t{next(self._numbers)}"
        self.api.create(objects.namespace(name, labels))
        self.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": objects.meta(f"{name}/default")})
        self.namespaces.append(name)
        return name

    def key(self, name):
        return name if "/" in name else f"{self.namespace}/{name}"

    def restart_agents(self, *flags, nodes=None):
        for node in nodes or self.nodes:
            node.agent.stop()
            node.agent.flags = (*self.flags, *flags)
            node.agent.launch()
        for node in nodes or self.nodes:
            node.agent.wait_ready()
            if "--fast-path" in node.agent.flags:
                eventually(lambda node=node: node.agent.status()["fastPath"]["state"] != "loading", seconds=90)

    def settle(self):
        """Return once every running agent has applied all that has been written."""
        kinds, self.api.written = self.api.written & self._markers.keys(), set()
        change = {"metadata": {"annotations": {"marker": str(next(self._numbers))}}}
        marked = {plural(each): self.api.patch(self._markers[each], change)["metadata"] for each in kinds}
        self.api.written = set()

        def has_seen(agent):
            seen = agent.status()["resourceVersions"]
            return all(seen[each] >= int(marked[each]["resourceVersion"]) for each in marked.keys() & seen.keys())

        for agent in (each.agent for each in self.nodes if each.agent.process):
            wait_for(lambda agent=agent: has_seen(agent), f"{agent.node.name} to catch up", 60)
            agent.status()  # The commit follows the event by one turn of the agent's loop.

    def declare(self, name, node=None, labels=None, last_host=250, annotations=None, **spec):
        """A pod's object and its namespace, with no interface yet."""
        node, key = node or self.n1, self.key(name)
        body = objects.pod(key, node.name, {"app": key.partition("/")[2]} if labels is None else labels, **spec)
        body["metadata"]["annotations"] = annotations or {}
        return self.sandbox_for(self.api.create(body), node, last_host)

    def sandbox_for(self, body, node, last_host=250):
        key = "{namespace}/{name}".format(**body["metadata"])
        sandbox = Sandbox(node, key, body["metadata"]["uid"], main=self.main, last_host=last_host)
        sandbox.object = body
        self.sandboxes.append(sandbox)
        return sandbox

    def pod(self, name, node=None, labels=None, serves=(8080,), status=True, addresses=(), **spec):
        sandbox = self.declare(name, node, labels, **spec).add(*addresses)
        self.serve(sandbox, *serves)
        if status:
            self.show_status(sandbox)
        return sandbox

    def serve(self, sandbox, *ports):
        for port, protocol in itertools.product(ports, ("tcp", "udp")):
            self.servers.serve(sandbox, sandbox.key.partition("/")[2], port, protocol)

    def show_status(self, sandbox):
        self.api.set_status(sandbox.object, objects.pod_status(sandbox.addresses.values()))

    def stop(self, sandbox):
        """End a sandbox, and leave its pod's object."""
        self.sandboxes.remove(sandbox)
        self.servers.stop(sandbox)
        sandbox.delete()

    def remove(self, sandbox):
        self.stop(sandbox)
        self.api.delete(sandbox.object)

    def policy(self, name, selects=None, **spec):
        found = self.api.put(objects.policy(self.key(name), selects, **spec))
        self.settle()
        return found

    def service(self, name, *ports, backends=(), **spec):
        found = self.api.create(objects.service(self.key(name), *ports, **spec))
        self.endpoints(found, *backends)
        return found

    def endpoints(self, service, *backends, port=8080):
        """Each backend is a sandbox, or one with its conditions."""
        pairs = [each if isinstance(each, tuple) else (each, {}) for each in backends]
        for version in (int(each[-1]) for each in service["spec"]["ipFamilies"]):
            listed = [(each.addresses[version], each.node.name, state) for each, state in pairs]
            self.api.put(objects.endpoint_slice(service, version, listed, port))
        self.settle()

    def published(self, service):
        self.api.written.add("Service")  # By the leader, and the other agents have yet to see it.
        return [each.get("ip") for each in self.api.get(service)["status"]["loadBalancer"].get("ingress", ())]

    def condition(self, service):
        return next(iter(self.api.get(service)["status"].get("conditions", ())), {})

    def reasons(self, body):
        """Of nodegate's events; the API server records some of its own."""
        return [each["reason"] for each in self.api.events(body) if each["source"].get("component") == "nodegate"]

    def command(self, *arguments, node=None):
        node = node or self.n1
        return node.attempt(installed("nodegate"), *arguments, env={"NODEGATE_RUN_DIR": str(node.run_dir)})

    def start_kube_proxy(self, node, mode, *flags):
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
        for namespace, path in itertools.product(self.namespaces, _SWEPT):
            self.api.call("DELETE", path.format(f"namespaces/{namespace}") + "?gracePeriodSeconds=0")
        for each in (*self.nodes, self.client, self.stranger):
            self.servers.stop(each)
        for sandbox in list(self.sandboxes):
            with contextlib.suppress(Problem):
                self.stop(sandbox)
        self.servers.heard.clear()
        for node in self.nodes:
            self._reset_node(node)
        self.namespaces.clear()
        self.namespace = self.add_namespace()
        self.api.written |= self._markers.keys()
        changed = [n for n in self.nodes if n.agent.flags != self.flags or not n.agent.process]
        if changed:
            self.restart_agents(nodes=changed)
        self.settle()

    def _reset_node(self, node):
        wanted = objects.node(node.name, node.pod_cidrs, node.addresses.values())
        with contextlib.suppress(Refused):
            self.api.call("PUT", path_of(wanted), wanted)
            self.api.set_status(wanted, wanted["status"])

    def close(self):
        for node in self.nodes:
            node.agent.stop()
        for each in self.processes:
            each.kill()
            each.wait()
        self.servers.stop()
        for each in self.sandboxes:
            each.close()
        self.api.close()
        self.network.close()
