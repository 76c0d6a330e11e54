"""The demo's network, with a VXLAN overlay between the nodes as flannel builds it."""

from nodegate.demo.network import Network


class LabNetwork(Network):
    def add_node(self):
        """Return a new node, whose pods can reach those of every other node."""
        other_nodes = list(self.nodes)
        node = super().add_node()
        node.ip(
            f"link add flannel.1 address {_overlay_mac(node)} type vxlan id 1 dstport 8472 dev eth0 nolearning",
            *(f"address add {address} dev flannel.1" for address in node.networks.values()),
            "link set flannel.1 up",
        )
        for other in other_nodes:
            _route_to_pods(node, other)
            _route_to_pods(other, node)
        return node


def _overlay_mac(node):
    return f"02:42:00:00:00:{node.index:02x}"


def _route_to_pods(node, remote_node):
    mac = _overlay_mac(remote_node)
    node.run("bridge", "fdb", "append", mac, "dev", "flannel.1", "dst", remote_node.addresses[4])
    for gateway, cidr in zip(remote_node.networks.values(), remote_node.pod_cidrs, strict=True):
        node.ip(
            f"neighbour add {gateway} lladdr {mac} dev flannel.1 nud permanent",
            f"route add {cidr} via {gateway} dev flannel.1 onlink",
        )
