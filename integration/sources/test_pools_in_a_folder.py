"""Virtual IPs with --manifests, where no API server keeps a Service's status."""

import contextlib
import json
import types

import pytest

from integration.lab.agents import LabAgent
from integration.lab.cluster import answerer, eventually
from integration.lab.network import LabNetwork
from integration.lab.servers import LabServers
from integration.lab.virtual_ips import at_address, from_pool, holder, link_down
from tests import objects


@pytest.fixture
def machines():
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(LabNetwork()))
        servers = stack.enter_context(contextlib.closing(LabServers()))
        nodes, folder = [network.add_node(), network.add_node()], network.folder / "manifests"
        client, stranger = network.add_client(), network.add_client()
        folder.mkdir()
        servers.serve(stranger, "web", 8080)
        for node in nodes:
            node.agent = LabAgent(
                node, "--manifests", folder, "--address-pool=lan=192.168.50.200/30", "--default-pool=lan"
            )
            stack.callback(node.agent.stop)
        yield types.SimpleNamespace(network=network, nodes=nodes, client=client, stranger=stranger, folder=folder)
        assert not any("Traceback" in node.agent.log for node in nodes if node.agent.process)


def write_service(machines, name, **spec):
    service = objects.service(f"default/{name}", 80, **{"families": ["IPv4"], **spec})
    backends = objects.endpoint_slice(service, 4, [(machines.stranger.addresses[4], "elsewhere")])
    (machines.folder / f"{name}.json").write_text(json.dumps({"kind": "List", "items": [service, backends]}))


def addresses(node):
    return {service["name"]: service["addresses"] for service in node.agent.status()["services"]}


def test_pools_of_flags_and_files_give_addresses_that_a_restart_keeps(machines):
    node = machines.nodes[0]
    (machines.folder / "pool.json").write_text(
        json.dumps(objects.address_pool("extra", "192.168.50.70", autoAssign=False))
    )
    write_service(machines, "m")
    write_service(machines, "n", **from_pool("extra"))
    node.agent.start()
    expected = {"default/m": ["192.168.50.200"], "default/n": ["192.168.50.70"]}
    eventually(lambda: addresses(node), expected)
    for (address,) in expected.values():
        eventually(lambda address=address: answerer(machines.client, address, 80), "web")

    node.agent.stop()
    write_service(machines, "a")
    (machines.folder / "pool.json").unlink()
    node.agent.start()
    eventually(lambda: addresses(node), expected | {"default/a": ["192.168.50.201"]})
    assert answerer(machines.client, "192.168.50.70", 80) == "web"
    assert answerer(machines.client, node.addresses[4], 80) == "refused"


def test_two_nodes_with_the_same_files_stand_in_for_each_other(machines):
    write_service(machines, "web", **at_address("192.168.50.202"))
    for node in machines.nodes:
        node.agent.start()
        eventually(lambda node=node: addresses(node), {"default/web": ["192.168.50.202"]})
    first = holder(machines, "192.168.50.202")
    with link_down(machines, first):
        assert holder(machines, "192.168.50.202") is not first
        eventually(lambda: answerer(machines.client, "192.168.50.202", 80), "web")
