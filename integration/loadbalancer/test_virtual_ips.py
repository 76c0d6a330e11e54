"""Address pools on three nodes: allocation, layer-2 failover, and routes for a real BIRD."""

import signal
import time

import pytest

from integration.lab import packets
from integration.lab.apiserver import ROOT
from integration.lab.cluster import answerer, blocked, eventually, reaches

POOLS = (
    "lan=192.168.50.200-192.168.50.208,fd50::200/124",
    "tiny=192.168.50.220/32",
    "bgp=198.51.100.1/32,2001:db8::1/128",
)
LAB = {"nodes": 3, "flags": (*(f"--address-pool={definition}" for definition in POOLS), "--routed-pool=bgp")}
IPV4_ONLY = {"families": ["IPv4"]}


def pool(name):
    return {"annotations": {"nodegate.dev/address-pool": name}}


def owners(lab, address):
    return [node for node in lab.nodes if f" {address}/" in node.run("ip", "-o", "address")]


def owner(lab, address):
    """Wait until exactly one node has the address, and return that node."""

    def only_owner():
        nodes = owners(lab, address)
        return nodes[0] if len(nodes) == 1 else None

    return eventually(only_owner)


def served(lab, name="web", *ports, backends=None, **spec):
    """Create a Service, by default on port 80 of the pool `lan`. Return it and its addresses, once it has some."""
    ports = ports or [80]
    backends = backends or [lab.pod(name)]
    spec = spec or pool("lan")
    service = lab.service(name, *ports, backends=backends, **spec)
    addresses = eventually(lambda: lab.published(service), seconds=60)
    return service, addresses


def test_only_the_services_ports_answer_on_its_addresses(lab):
    _, addresses = served(lab)
    lab.service("by-node", 81, backends=lab.sandboxes)
    assert len(addresses) == 2
    for address in addresses:
        node = owner(lab, address)
        lab.servers.serve(node, "sshd", 22)
        eventually(lambda address=address: answerer(lab.client, address, 80), "web")
        assert blocked(lab.client, address, 22) and blocked(lab.client, address, 81)
        assert not reaches(lab.client, node.addresses[4], 80)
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
    first, _ = served(lab, "first", **pool("tiny"), **IPV4_ONLY)
    second = lab.service("second", 80, backends=[lab.pod("second")], **pool("tiny"), **IPV4_ONLY)
    eventually(lambda: lab.condition(second).get("reason"), "PoolExhausted")
    lab.api.patch(first, {"spec": {"type": "ClusterIP"}})
    eventually(lambda: answerer(lab.client, "192.168.50.220", 80), "second")
    lab.api.patch(first, {"spec": {"type": "LoadBalancer"}})
    eventually(lambda: (lab.condition(first).get("reason"), lab.published(first)), ("PoolExhausted", []))
    before = owner(lab, "192.168.50.220")
    with packets.Repeating(lambda: owners(lab, "192.168.50.220") == [before], 0.1) as watch:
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
    assert len({owner(lab, address).name for address in addresses}) > 1
    service, (address, _) = served(lab, backends=[pod], externalTrafficPolicy="Local", **pool("lan"))
    assert owner(lab, address) is lab.n1 and reaches(lab.client, address, 80).client == lab.client.addresses[4]
    lab.endpoints(service, lab.pod("moved", lab.n2))
    eventually(lambda: (owners(lab, address), answerer(lab.client, address, 80)), ([lab.n2], "moved"))


@pytest.mark.parametrize("fault", ["link", "partition"])
def test_another_node_takes_over_without_the_api_server_and_one_owner_remains(lab, fault):
    _, addresses = served(
        lab, backends=[lab.pod(node.name, node) for node in lab.nodes], externalTrafficPolicy="Local", **pool("lan")
    )
    lab.settle()
    lab.api.process.send_signal(signal.SIGSTOP)
    try:
        for address in addresses:
            first = owner(lab, address)
            eventually(lambda address=address: answerer(lab.client, address, 80), first.name)
            lab.network.switch.ip(f"link set {first.switch_interface} {'down' if fault == 'link' else 'nomaster'}")
            try:
                others = {node.name for node in lab.nodes} - {first.name}
                eventually(lambda address=address, others=others: answerer(lab.client, address, 80) in others)
            finally:
                lab.network.switch.ip(f"link set {first.switch_interface} master switch up")
            eventually(
                lambda address=address: (
                    [node.name for node in owners(lab, address)] == [answerer(lab.client, address, 80)]
                )
            )
    finally:
        lab.api.process.send_signal(signal.SIGCONT)


def test_shrinking_a_pool_says_whom_it_affects(lab):
    service, (old,) = served(lab, **pool("lan"), **IPV4_ONLY)
    lab.flags, flags = (*lab.flags[:2], "--address-pool=lan=192.168.50.208/32"), lab.flags
    lab.restart_agents()
    lab.flags = flags
    eventually(lambda: (lab.published(service), owners(lab, old)), (["192.168.50.208"], []), 60)
    eventually(lambda: any(f"{old} is no longer in any pool" in event["message"] for event in lab.api.events(service)))


def test_bird_exports_a_routed_pool(lab):
    def bird(netns, name, config):
        path = lab.network.folder / name
        path.write_text(config)
        lab.processes.append(netns.start("bird", "-f", "-c", path, "-s", f"{path}.ctl"))

    router, example = lab.client, (ROOT / "examples/bird.conf").read_text()
    example = example.replace("192.0.2.1", router.addresses[4]).replace("2001:db8:ffff::1", router.addresses[6])
    peers = "".join(
        f"protocol bgp {{ local as 64500; neighbor {address} as 64501; passive;"
        f" ipv{version} {{ import all; export none; }}; }}\n"
        for node in lab.nodes
        for version, address in node.addresses.items()
    )
    kernels = "".join(f"protocol kernel {{ ipv{version} {{ export all; }}; }}\n" for version in (4, 6))
    bird(router, "router", f"router id 1.1.1.1; protocol device {{}}\n{kernels}{peers}")
    for node in lab.nodes:
        bird(node, f"bird-{node.name}", f"router id {node.addresses[4]};\n{example}")
    service, addresses = served(lab, externalTrafficPolicy="Local", **pool("bgp"))
    for address in addresses:
        eventually(lambda address=address: answerer(router, address, 80), "web", 90)
    lab.endpoints(service, lab.pod("moved", lab.n2))
    for address in addresses:
        eventually(lambda address=address: answerer(router, address, 80), "moved", 60)
    lab.api.delete(service)
    eventually(lambda: "198.51.100.1" not in router.run("ip", "route"))
