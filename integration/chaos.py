"""Random faults against virtual IPs on three nodes. The arguments are the number of faults and a seed.

Each round brings up to three faults together, and ends them in a random order. Then every address must settle on one
holder and the right backend. All the while a client calls every address, and must never reach another Service's pod.
"""

import contextlib
import ipaddress
import random
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

from nodegate.demo.traffic import probe
from tests import objects

from .lab import packets
from .lab.cluster import Lab, eventually
from .lab.virtual_ips import at_address, frozen, holders_of_all, killed, link_down, partitioned, routers

LAB = {"nodes": 3}
_LAN = ("192.168.50.200-192.168.50.207", "fd50::200/125")
_PICKY = ("192.168.50.220/31", "fd50::220/127")
_ROUTED = ("198.51.100.0/30", "2001:db8::/126")
_SETTLING_SECONDS = 90
_TAKEOVER_SECONDS = 30
_CALL_SECONDS = 0.1


@dataclass
class Tenant:
    """A pair of addresses, and the Service that has them now."""

    name: str
    addresses: tuple[str, str]
    is_local: bool = False
    is_routed: bool = False
    service: dict | None = None
    pods: dict = field(default_factory=dict)  # By node.
    backend_nodes: list = field(default_factory=list)
    former_names: set = field(default_factory=set)  # Whose pods may answer until the present Service is published.


class Chaos:
    def __init__(self, lab, seed):
        self.lab, self.random = lab, random.Random(seed)
        self.counts, self.settling_seconds, self.takeover_seconds = Counter(), [], []
        self.picky_nodes = list(lab.nodes)
        self.tenants = [
            Tenant("anywhere", ("192.168.50.200", "fd50::200")),
            Tenant("local", ("192.168.50.201", "fd50::201"), is_local=True),
            Tenant("picky", ("192.168.50.220", "fd50::220")),
            Tenant("routed", ("198.51.100.1", "2001:db8::1"), is_local=True, is_routed=True),
        ]
        self._picky = self.tenants[2]
        self._spare = Tenant("rival", self._picky.addresses)  # It and `_picky` replace each other.
        lab.pool("lan", *_LAN)
        lab.pool("picky", *_PICKY)
        lab.pool("bgp", *_ROUTED, modes=["Routed"])
        for tenant in (*self.tenants, self._spare):
            tenant.pods = {node: lab.pod(f"{tenant.name}-{node.name}", node) for node in lab.nodes}
        for tenant in self.tenants:
            self._create(tenant)
        self._settle()

    def run(self, fault_count, *, waits_for_takeovers):
        with packets.Repeating(self._call_everything, 0.02) as calls, packets.Repeating(self._note_publication, 0.05):
            while self.counts.total() < fault_count:
                self._round(waits_for_takeovers)
                self._settle()
                wrong = [result for result in calls.results if result]
                assert not wrong, wrong
        return len(calls.results)

    def _round(self, waits_for_takeovers):
        faults = self.random.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=self.random.randint(1, 3))
        # Nothing can be edited while the API server is down, so that comes last.
        faults = sorted(dict.fromkeys(faults), key=lambda fault: fault is Chaos.api_server_down)
        nodes = [self.random.choice(self.lab.nodes) for _ in faults]
        is_long = self.random.random() < 0.15 and waits_for_takeovers and Chaos.api_server_down not in faults
        print([f"{fault.__name__} {node.name}" for fault, node in zip(faults, nodes, strict=True)], flush=True)
        ongoing, self._unwell = [], set()
        with contextlib.ExitStack() as everything:
            for fault, node in zip(faults, nodes, strict=True):
                if effect := fault(self, node):
                    ongoing.append(everything.enter_context(contextlib.ExitStack()))
                    ongoing[-1].enter_context(effect)
                self.counts[fault.__name__] += 1
                time.sleep(self.random.uniform(0, 1.5))
            if is_long:
                self._wait_for_takeovers()
            time.sleep(self.random.uniform(0, 2))
            for fault in self.random.sample(ongoing, len(ongoing)):
                fault.close()
                time.sleep(self.random.uniform(0, 1))

    # The faults. One that lasts returns a context manager.

    def link_loss(self, node):
        self._unwell.add(node)
        return link_down(self.lab, node)

    def partition(self, node):
        self._unwell.add(node)
        return partitioned(self.lab, node)

    def killed_agent(self, node):
        return killed(self._node_with_running_agent(node))

    def frozen_agent(self, node):
        return frozen(self._node_with_running_agent(node).agent.process)

    def api_server_down(self, _node):
        return frozen(self.lab.api.process) if self.random.random() < 0.75 else self._api_server_killed()

    def pool_edit(self, node):
        match self.random.choice(("shrink", "delete", "restore", "select")):
            case "shrink":
                self.lab.api.put_spec(objects.address_pool("lan", "192.168.50.207", "fd50::207"))
            case "delete":
                self.lab.api.delete(self.lab.api.put_spec(objects.address_pool("lan", *_LAN)))
            case "restore":
                self.lab.api.put_spec(objects.address_pool("lan", *_LAN))
            case "select":
                self.picky_nodes = [other for other in self.lab.nodes if other is not node]
                selector = {"matchExpressions": [{"key": "name", "operator": "NotIn", "values": [node.name]}]}
                for other in self.lab.nodes:
                    self.lab.api.patch(other.object, {"metadata": {"labels": {"name": other.name}}})
                self.lab.api.put_spec(objects.address_pool("picky", *_PICKY, nodeSelectors=[selector]))

    def backends_move(self, _node):
        for tenant in self.tenants:
            self._move_backends(tenant)

    def service_replaced(self, _node):
        """Another Service asks for the same addresses."""
        old, new = self._picky, self._spare
        new.service, new.former_names = None, {old.name}
        self.tenants[self.tenants.index(old)] = new
        self._picky, self._spare = new, old
        self.lab.api.delete(old.service)
        self._create(new)

    def _node_with_running_agent(self, preferred):
        node = preferred if preferred not in self._unwell else next(n for n in self.lab.nodes if n not in self._unwell)
        self._unwell.add(node)
        return node

    @contextlib.contextmanager
    def _api_server_killed(self):
        self.lab.api.stop()
        try:
            yield
        finally:
            self.lab.api.start()

    def _create(self, tenant):
        policy = "Local" if tenant.is_local else "Cluster"
        body = objects.service(
            self.lab.key(tenant.name), "80/UDP", externalTrafficPolicy=policy, **at_address(*tenant.addresses)
        )
        tenant.service = self.lab.api.create(body)
        self._move_backends(tenant)

    def _move_backends(self, tenant):
        tenant.backend_nodes = self.random.sample(self.lab.nodes, self.random.randint(1, 3))
        self.lab.write_endpoints(tenant.service, *(tenant.pods[node] for node in tenant.backend_nodes))

    # The checks.

    def _call_everything(self):
        """Return the answers that came from another Service's pod."""
        wrong = []
        for place, tenant in enumerate(self.tenants):
            for address in () if tenant.is_routed else tenant.addresses:
                allowed = {tenant.name, *tenant.former_names}
                answer = probe(self.lab.client, address, 80, "udp", _CALL_SECONDS)
                if answer and answer.server.rpartition("-")[0] not in {*allowed, self.tenants[place].name}:
                    wrong.append((address, answer.server))
        return wrong

    def _able_nodes(self, tenant):
        nodes = self.picky_nodes if tenant is self._picky else self.lab.nodes
        return [node for node in nodes if not tenant.is_local or node in tenant.backend_nodes]

    def _wait_for_takeovers(self):
        """While the faults last, a well node must get every address that it can serve."""

        def unserved():
            found = []
            for tenant in self.tenants:
                well = [node for node in self._able_nodes(tenant) if node not in self._unwell]
                if well and not tenant.is_routed:
                    holders = holders_of_all(self.lab, tenant.addresses)
                    found += [item for item in holders.items() if len(item[1]) != 1 or item[1][0] not in well]
            return found

        began = time.monotonic()
        # A replaced Service first waits for a new leader, and then for the silence of its address's last holder.
        is_replaced = bool(self._picky.former_names)
        eventually(unserved, [], _SETTLING_SECONDS if is_replaced else _TAKEOVER_SECONDS)
        if not is_replaced:
            self.takeover_seconds.append(time.monotonic() - began)

    def _note_publication(self):
        tenant = self._picky
        if tenant.former_names and tenant.service and self.lab.published(tenant.service):
            tenant.former_names = set()

    def _settle(self):
        began = time.monotonic()
        eventually(self._complaints, [], _SETTLING_SECONDS)
        self.settling_seconds.append(time.monotonic() - began)
        for node in self.lab.nodes:
            node.agent.wait_ready()

    def _complaints(self):
        complaints = []
        holders = holders_of_all(self.lab, [address for tenant in self.tenants for address in tenant.addresses])
        for tenant in self.tenants:
            is_new = bool(tenant.former_names) or not self.counts
            published, able = self.lab.published(tenant.service), self._able_nodes(tenant)
            assert (is_new and not published) or tuple(published) == tenant.addresses, (
                f"{tenant.name} is renumbered: {published}"
            )
            message = self.lab.condition(tenant.service).get("message", "")
            for address in tenant.addresses:
                nodes = routers(self.lab, address) if tenant.is_routed else holders[address]
                names = [getattr(node, "name", node) for node in nodes]
                if not (nodes == able if tenant.is_routed else len(nodes) == 1 and nodes[0] in able):
                    complaints.append(f"{address} is on {names}")
                elif not tenant.is_routed and f"{address} is held by node {names[0]} " not in message:
                    complaints.append(f"{address} is on {names}, and the condition says: {message}")
                else:
                    complaints += (complaint for node in nodes if (complaint := self._call(tenant, address, node)))
        return complaints

    def _call(self, tenant, address, node):
        if tenant.is_routed:
            self.lab.client.ip(f"route replace {address} via {node.addresses[ipaddress.ip_address(address).version]}")
        right = [tenant.pods[backend].name for backend in ([node] if tenant.is_local else tenant.backend_nodes)]
        servers = {probe(self.lab.client, address, 80, "udp", 0.5).server for _ in range(4)}
        return "" if servers <= set(right) else f"{address} on {node.name} gives {servers}, not {right}"


_WEIGHTS = {
    Chaos.link_loss: 3,
    Chaos.partition: 3,
    Chaos.killed_agent: 3,
    Chaos.frozen_agent: 3,
    Chaos.api_server_down: 2,
    Chaos.pool_edit: 3,
    Chaos.backends_move: 3,
    Chaos.service_replaced: 2,
}


def main(fault_count="200", seed="1"):
    with contextlib.closing(Lab(**LAB)) as lab:
        chaos = Chaos(lab, int(seed))
        try:
            passes = chaos.run(int(fault_count), waits_for_takeovers=True)
        except AssertionError:
            print(*(node.agent.log[-6000:] for node in lab.nodes), sep="\n-----\n")
            raise
        assert not any("Traceback" in node.agent.log for node in lab.nodes)
    print(f"{chaos.counts.total()} faults: {dict(chaos.counts)}")
    print(f"The client called every layer-2 address {passes} times, and reached no other Service's pod.")
    print(f"The longest of {len(chaos.settling_seconds)} waits to settle: {max(chaos.settling_seconds):.1f} s")
    print(f"The longest of {len(chaos.takeover_seconds)} takeovers: {max(chaos.takeover_seconds, default=0):.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
