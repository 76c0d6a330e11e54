"""What the kernel does for virtual IPs by itself: it answers, obeys an eviction, and drops routes at a breaker."""

import contextlib
import time
import types
from pathlib import Path

import pytest

from integration.lab import packets
from integration.lab.cluster import eventually
from integration.lab.neighbours import chain, foreign_table
from integration.lab.virtual_ips import answering_macs
from nodegate.demo.network import Network
from nodegate_dataplane import breaker_packet, teardown
from nodegate_dataplane.layer2.responder import Responder
from nodegate_dataplane.layer2.segment import Segment
from nodegate_dataplane.netlink import breakers, links, routes
from nodegate_dataplane.netlink.breakers import Breaker
from nodegate_dataplane.nft.library import Nft

ADDRESSES = ["192.168.50.200", "fd50::200"]
OURS, THEIRS = b"our tag.", b"not ours"


@pytest.fixture
def machines():
    with contextlib.closing(Network()) as network:
        yield types.SimpleNamespace(node=network.add_node(), client=network.add_client())


def link_named(name):
    return next(link for link in links.links() if link.name == name)


def answer_on(node, interface):
    with node.entered():
        responder = Responder(link_named(interface), OURS, Nft(), Path("/"))
        responder.build(ADDRESSES)
        responder.mend_proxies(ADDRESSES)
        responder.enable_proxies()
    return responder


def answered_by(machine, *macs):
    eventually(lambda: answering_macs(machine, ADDRESSES), {address: set(macs) for address in ADDRESSES})


@pytest.mark.parametrize("uplink", ["eth0", "br0"])
def test_it_answers_until_its_own_cluster_evicts_it(machines, uplink):
    node, client = machines.node, machines.client
    if uplink == "br0":
        node.ip(
            "link add br0 type bridge",
            "link set eth0 master br0",
            "link set br0 up",
            "route add fd50::/64 dev br0 metric 1",
        )
    mac, responder = packets.mac_of(node, uplink), answer_on(node, uplink)
    answered_by(client, mac)
    with client.entered(), contextlib.closing(Segment(link_named("eth0"))) as segment:
        for address in ADDRESSES:
            segment.evict(address, mac, THEIRS)
            segment.evict(address, "02:00:00:00:00:99", OURS)
        answered_by(client, mac)
        for address in ADDRESSES:
            segment.evict(address, mac, OURS)
    answered_by(client)
    assert responder.evicted() == set(ADDRESSES)
    responder.change_evictions(added=(), removed=ADDRESSES)
    answered_by(client, mac)
    client.ip(f"neighbour replace {ADDRESSES[1]} dev eth0 lladdr {mac} nud probe")
    eventually(lambda: "REACHABLE" in client.run("ip", "neighbour", "show", ADDRESSES[1]))
    with node.entered():
        teardown.remove_virtual_ips(Path("/"))
    answered_by(client)


def test_an_interface_does_not_answer_for_a_vlan_on_top_of_it(machines):
    node, client = machines.node, machines.client
    if client.attempt("ip", "link", "add", "link", "eth0", "name", "tagged", "type", "vlan", "id", "7").returncode:
        pytest.skip("the kernel has no VLANs")
    node.ip("link add link eth0 name eth0.7 address 02:00:00:00:00:07 type vlan id 7", "link set eth0.7 up")
    client.ip(
        "link set eth0 down",
        "link set eth0 name plain",
        "link set tagged name eth0",
        "link set plain up",
        "link set eth0 up",
    )
    answer_on(node, "eth0")
    time.sleep(0.5)
    answered_by(client)
    answer_on(node, "eth0.7")
    answered_by(client, "02:00:00:00:00:07")


@pytest.mark.parametrize("version", [4, 6])
def test_a_breaker_takes_its_own_routes_and_only_for_one_who_knows_the_secret(machines, version):
    node, client = machines.node, machines.client
    wanted = {"198.51.100.1": Breaker.SHARED, "2001:db8::1": Breaker.SHARED, "198.51.100.2": Breaker.SOLE}

    def routed():
        with node.entered():
            return set(routes.host_routes())

    with node.entered():
        for breaker in Breaker:
            breakers.create(breaker, over_ipv6=version == 6)
        for address, breaker in wanted.items():
            routes.add_host_route(address, 0)  # As an earlier release left it.
            routes.add_host_route(address, breakers.add_next_hop(breaker, 6 if ":" in address else 4))
    with foreign_table(node, chain("input", 0, breaker_packet.drop_strangers_rule(OURS))), client.entered():
        breakers.trip(Breaker.SHARED, node.addresses[version], THEIRS)
        time.sleep(1.5)  # The kernel tells of a lost carrier at most once a second.
        assert routed() == wanted.keys()
        breakers.trip(Breaker.SHARED, node.addresses[version], OURS)
        eventually(routed, {"198.51.100.2"})
    with node.entered():
        teardown.remove_virtual_ips(Path("/"))
    assert routed() == set() and "nodegate" not in node.run("ip", "link") + node.run("ip", "nexthop")
