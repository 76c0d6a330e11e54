"""A virtual IP whose node stays up, while its agent is dead, frozen or cut off from the API server.

Each wait is long, so each test has Services of several kinds suffer the same fault at once.
"""

import signal
import time

from integration.lab import packets
from integration.lab.cluster import answerer, blocked, eventually, reaches
from integration.lab.neighbours import chain, foreign_table
from integration.lab.virtual_ips import (
    at_address,
    event_messages,
    from_pool,
    frozen,
    holders,
    holders_of_all,
    routers,
    served,
)
from nodegate_dataplane.netlink import breakers
from tests import objects

LAN = "--address-pool=lan=192.168.50.200-192.168.50.215,fd50::200/124"
ROUTED = "--address-pool=bgp=198.51.100.1-198.51.100.9,2001:db8::1-2001:db8::9"
LAB = {"nodes": 3, "flags": (LAN, ROUTED, "--routed-pool=bgp")}
LOCAL = {"externalTrafficPolicy": "Local"}
EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
# The promise is 30 s. A busy test machine slows the agents' ticks, so `make bench` has the figure.
TAKEOVER_SECONDS = 60


def held_on(lab, node, name, **spec):
    """A Service with a backend on every node, whose addresses `node` holds. Return it, them and the backends."""
    backends = {other: lab.pod(f"{name}-{other.name}", other) for other in lab.nodes}
    service, addresses = served(lab, name, backends=[backends[node]], **LOCAL, **(spec or from_pool("lan")))
    eventually(lambda: holders_of_all(lab, addresses), {address: [node] for address in addresses})
    lab.endpoints(service, *backends.values())
    return service, addresses, backends


def wait_until_served_by(lab, addresses, backend):
    expected = {address: [backend.node] for address in addresses}
    eventually(lambda: holders_of_all(lab, addresses), expected, TAKEOVER_SECONDS)
    for address in addresses:
        eventually(lambda address=address: answerer(lab.client, address, 80), backend.name)


def wait_until_routed_by(lab, addresses, nodes):
    eventually(lambda: [routers(lab, address) for address in addresses], [nodes] * len(addresses), TAKEOVER_SECONDS)


def test_a_dead_agents_addresses_go_to_a_node_that_can_serve_and_stay_until_one_can(lab):
    n1, n2, n3 = lab.nodes
    moving, moving_addresses, backends = held_on(lab, n1, "moving")
    alone = lab.pod("alone")
    lonely, lonely_addresses = served(lab, "lonely", backends=[alone], **LOCAL, **from_pool("lan"))
    _, shared_routes = served(lab, "shared", backends=[backends[n2]], **from_pool("bgp"))
    sole, sole_routes = served(lab, "sole", backends=[alone], **LOCAL, **from_pool("bgp"))
    wait_until_served_by(lab, lonely_addresses, alone)
    wait_until_routed_by(lab, shared_routes, [n1, n2, n3])
    eventually(lambda: "routed by node n1" in lab.condition(sole).get("message", ""))

    n1.agent.stop(signal.SIGKILL)
    lab.endpoints(moving, backends[n2])
    wait_until_served_by(lab, moving_addresses, backends[n2])
    wait_until_routed_by(lab, shared_routes, [n2, n3])
    expected = [
        f"{address} is held by node n2 on interface eth0, because the agent on node n1 is down"
        for address in moving_addresses
    ]
    eventually(lambda: sorted(event_messages(lab, moving, "AddressMoved")), expected)

    # No live agent can take these, so the dead one's kernel goes on serving them.
    eventually(lambda: lab.condition(lonely)["reason"], "AgentDown", TAKEOVER_SECONDS)
    lab.client.ip("neighbour flush all")
    assert [reaches(lab.client, address, 80).server for address in lonely_addresses] == ["alone", "alone"]
    assert [routers(lab, address) for address in sole_routes] == [[n1], [n1]]

    lab.endpoints(lonely, backends[n3])
    lab.endpoints(sole, backends[n3])
    wait_until_routed_by(lab, sole_routes, [n3])
    wait_until_served_by(lab, lonely_addresses, backends[n3])

    lab.endpoints(moving, *backends.values())
    lab.restart_agents(nodes=[n1])
    wait_until_routed_by(lab, shared_routes, [n1, n2, n3])
    assert holders_of_all(lab, moving_addresses) == {address: [n2] for address in moving_addresses}


def test_a_new_service_on_a_frozen_holders_address_never_leads_to_the_old_ones_pod(lab):
    wanted = at_address("192.168.50.210", "fd50::20a")
    old, addresses, _ = held_on(lab, lab.n1, "old", **wanted)
    new_pod = lab.pod("new", lab.n2)
    assert [reaches(lab.client, address, 80).server for address in addresses] == ["old-n1", "old-n1"]
    process, lab.n1.agent.process = lab.n1.agent.process, None  # So that `settle` does not wait for it.
    try:
        with frozen(process):
            lab.api.delete(old)
            new = lab.service("new", 80, backends=[new_pod], **wanted)
            eventually(lambda: lab.published(new), addresses, TAKEOVER_SECONDS)
            # The client still has the frozen node's MAC for both addresses.
            with packets.Repeating(lambda: {answerer(lab.client, address, 80) for address in addresses}) as answers:
                eventually(lambda: {"new"} in answers.results)
    finally:
        lab.n1.agent.process = process
    with packets.Repeating(lambda: {answerer(lab.client, address, 80) for address in addresses}) as after_thaw:
        lab.settle()
        time.sleep(1)
    assert set().union(*answers.results, *after_thaw.results) <= {"new", "no answer"}
    assert all(len(found) == 1 for found in holders_of_all(lab, addresses).values())


def test_a_holder_whose_watch_lags_drops_the_packets_of_an_address_that_has_changed_hands(lab):
    wanted = at_address("192.168.50.211", "fd50::20b")
    old, addresses, _ = held_on(lab, lab.n1, "old", **wanted)
    assert [reaches(lab.client, address, 80).server for address in addresses] == ["old-n1", "old-n1"]
    with foreign_table(lab.n1, chain("input", 0, "tcp sport 6443 drop")):
        lab.api.delete(old)
        eventually(lambda: holders_of_all(lab, addresses), {address: [] for address in addresses})
        # Nothing has announced the addresses since, so the client still sends to n1.
        assert all(blocked(lab.client, address, 80) for address in addresses)


def test_a_holder_that_has_lost_the_api_server_gives_way(lab):
    n1, n2, n3 = lab.nodes
    service, addresses, backends = held_on(lab, n1, "web")
    _, routed_addresses = served(lab, "routed", backends=[backends[n2]], **from_pool("bgp"))
    wait_until_routed_by(lab, routed_addresses, [n1, n2, n3])
    time.sleep(1)  # For n1's report of its routes.
    process, n1.agent.process = n1.agent.process, None
    try:
        with foreign_table(n1, chain("output", 0, "tcp dport 6443 drop")):
            lab.endpoints(service, backends[n3])
            wait_until_served_by(lab, addresses, backends[n3])
            wait_until_routed_by(lab, routed_addresses, [n2, n3])
            time.sleep(3)
            assert holders(lab, addresses[0]) == [n3] and routers(lab, routed_addresses[0]) == [n2, n3]
    finally:
        n1.agent.process = process
    wait_until_routed_by(lab, routed_addresses, [n1, n2, n3])


def test_a_machine_whose_node_was_deleted_stops_routing(lab):
    _, addresses = served(lab, **from_pool("bgp"))
    wait_until_routed_by(lab, addresses, lab.nodes)
    leader = eventually(lambda: lab.n1.agent.status()["leader"])
    gone = next(node for node in reversed(lab.nodes) if node.name != leader)
    time.sleep(1)  # For its report of its routes.
    gone.agent.stop()
    lab.api.delete(gone.object)
    try:
        wait_until_routed_by(lab, addresses, [node for node in lab.nodes if node is not gone])
    finally:
        gone.object = lab.api.create(objects.node(gone.name, gone.pod_cidrs, gone.addresses.values()))


def test_a_restart_moves_nothing_and_neither_does_the_end_of_every_agent(lab):
    _, addresses, _ = held_on(lab, lab.n1, "web")
    _, routed_addresses = served(lab, "routed", **from_pool("bgp"))
    wait_until_routed_by(lab, routed_addresses, lab.nodes)

    def where():
        return holders_of_all(lab, addresses), [routers(lab, address) for address in routed_addresses]

    before = where()
    with packets.Repeating(where) as watch:
        lab.n1.agent.stop(signal.SIGKILL)
        time.sleep(3)
        lab.restart_agents(nodes=[lab.n1])
        for node in lab.nodes:
            node.agent.stop()
        lab.client.ip("neighbour flush all")
        assert [reaches(lab.client, address, 80).server for address in addresses] == ["web-n1", "web-n1"]
        lab.restart_agents()
        time.sleep(2)
    assert [found for found in watch.results if found != before] == []


def test_an_excluded_node_gives_its_addresses_up_unless_no_other_can_serve(lab):
    n1, n2, n3 = lab.nodes
    service, addresses, backends = held_on(lab, n1, "web")
    routed, routed_addresses = served(lab, "routed", backends=backends.values(), **LOCAL, **from_pool("bgp"))
    wait_until_routed_by(lab, routed_addresses, [n1, n2, n3])
    lab.endpoints(service, backends[n1], backends[n2])

    lab.api.patch(n1.object, {"metadata": {"labels": {EXCLUDED: ""}}})
    wait_until_served_by(lab, addresses, backends[n2])
    wait_until_routed_by(lab, routed_addresses, [n2, n3])
    eventually(
        lambda: any(
            f"node n1 has the label {EXCLUDED}" in text for text in event_messages(lab, service, "AddressMoved")
        )
    )

    lab.endpoints(service, backends[n1])
    lab.endpoints(routed, backends[n1])
    wait_until_served_by(lab, addresses, backends[n1])
    wait_until_routed_by(lab, routed_addresses, [n1])


def test_a_stranger_cannot_withdraw_a_nodes_routes(lab):
    _, addresses = served(lab, **from_pool("bgp"))
    wait_until_routed_by(lab, addresses, lab.nodes)
    with frozen(lab.n1.agent.process), lab.client.entered():
        breakers.trip(breakers.Breaker.SHARED, lab.n1.addresses[4], secret=bytes(8))
        time.sleep(1.5)  # The kernel tells of a lost carrier at most once a second.
        assert routers(lab, addresses[0]) == lab.nodes
