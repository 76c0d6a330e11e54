"""Throwaway nodes and clients on one switch, with an overlay between the nodes as flannel builds it."""

import shutil
import tempfile
from pathlib import Path

from . import isolation
from .netns import Netns


class Machine(Netns):
    """Something on the switch."""

    def __init__(self, network: Network, number: int) -> None:
        super().__init__()
        self.number = number
        self.addresses = {4: f"192.168.50.{number}", 6: f"fd50::{number}"}
        self.port = f"port{number}"
        network.switch.ip(
            f"link add {self.port} type veth peer eth0 netns {self.path}", f"link set {self.port} master switch up"
        )
        own = (f"address add {self.addresses[4]}/24 dev eth0", f"address add {self.addresses[6]}/64 dev eth0")
        self.ip("link set lo up", *own, "link set eth0 up")


class Node(Machine):
    def __init__(self, network: Network, index: int) -> None:
        super().__init__(network, 10 + index)
        self.name = f"n{index}"
        self.folder = network.folder / self.name
        self.run_dir = self.folder / "run"
        self.folder.mkdir()
        self.networks = {4: f"10.42.{index}.0", 6: f"fd42:0:0:{index}::"}
        self.pod_cidrs = [f"{self.networks[4]}/24", f"{self.networks[6]}/64"]
        self.overlay_mac = f"02:42:00:00:00:{index:02x}"
        self.sysctl("ipv4/ip_forward=1", "ipv6/conf/all/forwarding=1")
        self.ip(
            f"link add flannel.1 address {self.overlay_mac} type vxlan id 1 dstport 8472 dev eth0 nolearning",
            *(f"address add {each} dev flannel.1" for each in self.networks.values()),
            "link set flannel.1 up",
            "route add default via 192.168.50.1",
            "route add default via fd50::1",
        )
        self.masquerade()

    def masquerade(self) -> None:
        rules = (
            f"{ip} saddr {cluster} {ip} daddr != {{ {cluster}, {multicast} }} masquerade fully-random\n"
            f"{ip} saddr != {cluster} {ip} daddr {cluster} {ip} daddr != {own} masquerade fully-random\n"
            for ip, cluster, multicast, own in (
                ("ip", "10.42.0.0/16", "224.0.0.0/3", self.pod_cidrs[0]),
                ("ip6", "fd42::/48", "fe00::/7", self.pod_cidrs[1]),
            )
        )
        chain = f"chain postrouting {{ type nat hook postrouting priority 100;\n{''.join(rules)} }}"
        self.run("nft", "-f", "-", input=f"table inet flannel {{\n{chain}\n}}")

    def reach(self, other: Node) -> None:
        entry = f"fdb append {other.overlay_mac} dev flannel.1 dst {other.addresses[4]}"
        self.run("bridge", *entry.split())
        for gateway, cidr in zip(other.networks.values(), other.pod_cidrs, strict=True):
            neighbour = f"neighbour add {gateway} lladdr {other.overlay_mac} dev flannel.1 nud permanent"
            self.ip(neighbour, f"route add {cidr} via {gateway} dev flannel.1 onlink")


class Network:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=isolation.scratch()))
        self.switch = Netns()
        self.nodes: list[Node] = []
        self.clients: list[Machine] = []
        self.switch.ip(
            "link set lo up",
            "link add switch address 02:50:00:00:00:01 type bridge mcast_snooping 0",
            "address add 192.168.50.1/24 dev switch",
            "address add fd50::1/64 dev switch",
            "link set switch up",
        )

    def add_node(self) -> Node:
        node = Node(self, len(self.nodes) + 1)
        for other in self.nodes:
            node.reach(other)
            other.reach(node)
        self.nodes.append(node)
        return node

    def add_client(self) -> Machine:
        self.clients.append(Machine(self, 100 + len(self.clients)))
        return self.clients[-1]

    def close(self) -> None:
        for each in (*self.nodes, *self.clients, self.switch):
            each.close()
        shutil.rmtree(self.folder, ignore_errors=True)
