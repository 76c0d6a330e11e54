"""Address pools on three nodes: allocation, layer-2 failover, and routes for a real BIRD."""

import signal
import time

import pytest
from scapy.layers.inet import ICMP
from scapy.layers.inet6 import ICMPv6EchoRequest

from integration.lab import bgp, packets
from integration.lab.cluster import answerer, blocked, eventually, reaches
from integration.lab.virtual_ips import event_messages, from_pool, holder, holders, served

POOLS = (
    "lan=192.168.50.200-192.168.50.208,fd50::200/124",
    "tiny=192.168.50.220/32",
    "bgp=198.51.100.1/32,2001:db8::1/128",
)
LAB = {"nodes": 3, "flags": (*(f"--address-pool={definition}" for definition in POOLS), "--routed-pool=bgp")}
IPV4_ONLY = {"families": ["IPv4"]}


def answers_ping(machine, address):
    request = ICMPv6EchoRequest(data=b"echo") if ":" in address else ICMP() / b"echo"
    with packets.Capture(machine) as capture:
        packets.send(machine, packets.ip(machine.addresses[6 if ":" in address else 4], address) / request)
        (reply,) = eventually(lambda: capture.containing(b"echo"))
    return reply.payload.src == address


def test_only_the_services_ports_answer_on_its_addresses(lab):
    _, addresses = served(lab)
    lab.service("by-node", 81, backends=lab.sandboxes)
    assert len(addresses) == 2
    for address in addresses:
        node = holder(lab, address)
        lab.servers.serve(node, "sshd", 22)
        eventually(lambda address=address: answerer(lab.client, address, 80), "web")
        assert blocked(lab.client, address, 22) and blocked(lab.client, address, 81)
        assert not reaches(lab.client, node.addresses[4], 80)
        assert answers_ping(lab.client, address)
        lab.servers.stop(node)


def test_two_services_share_a_requested_address(lab):
    asked = {"metallb.universe.tf/loadBalancerIPs": "192.168.50.205", "metallb.io/allow-shared-ip": "dns"}
    _, udp_addresses = served(lab, "udp", "53/UDP", annotations=asked, **IPV4_ONLY)
    _, tcp_addresses = served(lab, "tcp", 53, 953, annotations=asked, **IPV4_ONLY)
    assert udp_addresses == tcp_addresses == ["192.168.50.205"]
    for port, protocol in ((53, "udp"), (53, "tcp"), (953, "tcp")):
        eventually(lambda target=(port, protocol): answerer(lab.client, "192.168.50.205", *target), protocol)
    third = lab.service("z-third", 953, annotations=asked, **IPV4_ONLY)
    eventually(lambda: (lab.condition(third).get("reason"), lab.reasons(third)), ("AddressInUse", ["AddressInUse"]))
    eventually(lambda: "is held by Service" in lab.n1.agent.status()["services"][2]["waiting"])


def test_an_address_is_released_at_once_and_kept_across_restarts(lab):
    first, _ = served(lab, "first", **from_pool("tiny"), **IPV4_ONLY)
    second = lab.service("second", 80, backends=[lab.pod("second")], **from_pool("tiny"), **IPV4_ONLY)
    eventually(lambda: lab.condition(second).get("reason"), "PoolExhausted")
    lab.api.patch(first, {"spec": {"type": "ClusterIP"}})
    eventually(lambda: answerer(lab.client, "192.168.50.220", 80), "second")
    lab.api.patch(first, {"spec": {"type": "LoadBalancer"}})
    eventually(lambda: (lab.condition(first).get("reason"), lab.published(first)), ("PoolExhausted", []))
    before = holder(lab, "192.168.50.220")
    with packets.Repeating(lambda: holders(lab, "192.168.50.220") == [before], 0.1) as watch:
        lab.restart_agents()
        time.sleep(2)
    assert set(watch.results) == {True} and lab.published(second) == ["192.168.50.220"]


def test_an_address_outside_every_pool_is_served_on_the_nodes(lab):
    service, _ = served(lab, loadBalancerIP="203.0.113.5", **IPV4_ONLY)
    eventually(lambda: lab.published(service), [node.addresses[4] for node in lab.nodes])
    eventually(lambda: any("is in no pool" in event["message"] for event in lab.api.events(service)))


def test_addresses_spread_and_local_follows_its_endpoint(lab):
    pod = lab.pod("web")
    addresses = []
    for number in range(5):
        _, published = served(lab, f"s{number}", backends=[pod])
        addresses += published
    assert len({holder(lab, address).name for address in addresses}) > 1
    service, (address, _) = served(lab, backends=[pod], externalTrafficPolicy="Local", **from_pool("lan"))
    assert holder(lab, address) is lab.n1 and reaches(lab.client, address, 80).client == lab.client.addresses[4]
    lab.endpoints(service, lab.pod("moved", lab.n2))
    eventually(lambda: (holders(lab, address), answerer(lab.client, address, 80)), ([lab.n2], "moved"))


@pytest.mark.parametrize("fault", ["link", "partition"])
def test_another_node_takes_over_without_the_api_server_and_one_owner_remains(lab, fault):
    _, addresses = served(
        lab,
        backends=[lab.pod(node.name, node) for node in lab.nodes],
        externalTrafficPolicy="Local",
        **from_pool("lan"),
    )
    lab.settle()
    lab.api.process.send_signal(signal.SIGSTOP)
    try:
        for address in addresses:
            first = holder(lab, address)
            eventually(lambda address=address: answerer(lab.client, address, 80), first.name)
            lab.network.switch.ip(f"link set {first.switch_interface} {'down' if fault == 'link' else 'nomaster'}")
            try:
                others = {node.name for node in lab.nodes} - {first.name}
                eventually(lambda address=address, others=others: answerer(lab.client, address, 80) in others)
            finally:
                lab.network.switch.ip(f"link set {first.switch_interface} master switch up")
            eventually(
                lambda address=address: (
                    [node.name for node in holders(lab, address)] == [answerer(lab.client, address, 80)]
                )
            )
    finally:
        lab.api.process.send_signal(signal.SIGCONT)


def test_a_service_keeps_its_address_when_a_flags_pool_shrinks(lab):
    service, (old,) = served(lab, **from_pool("lan"), **IPV4_ONLY)
    lab.flags, flags = (*lab.flags[:2], "--address-pool=lan=192.168.50.208/32"), lab.flags
    lab.restart_agents()
    lab.flags = flags
    eventually(lambda: event_messages(lab, service, "AddressRetained"), seconds=60)
    assert lab.published(service) == [old] and reaches(lab.client, old, 80)
    lab.api.patch(service, {"metadata": {"annotations": {"nodegate.dev/retain-address": "false"}}})
    eventually(lambda: (lab.published(service), holders(lab, old)), (["192.168.50.208"], []))


def test_bird_exports_a_routed_pool(lab):
    with bgp.router(lab), bgp.on_node(lab, lab.n1), bgp.on_node(lab, lab.n2), bgp.on_node(lab, lab.nodes[2]):
        service, addresses = served(lab, externalTrafficPolicy="Local", **from_pool("bgp"))
        for address in addresses:
            eventually(lambda address=address: answerer(lab.client, address, 80), "web", 90)
        lab.endpoints(service, lab.pod("moved", lab.n2))
        for address in addresses:
            eventually(lambda address=address: answerer(lab.client, address, 80), "moved", 60)
        lab.api.delete(service)
        eventually(lambda: "198.51.100.1" not in lab.client.run("ip", "route"))
