"""Pods, Services and policies on two nodes that use every kind of rule, for tests that replace a running agent."""

import contextlib
import itertools

from nodegate.demo import traffic
from tests.objects import block, pods

from . import packets
from .cluster import answerer, blocked, eventually, reaches

# The lab's agents need this flag.
ADDRESS_POOL = "--address-pool=lan=192.168.50.200-192.168.50.215,fd50::200/124"
FROM_POOL = {"nodegate.dev/address-pool": "lan"}
CALLER = {"role": "caller"}
PROTOCOLS = ("tcp", "udp")
_LEAK = b"leak"
_NAMED_PORTS = (
    {"name": "stream", "containerPort": 8080, "protocol": "TCP"},
    {"name": "datagram", "containerPort": 8080, "protocol": "UDP"},
)
_BY_NAME = [{"port": port["name"], "protocol": port["protocol"]} for port in _NAMED_PORTS]


class Flow:
    """An open TCP connection or UDP flow."""

    def __init__(self, client, address, port, protocol):
        self.name = f"{protocol} to {address} port {port}"
        self.protocol = protocol
        self.socket = traffic.connect(client, address, port, protocol, 10)
        self.first_answer = traffic.greeting(self.socket)
        assert self.first_answer, self.name

    def works(self, seconds=10):
        """A UDP flow must still reach the same backend from the same address, and lose nothing."""
        if self.protocol == "tcp":
            return packets.echoes(self.socket, seconds)
        return self.udp_answer(seconds) == self.first_answer

    def udp_answer(self, seconds):
        self.socket.settimeout(seconds)
        return traffic.greeting(self.socket)


def broken(flows):
    return [flow.name for flow in flows if not flow.works()]


class Workload:
    def __init__(self, lab):
        self.lab = lab
        self._flows = []
        self.backends = [self.pod(f"web-{number}", lab.nodes[number % 2]) for number in range(4)]
        self.db = self.pod("db", lab.n2, ports=_NAMED_PORTS)
        self.caller = self.pod("caller", lab.n1, CALLER)
        self.intruders = [self.pod(f"intruder-{node.name}", node) for node in lab.nodes]

        blocks = [block("192.168.50.0/24", "192.168.50.101/32"), block("fd50::/64", "fd50::101/128")]
        lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(**CALLER), *blocks], "ports": _BY_NAME}])
        lab.policy("caller", CALLER, egress=[{"to": [{"podSelector": {}}], "ports": _BY_NAME}])

        self.services = []
        ranges = {"loadBalancerSourceRanges": [f"{lab.client.addresses[4]}/32", f"{lab.client.addresses[6]}/128"]}
        self.restricted = [self.service(80, **ranges), self.service(80, annotations=FROM_POOL, **ranges)]
        sticky = {"sessionAffinity": "ClientIP"}
        self.sticky = [self.service(81, **sticky), self.service(81, annotations=FROM_POOL, **sticky)]

    def pod(self, name, node, labels=None, **spec):
        """Its ADD goes through the plugin of the same release as its node's agent."""
        sandbox = self.lab.declare(name, node, labels, **spec)
        sandbox.plugin = node.agent.program.with_name("nodegate-cni")
        sandbox.add()
        self.lab.serve(sandbox, 8080)
        self.lab.show_status(sandbox)
        return sandbox

    def service(self, port, backends=None, annotations=None, **spec):
        """For TCP and UDP. It returns once the client gets an answer at every published address."""
        lab = self.lab
        name = f"service-{len(self.services)}"
        backends = backends or self.backends
        service = lab.service(name, port, f"{port}/UDP", backends=backends, annotations=annotations, **spec)
        self.services.append(service)
        address_count = 2 if annotations else 2 * len(lab.nodes)
        eventually(lambda: len(lab.published(service)), address_count, seconds=60)
        if annotations:
            # Until a node has announced it, a client may still send to the address's owner in an earlier test.
            eventually(lambda: set(lab.published(service)) - self._owned_virtual_ips(), set())
        for address in lab.published(service):
            eventually(lambda address=address: answerer(lab.client, address, port).startswith("web-"))
        return service

    def _owned_virtual_ips(self):
        return {address for node in self.lab.nodes for address in node.agent.status()["virtualIPs"]}

    def frontends(self, services):
        """Each published address, with its port."""
        return [
            (address, service["spec"]["ports"][0]["port"])
            for service in services
            for address in self.lab.published(service)
        ]

    def flows_to_services(self, services):
        return self._open_flows(self.lab.client, self.frontends(services))

    def flows_to_pod(self, client, server):
        return self._open_flows(client, [(address, 8080) for address in server.addresses.values()])

    def flows_of_every_kind(self):
        """Through node addresses, a virtual IP and a policy, in both families and protocols."""
        return self.flows_to_services(self.restricted) + self.flows_to_pod(self.caller, self.db)

    def _open_flows(self, client, targets):
        flows = [Flow(client, *target, protocol) for target, protocol in itertools.product(targets, PROTOCOLS)]
        self._flows += flows
        return flows

    def close(self):
        for flow in self._flows:
            flow.socket.close()

    def _denied_paths(self):
        """Each is a client, an address and a port."""
        by_ingress = itertools.product(self.intruders, self.db.addresses.values(), [8080])
        by_egress = itertools.product([self.caller], self.backends[1].addresses.values(), [8080])
        by_source_range = ((self.lab.stranger, *frontend) for frontend in self.frontends(self.restricted))
        return [*by_ingress, *by_egress, *by_source_range]

    def assert_serves_and_enforces(self):
        for address, port in self.frontends(self.services):
            assert reaches(self.lab.client, address, port), (address, port)
        for address in self.db.addresses.values():
            assert reaches(self.caller, address), address
        for client, address, port in self._denied_paths():
            assert blocked(client, address, port), (address, port)

    @contextlib.contextmanager
    def assert_nothing_is_cut_or_leaked(self):
        """Keeps flows of every kind busy, and sends denied traffic, for as long as the block runs."""
        flows = self.flows_of_every_kind()
        denied_paths = self._denied_paths()
        with (
            packets.Repeating(lambda: broken(flows), 0.01) as cuts,
            packets.Repeating(lambda: _try_denied(denied_paths), 0.01) as connections,
        ):
            yield
        assert len(cuts.results) > 1 and len(connections.results) > 1
        assert not any(cuts.results), f"cut: {next(filter(None, cuts.results))}"
        assert not any(connections.results), f"connected: {list(filter(None, connections.results))}"
        # These answers also show that the servers have read all that was sent before.
        cut_at_the_end = broken(flows)
        assert not cut_at_the_end, f"cut: {cut_at_the_end}"
        leaks = self.lab.servers.heard_with(_LEAK)
        assert not leaks, f"leaked: {leaks}"


def _try_denied(paths):
    """Send a datagram and a SYN along each path, and return the paths on which a TCP server answered."""
    answered = []
    for client, address, port in paths:
        with traffic.connect(client, address, port, "udp") as sock:
            sock.send(_LEAK)
        if traffic.probe(client, address, port, "tcp", 0.003):
            answered.append((address, port))
    return answered
