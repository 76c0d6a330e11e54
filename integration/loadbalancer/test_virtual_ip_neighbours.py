"""Virtual IPs beside other machines' addresses, other programs, and more than one interface."""

import contextlib
import ipaddress
import json
import time

import pytest

from integration.lab import packets
from integration.lab.cluster import answerer, eventually, reaches
from integration.lab.programs import GENERATIONS, NFT_1_1, name_of, replace_agent
from integration.lab.virtual_ips import (
    answering_macs,
    at_address,
    event_messages,
    from_pool,
    holder,
    holders,
    holders_of_all,
    served,
)
from nodegate.demo.netns import Netns

POOLS = (
    "lan=192.168.50.200-192.168.50.215,fd50::200/124",
    "crowded=192.168.50.60-192.168.50.63,fd50::60-fd50::63",
    "side=172.20.0.200-172.20.0.203,fd60::200-fd60::203",
    "apart=203.0.113.8/30",
)
LAB = {"flags": tuple(f"--address-pool={definition}" for definition in POOLS)}
ON_N1 = {"externalTrafficPolicy": "Local"}


@contextlib.contextmanager
def changed(machine, *commands):
    """Each command of `ip` has `{}` where `add`, and afterwards `delete`, belongs."""
    machine.ip(*(command.format("add") for command in commands))
    try:
        yield
    finally:
        machine.ip(*(command.format("delete") for command in reversed(commands)))


def addresses_of_eth0(node, family):
    return json.loads(node.run("ip", "-json", f"-{family}", "address", "show", "eth0"))[0]["addr_info"]


def kubernetes_choice(node, family):
    """apimachinery's ChooseHostInterface: the first global address of the default route's interface."""
    listed = (entry["local"] for entry in addresses_of_eth0(node, family))
    return next(address for address in listed if not ipaddress.ip_address(address).is_link_local)


def flannel_choice(node, family):
    """flannel's compareAddrs: global before link-local, then permanent before leased, and never deprecated."""
    usable = [entry for entry in addresses_of_eth0(node, family) if not entry.get("deprecated")]
    return min(usable, key=lambda entry: (ipaddress.ip_address(entry["local"]).is_link_local, "dynamic" in entry))[
        "local"
    ]


def test_flannel_and_kubernetes_still_pick_a_dhcp_nodes_own_address(lab):
    node = lab.n1
    own = (f"{node.addresses[4]}/24", f"{node.addresses[6]}/64")
    node.ip(*(f"address change {address} dev eth0 valid_lft 3600 preferred_lft 3600" for address in own))
    try:
        _, addresses = served(lab, **ON_N1, **from_pool("lan"))
        eventually(lambda: holders_of_all(lab, addresses), {address: [node] for address in addresses})
        for family, address in node.addresses.items():
            assert (kubernetes_choice(node, family), flannel_choice(node, family)) == (address, address)
        assert not any(address in node.run("ip", "address") for address in addresses)
    finally:
        node.ip(*(f"address change {address} dev eth0 valid_lft forever preferred_lft forever" for address in own))


def test_the_addresses_of_a_nodes_program_and_of_another_machine_are_skipped(lab):
    kube_vip = ("address {} 192.168.50.60/32 dev eth0", "address {} fd50::60/128 dev eth0")
    printer = ("address {} 192.168.50.61/24 dev eth0", "address {} fd50::61/64 dev eth0")
    with changed(lab.n1, *kube_vip), changed(lab.client, *printer):
        lab.servers.serve(lab.n1, "control-plane", 6443)

        def control_plane():
            return reaches(lab.n2, "192.168.50.60", 6443).server, reaches(lab.stranger, "fd50::60", 6443).server

        with packets.Repeating(control_plane, 0.05) as calls:
            service, addresses = served(lab, **from_pool("crowded"))
            assert addresses == ["192.168.50.62", "fd50::62"]
            skipped = sorted(event_messages(lab, service, "AddressSkipped"))
            assert [message.split()[0] for message in skipped] == [
                "192.168.50.60",
                "192.168.50.61",
                "fd50::60",
                "fd50::61",
            ]
            assert "another program on node n1" in skipped[0] and packets.mac_of(lab.client) in skipped[1]

            insistent = lab.service("insistent", 6443, **at_address("192.168.50.60"))
            eventually(lambda: lab.condition(insistent).get("reason"), "AddressInUse")
            assert lab.published(insistent) == []
            lab.api.delete(service)
            eventually(lambda: holders(lab, "192.168.50.62"), [])
        assert set(calls.results) == {("control-plane", "control-plane")}
    eventually(lambda: lab.published(insistent), ["192.168.50.60"])


def test_a_holder_yields_to_a_machine_that_takes_its_address_and_returns_when_that_goes(lab):
    service, (address,) = served(lab, **at_address("192.168.50.209"))
    holder(lab, address)
    with changed(lab.client, f"address {{}} {address}/32 dev eth0"):
        eventually(lambda: holders(lab, address), [packets.mac_of(lab.client)])
        eventually(lambda: lab.condition(service)["reason"], "AddressInUse")
        assert lab.published(service) == [address]
        lab.servers.serve(lab.client, "control-plane", 6443)
        assert [reaches(caller, address, 6443).server for caller in (lab.n2, lab.sandboxes[0])] == ["control-plane"] * 2
    eventually(lambda: answerer(lab.stranger, address, 80), "web")


@contextlib.contextmanager
def side_network(node):
    """A second network, on which the node has routes and no address. Yields a machine on it."""
    machine = Netns()
    machine.addresses = {4: "172.20.0.9", 6: "fd60::9"}
    node.ip(f"link add eth1 type veth peer eth0 netns {machine.path}", "link set eth1 up")
    machine.ip("address add 172.20.0.9/24 dev eth0", "address add fd60::9/64 dev eth0", "link set eth0 up")
    machine.ip("route add default dev eth0")
    node.ip("route add 172.20.0.0/24 dev eth1", "route add fd60::/64 dev eth1")
    try:
        yield machine
    finally:
        node.ip("link delete eth1")
        machine.close()


def test_a_pool_on_an_interface_with_a_route_and_no_address_is_announced_there_and_nowhere_else(lab):
    with side_network(lab.n1) as machine:
        service, addresses = served(lab, **from_pool("side"))
        for address in addresses:
            eventually(lambda address=address: answerer(machine, address, 80), "web")
        eventually(lambda: lab.condition(service)["message"].count("node n1 on interface eth1"), 2)
        assert holders_of_all(lab, addresses) == {address: [] for address in addresses}
    eventually(lambda: lab.condition(service)["reason"], "NoInterface")
    second, more_addresses = served(lab, "second", **from_pool("side"))
    eventually(lambda: lab.condition(second)["reason"], "NoInterface")
    time.sleep(1.5)  # Longer than any node waits before it takes an address.
    assert not any(holders_of_all(lab, addresses + more_addresses).values())


def test_a_pool_on_no_nodes_network_is_announced_on_the_uplink_even_within_dockers_range(lab):
    docker = ("link {} docker0 up type bridge", "address {} 203.0.113.1/24 dev docker0")
    with changed(lab.client, "route {} 203.0.113.8/30 dev eth0"), changed(lab.n1, *docker), changed(lab.n2, *docker):
        _, (address,) = served(lab, families=["IPv4"], **from_pool("apart"))
        eventually(lambda: answerer(lab.client, address, 80), "web")


def test_two_interfaces_on_one_network_cause_no_release_and_stand_in_for_each_other(lab):
    node, switch = lab.n1, lab.network.switch
    switch.ip(f"link add second type veth peer eth1 netns {node.path}", "link set second master switch up")
    node.ip(
        "address add 192.168.50.31/24 dev eth1 metric 600",
        "address add fd50::31/64 dev eth1 metric 600",
        "link set eth1 up",
    )
    try:
        _, addresses = served(lab, **ON_N1, **from_pool("lan"))
        holder(lab, addresses[0])
        holder(lab, addresses[1])
        log_start = len(node.agent.log)
        with packets.Repeating(lambda: holders_of_all(lab, addresses)) as watch:
            time.sleep(5)
        assert all(found == {address: [node] for address in addresses} for found in watch.results)
        assert "no longer answers" not in node.agent.log[log_start:]

        switch.ip(f"link set {node.switch_interface} down")
        second_mac = packets.mac_of(node, "eth1")
        eventually(lambda: answering_macs(lab.stranger, addresses), {address: {second_mac} for address in addresses})
    finally:
        switch.ip(f"link set {node.switch_interface} up", "link delete second")


def test_the_condition_says_why_no_node_can_hold_an_address(lab):
    service, _ = served(lab, backends=[], **ON_N1, **from_pool("lan"))
    eventually(
        lambda: (lab.condition(service)["status"], lab.condition(service)["reason"]), ("False", "NoLocalEndpoint")
    )
    assert "node n1: it has no ready endpoint" in lab.condition(service)["message"]
    assert sum(node.agent.metric("address_served") for node in lab.nodes) == 0
    lab.endpoints(service, lab.pod("web"))
    eventually(lambda: lab.condition(service)["reason"], "Serving")
    eventually(lambda: sum(node.agent.metric("address_served") for node in lab.nodes), 2)


def test_strict_arp_and_a_strict_reverse_path_change_nothing_even_with_no_agent(lab):
    settings = ("ipv4/conf/all/arp_ignore={}", "ipv4/conf/all/arp_announce={}", "ipv4/conf/all/rp_filter={}")
    lab.n1.sysctl(*(setting.format(1) for setting in settings))
    try:
        _, addresses = served(lab, **ON_N1, **from_pool("lan"))
        eventually(lambda: holders_of_all(lab, addresses), {address: [lab.n1] for address in addresses})
        lab.n1.agent.stop()
        lab.client.ip("neighbour flush all")
        assert [reaches(lab.client, address, 80).server for address in addresses] == ["web", "web"]
        # A client checks its cache by asking the address itself.
        lab.client.ip(f"neighbour change {addresses[1]} dev eth0 lladdr {packets.mac_of(lab.n1)} nud probe")
        eventually(lambda: "REACHABLE" in lab.client.run("ip", "neighbour", "show", addresses[1]), seconds=2)
    finally:
        lab.n1.sysctl(*(setting.format(0) for setting in settings))


@pytest.mark.parametrize("generation", GENERATIONS, ids=name_of)
def test_the_table_comes_back_after_a_flush_and_each_nft_can_load_its_own_listing(lab, generation):
    replace_agent(lab, lab.n1, NFT_1_1.nodegate)  # As in the image.
    _, addresses = served(lab, **ON_N1, **from_pool("lan"))
    holder(lab, addresses[0])
    holder(lab, addresses[1])
    lab.n1.run(generation.nft, "flush ruleset netdev")
    eventually(lambda: addresses[0] in lab.n1.run(generation.nft, "list ruleset netdev"))
    lab.n1.agent.stop()
    listing = lab.n1.run(generation.nft, "list ruleset netdev")
    lab.n1.run(generation.nft, "-f", "-", input=f"flush ruleset netdev\n{listing}")
    assert holders_of_all(lab, addresses) == {address: [lab.n1] for address in addresses}


def test_turning_the_load_balancer_off_leaves_nothing_that_answers(lab):
    _, addresses = served(lab, **ON_N1, **from_pool("lan"))
    holder(lab, addresses[1])
    lab.restart_agents("--load-balancer=off")
    eventually(lambda: holders_of_all(lab, addresses), {address: [] for address in addresses})
    assert lab.n1.run("cat", "/proc/sys/net/ipv6/conf/eth0/proxy_ndp") == "0\n"
    assert lab.n1.run("ip", "neighbour", "show", "proxy") == ""
