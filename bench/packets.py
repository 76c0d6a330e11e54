"""What each path costs a packet. Every path has a node of its own, and the paths take turns."""

import statistics
from pathlib import Path

from integration.lab.cluster import Lab, answerer, eventually
from nodegate.demo.isolation import plugin_folder
from nodegate.demo.netns import Netns
from tests import objects

from .measure import show

PORTS = (80, "80/UDP")
_COUNTS = {"udp": 30000, "connect": 1500, "bulk": 2000}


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
    mappings = [{"hostPort": 80, "containerPort": 80, "protocol": each} for each in ("tcp", "udp")]
    svclb.call(plugin_folder() / "portmap", "ADD", {"type": "portmap", "runtimeConfig": {"portMappings": mappings}})
    svclb.sysctl("ipv4/ip_forward=1")
    for protocol in ("tcp", "udp"):
        svclb.run(*f"iptables -t nat -I PREROUTING -p {protocol} --dport 80 -j DNAT --to {cluster_ip}:80".split())
        svclb.run(*f"iptables -t nat -I POSTROUTING -d {cluster_ip} -p {protocol} -j MASQUERADE".split())


def _paths(lab):
    bare, names = Netns(), ("klipper", "kube-proxy iptables", "kube-proxy nftables", "nftables path", "fast path")
    paths = {"bare veth": (client_of(bare, "172.16.0.1"), bare, "172.16.0.1", 8080)}
    lab.policy("web", {"app": "web"}, ingress=[{"ports": [{"port": 8080}, {"port": 8080, "protocol": "UDP"}]}])
    for node, name in zip(lab.nodes, names, strict=True):
        client = client_of(node, address := f"172.16.{node.number}.1")
        lab.api.set_status(node.object, {"addresses": [{"type": "InternalIP", "address": address}]})
        lab.api.patch(node.object, {"metadata": {"labels": {"svccontroller.k3s.cattle.io/lbpool": node.name}}})
        if name.endswith("path"):
            lab.restart_agents(*("--fast-path", "on") * (name == "fast path"), nodes=[node])
            pod = lab.pod(f"web-{node.name}", node, {"app": "web"}, ())
            lab.service(node.name, *PORTS, backends=[pod], labels={"svccontroller.k3s.cattle.io/lbpool": node.name})
            pair = lab.pod(f"near-{node.name}", node, serves=()), pod, pod.addresses[4], 8080
            paths[f"pod to pod, policed, {name}"] = pair
        else:
            pod = lab.declare(f"web-{node.name}", node, {}).wire()
            lab.start_kube_proxy(node, "nftables" if name.endswith("nftables") else "iptables")
            if name == "klipper":
                _klipper(lab, node, pod)
            else:
                service = lab.service(node.name, *PORTS, backends=[pod], loadBalancerClass="example.com/other")
                lab.api.set_status(service, {"loadBalancer": {"ingress": [{"ip": address, "ipMode": "VIP"}]}})
            if name == "kube-proxy nftables":
                paths["pod to pod, no policy, kube-proxy"] = (
                    lab.declare("near", node).wire(),
                    pod,
                    pod.addresses[4],
                    8080,
                )
        lab.serve(pod, 8080)
        eventually(lambda target=(client, address): answerer(*target, 80), seconds=60, expected=f"web-{node.name}")
        lab.servers.stop(pod)
        paths[name] = client, pod, address, 80
    node, caller = lab.nodes[3], paths["pod to pod, policed, nftables path"][0]
    for number in range(50):
        rule = {
            "from": [objects.pods(app=f"near-{node.name}" if number == 49 else f"x{number}")],
            "ports": [{"port": 8080}],
        }
        lab.policy(f"p{number:02}", {"app": "guarded"}, ingress=[rule])
    for name in ("guarded", "open"):
        pod = lab.pod(name, node, serves=())
        paths[f"pod to pod, {'50 policies' if name == 'guarded' else 'no policy'}"] = (
            caller,
            pod,
            pod.addresses[4],
            8080,
        )
    return paths


def build_program(lab):
    program = lab.network.folder / "round_trips"
    lab.n1.run("gcc", "-O2", "-o", program, Path(__file__).with_name("round_trips.c"))
    return program


def run():
    lab = Lab(nodes=5, start=False)
    program, paths, costs = build_program(lab), _paths(lab), {}
    for _ in range(9):
        for mode, count in _COUNTS.items():
            for name, (client, server, address, port) in paths.items():
                if mode != "udp" or "50" not in name:
                    cost = float(lab.n1.run(program, client.path, server.path, address, port, mode, count))
                    costs.setdefault((name, mode), []).append(cost)
    median = {key: statistics.median(each) for key, each in costs.items()}
    added = {name: median[name, "udp"] - median["bare veth", "udp"] for name in paths if (name, "udp") in median}
    show("One UDP round trip over a bare veth", f"{median['bare veth', 'udp']:.0f} ns")
    for name in paths:
        rates = f"{1e9 / median[name, 'connect']:.0f} connections/s, {8 * 65536 / median[name, 'bulk']:.1f} Gbit/s"
        show(name, (f"+{added[name]:.0f} ns, " if name in added else "") + rates)
    best = min(added["kube-proxy iptables"], added["kube-proxy nftables"])
    for name in ("nftables path", "fast path"):
        show(
            f"{name} over the better kube-proxy; over klipper",
            f"{added[name] / best:.2f}; {added[name] / added['klipper']:.2f}",
        )
    for one, other in (("fast path", "nftables path"), ("pod to pod, 50 policies", "pod to pod, no policy")):
        show(f"New connection: {one} over {other}", f"{median[one, 'connect'] / median[other, 'connect']:.2f}")
    lab.close()
