"""What each path costs a packet. Every path has a node of its own, and the paths take turns."""

import statistics
from pathlib import Path
from typing import NamedTuple

from integration.lab.cluster import Lab, answerer, eventually
from nodegate.demo.isolation import plugin_folder
from nodegate.demo.netns import Netns
from tests import objects

from .measure import show

PORTS = (80, "80/UDP")
_COUNTS = {"udp": 30000, "connect": 1500, "bulk": 2000}
_BITS_PER_BULK_WRITE = 8 * 65536
_POOL_LABEL = "svccontroller.k3s.cattle.io/lbpool"
_KUBE_PROXY_PATHS = ("klipper", "kube-proxy iptables", "kube-proxy nftables")
_NODEGATE_PATHS = ("nftables path", "fast path")
_FIFTY_POLICIES = "pod to pod, 50 policies"  # Its policies admit TCP alone.


class PacketPath(NamedTuple):
    client: Netns
    server: Netns
    address: str
    port: int


def pod_to_pod(client, server):
    return PacketPath(client, server, server.addresses[4], 8080)


def client_of(node, address):
    """A client on a bare veth, so that the switch's cost is in no figure."""
    client = Netns()
    node.ip(
        f"link add uplink type veth peer eth0 netns {client.path}",
        f"address add {address}/24 dev uplink",
        "link set uplink up",
    )
    client.ip(f"address add {address}00/24 dev eth0", "link set eth0 up", f"route add default via {address}")
    return client


def _klipper(lab, node, pod):
    """A host port into a pod, which translates to the ClusterIP and masquerades."""
    cluster_ip = lab.service("klipper", *PORTS, backends=[pod], type="ClusterIP")["spec"]["clusterIP"]
    svclb = lab.declare("svclb", node).wire()
    mappings = [{"hostPort": 80, "containerPort": 80, "protocol": protocol} for protocol in ("tcp", "udp")]
    svclb.call(plugin_folder() / "portmap", "ADD", {"type": "portmap", "runtimeConfig": {"portMappings": mappings}})
    svclb.sysctl("ipv4/ip_forward=1")
    for protocol in ("tcp", "udp"):
        svclb.run(*f"iptables -t nat -I PREROUTING -p {protocol} --dport 80 -j DNAT --to {cluster_ip}:80".split())
        svclb.run(*f"iptables -t nat -I POSTROUTING -d {cluster_ip} -p {protocol} -j MASQUERADE".split())


def _wait_until_served(lab, pod, client, address):
    lab.serve(pod, 8080)
    eventually(lambda: answerer(client, address, 80), pod.name, seconds=60)
    lab.servers.stop(pod)  # The measuring program is its own server.


def _serve_by_nodegate(lab, node, name):
    """Return the Service's backend."""
    flags = ("--fast-path", "on") if name == "fast path" else ()
    lab.restart_agents(*flags, nodes=[node])
    pod = lab.pod(f"web-{node.name}", node, {"app": "web"}, serves=())
    lab.service(node.name, *PORTS, backends=[pod], labels={_POOL_LABEL: node.name})
    return pod


def _serve_by_kube_proxy(lab, node, name, address):
    """Return the Service's backend."""
    pod = lab.declare(f"web-{node.name}", node, {}).wire()
    lab.start_kube_proxy(node, "nftables" if name == "kube-proxy nftables" else "iptables")
    if name == "klipper":
        _klipper(lab, node, pod)
    else:
        service = lab.service(node.name, *PORTS, backends=[pod], loadBalancerClass="example.com/other")
        lab.api.set_status(service, {"loadBalancer": {"ingress": [{"ip": address, "ipMode": "VIP"}]}})
    return pod


def _paths_beside_50_policies(lab, caller):
    """Only the last policy admits the caller."""
    for number in range(50):
        app = caller.name if number == 49 else f"x{number}"
        rule = {"from": [objects.pods(app=app)], "ports": [{"port": 8080}]}
        lab.policy(f"p{number:02}", {"app": "guarded"}, ingress=[rule])
    return {
        _FIFTY_POLICIES: pod_to_pod(caller, lab.pod("guarded", caller.node, serves=())),
        "pod to pod, no policy": pod_to_pod(caller, lab.pod("open", caller.node, serves=())),
    }


def _paths(lab):
    bare = Netns()
    paths = {"bare veth": PacketPath(client_of(bare, "172.16.0.1"), bare, "172.16.0.1", 8080)}
    lab.policy("web", {"app": "web"}, ingress=[{"ports": [{"port": 8080}, {"port": 8080, "protocol": "UDP"}]}])
    for node, name in zip(lab.nodes, _KUBE_PROXY_PATHS + _NODEGATE_PATHS, strict=True):
        address = f"172.16.{node.number}.1"
        client = client_of(node, address)
        lab.api.set_status(node.object, {"addresses": [{"type": "InternalIP", "address": address}]})
        for other in lab.nodes:  # If the agents could not reach each other, new pods would be quarantined.
            if other is not node:
                other.ip(f"route add {address} via {node.addresses[4]}")
        lab.api.patch(node.object, {"metadata": {"labels": {_POOL_LABEL: node.name}}})
        if name in _NODEGATE_PATHS:
            pod = _serve_by_nodegate(lab, node, name)
            paths[f"pod to pod, policed, {name}"] = pod_to_pod(lab.pod(f"near-{node.name}", node, serves=()), pod)
        else:
            pod = _serve_by_kube_proxy(lab, node, name, address)
            if name == "kube-proxy nftables":
                paths["pod to pod, no policy, kube-proxy"] = pod_to_pod(lab.declare("near", node).wire(), pod)
        _wait_until_served(lab, pod, client, address)
        paths[name] = PacketPath(client, pod, address, 80)
    return paths | _paths_beside_50_policies(lab, paths["pod to pod, policed, nftables path"].client)


def build_program(lab):
    program = lab.network.folder / "round_trips"
    lab.n1.run("gcc", "-O2", "-o", program, Path(__file__).with_name("round_trips.c"))
    return program


def run():
    lab = Lab(nodes=5, start=False)
    program, paths, costs = build_program(lab), _paths(lab), {}
    for _ in range(9):
        # On the klipper path, a connection that reuses the ports of a closed one can miss its DNAT, and hang.
        for node in lab.nodes:
            node.run("conntrack", "--flush")
        for mode, count in _COUNTS.items():
            for name, (client, server, address, port) in paths.items():
                if mode != "udp" or name != _FIFTY_POLICIES:
                    cost = float(lab.n1.run(program, client.path, server.path, address, port, mode, count))
                    costs.setdefault((name, mode), []).append(cost)
    median = {key: statistics.median(samples) for key, samples in costs.items()}
    added = {name: median[name, "udp"] - median["bare veth", "udp"] for name in paths if (name, "udp") in median}
    show("One UDP round trip over a bare veth", f"{median['bare veth', 'udp']:.0f} ns")
    for name in paths:
        gigabits = _BITS_PER_BULK_WRITE / median[name, "bulk"]
        rates = f"{1e9 / median[name, 'connect']:.0f} connections/s, {gigabits:.1f} Gbit/s"
        show(name, (f"+{added[name]:.0f} ns, " if name in added else "") + rates)
    best = min(added["kube-proxy iptables"], added["kube-proxy nftables"])
    for name in _NODEGATE_PATHS:
        show(
            f"{name} over the better kube-proxy; over klipper",
            f"{added[name] / best:.2f}; {added[name] / added['klipper']:.2f}",
        )
    for one, other in (("fast path", "nftables path"), (_FIFTY_POLICIES, "pod to pod, no policy")):
        show(f"New connection: {one} over {other}", f"{median[one, 'connect'] / median[other, 'connect']:.2f}")
    lab.close()
