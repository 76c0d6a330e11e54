"""Shapes that nobody tunes for. Each gives its own time, the agent's CPU time, and the slowest ADD meanwhile."""

import json
import operator
import socket
import time
from functools import partial

import yaml

from integration.lab.agents import LabAgent
from integration.lab.cluster import Lab, eventually
from integration.lab.network import LabNetwork
from integration.lab.packets import Repeating
from integration.lab.proxy import FaultyProxy
from integration.lab.sandboxes import LabSandbox
from nodegate.demo.pods import installed
from tests import objects

from . import inputs
from .measure import cpu_seconds, memory, show, timed, until_idle
from .policy import add, install_plugin, wired


def _during(agent, pod, what, action, wait=True):
    if wait:
        until_idle(agent.process)

    def time_one_add():
        pod.call_nodegate("DEL")
        return timed(add, pod)

    cpu = cpu_seconds(agent.process)
    with Repeating(time_one_add, 0.05) as adds:
        took = timed(action)
    slowest = max(result for result in adds.results if isinstance(result, float))
    show(what, f"{took:.0f} ms, CPU {cpu_seconds(agent.process) - cpu:.2f} s, slowest ADD {slowest:.0f} ms")


def _cluster():
    lab, rng = Lab(nodes=1, start=False), inputs.seeded()
    proxy, agent, api = FaultyProxy(lab.api, 7000), lab.n1.agent, lab.api
    lab.restart_agents()
    pod = wired(lab, install_plugin(lab), "starter")

    def shape(what, *writes):
        def write_and_settle():
            inputs.in_parallel(operator.call, writes)
            lab.settle()

        _during(agent, pod, what, write_and_settle)

    shape("Nothing but the wait for the agent", lambda: None)
    wide = api.create(inputs.service(lab.namespace, 0))
    slices = [
        inputs.endpoints(wide, [f"10.42.{number + 10}.{host + 2}" for host in range(100)], f"-{number}")
        for number in range(20)
    ]
    shape("A Service gains 2,000 endpoints", *(partial(api.put, body) for body in slices))
    slices[0]["endpoints"].pop(0)
    shape("It loses its first", lambda: api.put(slices[0]))
    ranges = [f"100.{64 + number // 100}.{number % 100 * 2}.0/24" for number in range(1000)]
    shape("It gains 1,000 source ranges", lambda: api.patch(wide, {"spec": {"loadBalancerSourceRanges": ranges}}))
    shape("It loses one", lambda: api.patch(wide, {"spec": {"loadBalancerSourceRanges": ranges[1:]}}))

    old_backend, new_backend = lab.pod("a", serves=()), lab.pod("b", serves=())
    dns = lab.service("dns", "53/UDP", "54/UDP", families=["IPv4"])
    lab.endpoints(dns, old_backend)
    lab.n1.sysctl("netfilter/nf_conntrack_udp_timeout=600")
    with lab.client.entered():
        for source in range(1000):
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
                sock.bind(("", 20000 + source))
                for port in (53, *range(1000, 1099)):
                    sock.sendto(b"", (lab.n1.addresses[4], port))
    flows, deleted = lab.n1.run("conntrack", "-C").strip(), agent.metric("conntrack_deletions_total")

    def move():
        lab.endpoints(dns, new_backend)
        eventually(lambda: agent.metric("conntrack_deletions_total") >= deleted + 1000)

    shape(f"1,000 UDP flows move, among {flows} in conntrack", move)
    lab.n1.run("conntrack", "-F")

    crowd = lab.add_namespace()

    def create(number):
        body = api.create(inputs.pod(f"{crowd}/p{number}", "far", f"a{rng.randrange(50)}"))
        api.set_status(body, inputs.running(f"10.42.{40 + number // 250}.{number % 250 + 2}"))

    inputs.in_parallel(create, range(5000))
    lab.policy("crowd", {"app": "a"}, ingress=[{"from": [{"namespaceSelector": {"matchLabels": {"in": "yes"}}}]}])
    for value, verb in (("yes", "admits"), ("no", "shuts out")):
        change = {"metadata": {"labels": {"in": value}}}
        shape(
            f"A namespace relabel {verb} 5,000 pods", lambda change=change: api.patch(objects.namespace(crowd), change)
        )

    nodes = [
        objects.node(
            f"far{number}",
            [f"10.{100 + number // 250}.{number % 250}.0/24"],
            [f"172.20.{number // 250}.{number % 250}"],
        )
        for number in range(1000)
    ]
    shape("1,000 Nodes join", *(partial(api.create, node) for node in nodes))
    beat = {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]}
    shape("Each sends a heartbeat", *(partial(api.set_status, node, beat) for node in nodes))

    lab.restart_agents("--kubeconfig", api.kubeconfig("agent", 7000))
    proxy.set(410)
    time.sleep(0.5)
    proxy.set(None)
    _during(
        agent, pod, "A relist of all that after 410", lambda: eventually(lambda: agent.status()["synced"]), wait=False
    )
    proxy.close()
    lab.close()


def _folder(count):
    network, rng = LabNetwork(), inputs.seeded()
    node = network.add_node()
    folder = node.folder / "manifests"
    folder.mkdir()
    for number in range(count // 20):
        app, key = {"app": f"a{number}"}, f"ns{number % 20}/a{number}"
        pods = [
            objects.pod(f"{key}-{replica}", "far", app, addresses=[inputs.far_address(rng)]) for replica in range(18)
        ]
        for pod in pods:
            pod["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": f"a{number}", "controller": True}]
        policy = objects.policy(key, app, ingress=[{"from": [objects.pods(app=f"a{rng.randrange(count // 20)}")]}])
        documents = json.loads(json.dumps([*pods, policy, objects.service(key, 10000 + number, selector=app)]))
        (folder / f"a{number}.yaml").write_text(yaml.dump_all(documents, Dumper=yaml.CSafeDumper))
    agent = LabAgent(node, "--manifests", folder)
    show(f"A folder of {count} objects: start", f"{timed(agent.start):.0f} ms, {memory(agent.process):.0f} MiB")
    for arguments in (("matrix",), ("explain", "ns0/a0", "ns1/a1", "80")):
        took = timed(node.attempt, installed("nodegate"), *arguments, "--manifests", folder)
        show(f"A folder of {count} objects, {count // 20} workloads: {arguments[0]}", f"{took:.0f} ms")

    def edit():
        (folder / "new.yaml").write_text(json.dumps(objects.service("ns0/new", 9)))
        eventually(lambda: "tcp . 9 " in node.run("nft", "list set inet nodegate services_node4"))

    _during(agent, LabSandbox(node, "ns0/a0-0").wire(), f"A folder of {count} objects: one new file", edit)
    agent.stop()


def run():
    _cluster()
    for count in (1000, 10000):
        _folder(count)
