"""The demo's network, with an overlay between the nodes as flannel builds it; and the same on other kinds of link."""

from nodegate.demo.network import Network

CLUSTER_CIDRS = {4: "10.42.0.0/16", 6: "fd42::/48"}


class LabNetwork(Network):
    """With flannel's default backend, VXLAN."""

    def add_node(self):
        """Return a new node, whose pods can reach those of every other node."""
        other_nodes = list(self.nodes)
        node = super().add_node()
        self._add_overlay(node)
        for other in other_nodes:
            self._route_to_pods(node, other)
            self._route_to_pods(other, node)
        return node

    def _add_overlay(self, node):
        node.ip(
            f"link add flannel.1 address {_overlay_mac(node)} type vxlan id 1 dstport 8472 dev eth0 nolearning",
            *(f"address add {address} dev flannel.1" for address in node.networks.values()),
            "link set flannel.1 up",
        )

    def _route_to_pods(self, node, remote_node):
        mac = _overlay_mac(remote_node)
        node.run("bridge", "fdb", "append", mac, "dev", "flannel.1", "dst", remote_node.addresses[4])
        for gateway, cidr in zip(remote_node.networks.values(), remote_node.pod_cidrs, strict=True):
            node.ip(
                f"neighbour add {gateway} lladdr {mac} dev flannel.1 nud permanent",
                f"route add {cidr} via {gateway} dev flannel.1 onlink",
            )


def _overlay_mac(node):
    return f"02:42:00:00:00:{node.index:02x}"


class VlanNetwork(LabNetwork):
    """Each node's eth0 is a VLAN on top of an interface named trunk. The switch takes the tag off."""

    VLAN_ID = 7

    def _add_overlay(self, node):
        cable, node.switch_interface = node.switch_interface, f"vlan{node.number}"
        self.switch.ip(
            f"link set {cable} nomaster",
            f"link add link {cable} name {node.switch_interface} type vlan id {self.VLAN_ID}",
            f"link set {node.switch_interface} master switch up",
        )
        node.ip(
            "address flush dev eth0",
            "link set eth0 down",
            "link set eth0 name trunk",
            "link set trunk up",
            f"link add link trunk name eth0 type vlan id {self.VLAN_ID}",
            f"address add {node.addresses[4]}/24 dev eth0",
            f"address add {node.addresses[6]}/64 dev eth0",
            "link set eth0 up",
            "route replace default via 192.168.50.1",
            "route replace default via fd50::1",
        )
        super()._add_overlay(node)


class WireGuardNetwork(LabNetwork):
    """With flannel's backend wireguard-native: a tunnel for each family, and one route for the whole cluster."""

    TUNNELS = (("flannel-wg", 4, 51820), ("flannel-wg-v6", 6, 51821))  # Name, IP version, UDP port.

    def _add_overlay(self, node):
        private_key, node.public_key = wireguard_keys(node)
        for name, version, port in self.TUNNELS:
            node.ip(f"link add {name} mtu 1420 type wireguard")
            node.run("wg", "set", name, "listen-port", port, "private-key", "/dev/stdin", input=private_key)
            node.ip(
                f"address add {node.networks[version]} dev {name}",
                f"link set {name} up",
                f"route add {CLUSTER_CIDRS[version]} dev {name}",
            )

    def _route_to_pods(self, node, remote_node):
        for (name, version, port), cidr in zip(self.TUNNELS, remote_node.pod_cidrs, strict=True):
            address = remote_node.addresses[version]
            endpoint = f"[{address}]:{port}" if version == 6 else f"{address}:{port}"
            node.run("wg", "set", name, "peer", remote_node.public_key, "endpoint", endpoint, "allowed-ips", cidr)


def wireguard_keys(netns):
    """Return a new private key and its public key."""
    private_key = netns.run("wg", "genkey").strip()
    return private_key, netns.run("wg", "pubkey", input=private_key).strip()
