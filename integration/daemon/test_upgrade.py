"""A rolling upgrade from release 0.1.0 to this checkout. The tests tell one story, in order.

The first test upgrades both nodes under traffic. The rest examine what it left.
"""

import contextlib
import re
import signal
import time

import pytest

from integration.lab import packets
from integration.lab.cluster import TEST_PEER_WAIT, Lab, eventually, reaches
from integration.lab.programs import NFT_1_0, NFT_1_1, OLD_RELEASE, our_tables, replace_agent, start_without_tables
from integration.lab.virtual_ips import holders_of_all
from integration.lab.workload import ADDRESS_POOL, CALLER, FROM_POOL, Workload, broken
from nodegate.demo import traffic
from tests.objects import pods

OLD_MARK_BITS = 0x1FFF
FOREIGN_MARK = 0x40000000
# Another program marks every second flow, at its first packet only, so that a lost mark does not come back.
FOREIGN_TABLE = f"""table inet foreign {{
    chain prerouting {{
        type filter hook prerouting priority -150
        ct status ! confirmed numgen inc mod 2 0 ct mark set ct mark | {FOREIGN_MARK}
    }}
}}"""
CLIENTS_OF_EACH_FAMILY = 16
UNUSED_PORT = 7009
# As CHANGELOG.md has it.
AFTER_GOING_BACK = """
nft list tables netdev | grep nodegate_layer2 | xargs -r -L1 nft delete
ip -6 neighbour show proxy | awk '/proto 178/ {print $1, $2, $3}' | xargs -r -L1 ip -6 neighbour delete proxy
"""


class Cluster:
    """Two nodes on the old release, and all that the tests need to know from before the upgrade."""

    def __init__(self, lab):
        self.lab = lab
        for node in lab.nodes:
            node.run(NFT_1_0.nft, "-f", "-", input=FOREIGN_TABLE)
            # An idle UDP flow must outlast the story, or a test of an old flow would be trying a new one.
            node.sysctl("netfilter/nf_conntrack_udp_timeout=900", "netfilter/nf_conntrack_udp_timeout_stream=900")
            replace_agent(lab, node, OLD_RELEASE)
        self.workload = workload = Workload(lab)

        # These flows are silent during the upgrade, so the new rules have never seen a packet of theirs.
        self.idle_flows = workload.flows_of_every_kind()
        self.flows_by_policy = workload.flows_to_pod(workload.caller, workload.db)
        self.open_services = self._on_nodes_and_a_virtual_ip(82)
        self.flows_by_source_range = workload.flows_to_services(self.open_services)
        self.moving_services = self._on_nodes_and_a_virtual_ip(83)
        self.moving_flows = _udp(workload.flows_to_services(self.moving_services))
        self.ending_services = self._on_nodes_and_a_virtual_ip(84)
        self.ending_flows = _udp(workload.flows_to_services(self.ending_services))

        self._crowd = lab.network.add_client()
        numbers = range(150, 150 + CLIENTS_OF_EACH_FAMILY)
        self._crowd_addresses = {
            4: [f"192.168.50.{number}" for number in numbers],
            6: [f"fd50::{number}" for number in numbers],
        }
        self._crowd.ip(*(f"address add {address}/24 dev eth0" for address in self._crowd_addresses[4]))
        self._crowd.ip(*(f"address add {address}/64 dev eth0" for address in self._crowd_addresses[6]))

        self.old_affinity = self.affinity()
        self.old_services = self.services()
        pooled = [service for service in self.old_services if service["metadata"].get("annotations")]
        self.old_holders = holders_of_all(lab, [address for service in pooled for address in lab.published(service)])
        self.old_marks = {node: conntrack_marks(node) for node in lab.nodes}

    def _on_nodes_and_a_virtual_ip(self, port):
        backends = self.workload.backends[:1]
        return [self.workload.service(port, backends, annotations) for annotations in (None, FROM_POOL)]

    def services(self):
        """With their resourceVersions, so that a change that was undone shows too."""
        return [self.lab.api.get(service) for service in self.workload.services]

    def affinity(self):
        """The backend that each of many clients gets at each frontend."""
        return {
            (source, address): reaches(self._crowd, address, port, source=source).server
            for address, port in self.workload.frontends(self.workload.sticky)
            for source in self._crowd_addresses[6 if ":" in address else 4]
        }


def _udp(flows):
    return [flow for flow in flows if flow.protocol == "udp"]


def conntrack_marks(node):
    """The mark of each entry, by the entry's id."""
    listing = "".join(node.run("conntrack", "-L", "-f", family, "-o", "id") for family in ("ipv4", "ipv6"))
    return {entry_id: int(mark) for mark, entry_id in re.findall(r"mark=(\d+) .*id=(\d+)", listing)}


@pytest.fixture(scope="module")
def old_cluster():
    with contextlib.closing(Lab(flags=(ADDRESS_POOL,), start=False, peer_wait=TEST_PEER_WAIT)) as lab:
        cluster = Cluster(lab)
        yield cluster
        cluster.workload.close()


@pytest.fixture
def cluster(old_cluster):
    yield old_cluster
    logs = [node.agent.log for node in old_cluster.lab.nodes]
    print(*(log[-4000:] for log in logs), sep="\n-----\n")
    assert not any("Traceback" in log for log in logs)


def assert_first_packets_are_right(lab, stage):
    """On each node, new pods with no status call a server on the other node. The second has the first's addresses."""
    for node, other_node in ((lab.n1, lab.n2), (lab.n2, lab.n1)):
        name = f"{stage}-{node.name}"
        server = lab.pod(f"server-{name}", other_node)
        lab.policy(name, {"app": f"server-{name}"}, ingress=[{"from": [pods(job=name)]}])

        job = lab.pod(f"job-{name}", node, {"job": name}, status=False)
        answers = [reaches(job, address) for address in server.addresses.values()]
        assert [(answer.server, answer.resent) for answer in answers] == [(f"server-{name}", 0)] * 2
        lab.remove(job)

        successor = lab.pod(f"successor-{name}", node, status=False, addresses=job.addresses.values())
        for address in server.addresses.values():
            with traffic.connect(successor, address, 8080, "udp") as sock:
                sock.send(b"inherited")
            assert reaches(other_node, address, protocol="udp")  # So the server has read all that came before.
        assert lab.servers.heard_with(b"inherited") == []


def test_nothing_is_cut_or_leaked_while_the_nodes_are_upgraded_in_turn(cluster):
    lab = cluster.lab
    with cluster.workload.assert_nothing_is_cut_or_leaked():
        replace_agent(lab, lab.n1, NFT_1_1.nodegate)  # As the image does, which moves to a newer nft too.
        assert_first_packets_are_right(lab, "mixed")
        assert cluster.affinity() == cluster.old_affinity
        replace_agent(lab, lab.n2, NFT_1_0.nodegate)  # As a systemd unit on Debian 12 does.
        assert_first_packets_are_right(lab, "upgraded")
    assert broken(cluster.idle_flows) == []
    cluster.workload.assert_serves_and_enforces()


def test_no_address_has_changed_and_a_service_on_node_addresses_has_not_been_written(cluster):
    for old, new in zip(cluster.old_services, cluster.services(), strict=True):
        assert new["status"]["loadBalancer"] == old["status"]["loadBalancer"]
        assert new == old or old["metadata"].get("annotations") == FROM_POOL


def test_each_virtual_ip_has_left_its_interface_and_stayed_on_its_node(cluster):
    assert holders_of_all(cluster.lab, list(cluster.old_holders)) == cluster.old_holders
    assert not any(f" {address}/" in node.run("ip", "address") for address, (node,) in cluster.old_holders.items())


def test_every_client_keeps_its_backend(cluster):
    assert set(cluster.old_affinity.values()) == {"web-0", "web-1", "web-2", "web-3"}
    assert cluster.affinity() == cluster.old_affinity


def test_the_old_mark_bits_are_cleared_and_another_programs_are_kept(cluster):
    for node, old_marks in cluster.old_marks.items():
        eventually(lambda node=node: {mark & OLD_MARK_BITS for mark in conntrack_marks(node).values()}, {0}, 10)
        marks = conntrack_marks(node)
        survivors = [entry for entry in old_marks.keys() & marks.keys() if old_marks[entry] & OLD_MARK_BITS]
        expected = {entry: old_marks[entry] & ~OLD_MARK_BITS for entry in survivors}
        assert set(expected.values()) == {0, FOREIGN_MARK}
        assert {entry: marks[entry] for entry in survivors} == expected


def test_a_policy_can_forbid_an_old_flow(cluster):
    cluster.lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(**CALLER)], "ports": [{"port": 9090}]}])
    assert [flow.name for flow in cluster.flows_by_policy if flow.works(0.3)] == []


def test_source_ranges_can_forbid_an_old_flow(cluster):
    for service in cluster.open_services:
        cluster.lab.api.patch(service, {"spec": {"loadBalancerSourceRanges": ["198.51.100.0/24", "2001:db8::/32"]}})
    cluster.lab.settle()
    assert [flow.name for flow in cluster.flows_by_source_range if flow.works(0.3)] == []


def test_an_old_udp_flow_moves_when_its_backend_goes(cluster):
    for service in cluster.moving_services:
        cluster.lab.endpoints(service, cluster.workload.backends[1])
    for flow in cluster.moving_flows:
        assert flow.first_answer.server == "web-0"
        eventually(lambda flow=flow: flow.udp_answer(0.5).server, "web-1")


def test_an_old_udp_flow_ends_when_its_service_is_deleted(cluster):
    assert broken(cluster.ending_flows) == []
    for service in cluster.ending_services:
        cluster.lab.api.delete(service)
        cluster.workload.services.remove(service)
    cluster.lab.settle()
    for flow in cluster.ending_flows:
        eventually(lambda flow=flow: [flow.name] if flow.udp_answer(0.5) else [], [])


def ruleset(node):
    """Of a set that packets write, only its name."""
    blocks = [(name, None if "dynamic" in str(body) else body) for name, body in packets.rules(node)]
    return our_tables(node), blocks


def test_the_tables_are_those_of_a_fresh_start(cluster):
    for node in cluster.lab.nodes:
        upgraded = ruleset(node)
        assert cluster.workload.caller.addresses[4] in str(upgraded)  # The listing has worked.
        start_without_tables(cluster.lab, node, node.agent.program)
        eventually(lambda node=node: ruleset(node), upgraded, 10)


def test_the_nodes_can_go_back_to_the_old_release(cluster):
    lab = cluster.lab
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(**CALLER)]}])  # An earlier test has narrowed it.
    with cluster.workload.assert_nothing_is_cut_or_leaked():
        for node in lab.nodes:
            # After a crash, an agent that is started and stopped leaves plain tables, also with no API server.
            node.agent.stop(signal.SIGKILL)
            node.agent.flags = ("--kubeconfig", lab.api.kubeconfig("agent", UNUSED_PORT))
            node.agent.launch()
            eventually(lambda node=node: node.agent.get("/readyz").status, 503)
            replace_agent(lab, node, OLD_RELEASE)
            time.sleep(3)  # It takes the addresses that this node holds, since it does not hear their answers.
            node.run("sh", "-c", AFTER_GOING_BACK)
            assert "layer2" not in str(our_tables(node)) and node.run("ip", "neighbour", "show", "proxy") == ""
            assert_first_packets_are_right(lab, f"back-{node.name}")


def test_an_upgrade_that_also_drops_the_pools_puts_no_service_on_the_nodes():
    with contextlib.closing(Lab(nodes=1, start=False)) as lab:
        this_release, lab.n1.agent.program = lab.n1.agent.program, OLD_RELEASE
        lab.restart_agents(ADDRESS_POOL, "--default-pool=lan")
        service = lab.service("web", 80, backends=[lab.pod("web")])
        addresses = eventually(lambda: lab.published(service))
        eventually(lambda: all(holders_of_all(lab, addresses).values()))
        replace_agent(lab, lab.n1, this_release)
        eventually(lambda: "no longer in any pool" in lab.condition(service).get("message", ""))
        assert lab.published(service) == addresses and not reaches(lab.client, lab.n1.addresses[4], 80)
        assert [reaches(lab.client, address, 80).server for address in addresses] == ["web", "web"]
