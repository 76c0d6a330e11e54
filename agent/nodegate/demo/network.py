"""Throwaway nodes and clients on one switch."""

import shutil
import tempfile
from pathlib import Path

from . import isolation
from .netns import Netns

# A machine's number is the last part of its addresses.
_NODE_NUMBER_OFFSET = 10
_FIRST_CLIENT_NUMBER = 100


class Machine(Netns):
    """A node or a client on the switch. `addresses` is keyed by IP version."""

    def __init__(self, network: Network, number: int) -> None:
        super().__init__()
        self.number = number
        self.addresses = {4: f"192.168.50.{number}", 6: f"fd50::{number}"}
        self.switch_interface = f"machine{number}"
        network.switch.ip(
            f"link add {self.switch_interface} type veth peer eth0 netns {self.path}",
            f"link set {self.switch_interface} master switch up",
        )
        self.ip(
            "link set lo up",
            f"address add {self.addresses[4]}/24 dev eth0",
            f"address add {self.addresses[6]}/64 dev eth0",
            "link set eth0 up",
        )


class Node(Machine):
    def __init__(self, network: Network, index: int) -> None:
        super().__init__(network, _NODE_NUMBER_OFFSET + index)
        self.index = index
        self.name = f"n{index}"
        self.folder = network.folder / self.name
        self.run_dir = self.folder / "run"
        self.folder.mkdir()
        self.networks = {4: f"10.42.{index}.0", 6: f"fd42:0:0:{index}::"}
        self.pod_cidrs = [f"{self.networks[4]}/24", f"{self.networks[6]}/64"]
        self.sysctl("ipv4/ip_forward=1", "ipv6/conf/all/forwarding=1")
        self.ip("route add default via 192.168.50.1", "route add default via fd50::1")
        self.masquerade()

    def masquerade(self) -> None:
        """Add flannel's NAT rules: for pods that call the outside, and for outsiders that call another node's pods."""
        ipv4_cidr, ipv6_cidr = self.pod_cidrs
        rules = ""
        for family, cluster, multicast, own in (
            ("ip", "10.42.0.0/16", "224.0.0.0/3", ipv4_cidr),
            ("ip6", "fd42::/48", "fe00::/7", ipv6_cidr),
        ):
            outbound = f"{family} saddr {cluster} {family} daddr != {{ {cluster}, {multicast} }}"
            inbound = f"{family} saddr != {cluster} {family} daddr {cluster} {family} daddr != {own}"
            rules += f"{outbound} masquerade fully-random\n{inbound} masquerade fully-random\n"
        chain = f"chain postrouting {{ type nat hook postrouting priority 100;\n{rules} }}"
        self.run("nft", "-f", "-", input=f"table inet flannel {{\n{chain}\n}}")


class Network:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=isolation.scratch_folder()))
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
        self.nodes.append(node)
        return node

    def add_client(self) -> Machine:
        client = Machine(self, _FIRST_CLIENT_NUMBER + len(self.clients))
        self.clients.append(client)
        return client

    def close(self) -> None:
        for netns in (*self.nodes, *self.clients, self.switch):
            netns.close()
        shutil.rmtree(self.folder, ignore_errors=True)
