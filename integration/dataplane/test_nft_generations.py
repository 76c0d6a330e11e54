"""The agent on either generation of libnftables, beside a host that has either generation of nft."""

import contextlib
import itertools
import json
from pathlib import Path

import pytest

from integration.lab.cluster import blocked, reaches
from integration.lab.programs import (
    GENERATIONS,
    NFT_1_0,
    NFT_1_1,
    name_of,
    our_tables,
    replace_agent,
    start_without_tables,
)
from integration.lab.workload import ADDRESS_POOL, Workload
from nodegate.demo.netns import Netns

ON_AN_ABSENT_INTERFACE = 'table netdev t { chain c { type filter hook ingress device "absent" priority 0; }; }'
LAB = {"flags": (ADDRESS_POOL,)}


@contextlib.contextmanager
def workload_on(lab, generation):
    for node in lab.nodes:
        start_without_tables(lab, node, generation.nodegate)
        mapped = Path(f"/proc/{node.agent.process.pid}/maps").read_text()
        assert any(generation.name in line for line in mapped.splitlines() if "libnftables" in line)
    with contextlib.closing(Workload(lab)) as workload:
        yield workload


@contextlib.contextmanager
def block_lists(lab, writers):
    """A table such as fail2ban's on each node, from each of these generations."""
    tables = [(node, writer, f"inet f2b-{writer.name}") for node in lab.nodes for writer in writers]
    for node, writer, table in tables:
        node.run(writer.nft, f"add table {table}; add set {table} banned {{ type ipv4_addr; }}")
    try:
        yield
    finally:
        for node, _, table in tables:
            node.run(NFT_1_1.nft, f"delete table {table}")


def assert_follows_changes(lab, workload):
    """These changes need new chains and sets, so they go through libnftables."""
    newcomer = workload.pod("newcomer", lab.n2)
    assert reaches(workload.intruders[0], newcomer.addresses[4])
    lab.policy("newcomer", {"app": "newcomer"}, ingress=[{"ports": [{"port": 9090}]}])
    assert blocked(workload.intruders[0], newcomer.addresses[4])
    workload.service(82, sessionAffinity="ClientIP", sessionAffinityConfig={"clientIP": {"timeoutSeconds": 77}})


@pytest.mark.parametrize(
    ("generation", "writers"), [(NFT_1_0, [NFT_1_0]), (NFT_1_1, [NFT_1_0, NFT_1_1])], ids=["nft-1.0", "nft-1.1"]
)
def test_the_agent_works_beside_tables_of_its_own_generation_or_older(lab, generation, writers):
    log_starts = {node: len(node.agent.log) for node in lab.nodes}
    with block_lists(lab, writers), workload_on(lab, generation) as workload:
        workload.assert_serves_and_enforces()
        assert_follows_changes(lab, workload)
    for node, start in log_starts.items():
        assert "rejected" not in node.agent.log[start:]


@pytest.mark.parametrize("generation", GENERATIONS, ids=name_of)
def test_both_generations_can_list_our_tables(lab, generation):
    with workload_on(lab, generation) as workload:
        workload.assert_serves_and_enforces()  # This also fills the sets that packets write.
        for node in lab.nodes:
            tables = our_tables(node)
            assert {"table inet nodegate", "table bridge nodegate"} <= set(tables)
            for reader in GENERATIONS:
                text = node.attempt(reader.nft, "list ruleset")
                assert (text.returncode, text.stderr) == (0, ""), reader.name
                assert all(f"{table} {{" in text.stdout for table in tables)
                assert workload.db.addresses[6] in text.stdout

                as_json = node.attempt(reader.nft, "-j", "list ruleset")
                # nft 1.0.6 warns that it has no JSON form for a map's update, and gives that statement as a string.
                assert as_json.returncode == 0, reader.name
                listed = [entry["table"] for entry in json.loads(as_json.stdout)["nftables"] if "table" in entry]
                assert set(tables) <= {f"table {table['family']} {table['name']}" for table in listed}


@pytest.mark.parametrize("generation", GENERATIONS, ids=name_of)
def test_a_saved_ruleset_that_contains_our_tables_loads_at_boot(lab, generation):
    """One line that nft cannot read back would leave the host with no firewall at all."""
    with workload_on(lab, generation) as workload:
        workload.assert_serves_and_enforces()
        for node, host in itertools.product(lab.nodes, GENERATIONS):
            with contextlib.closing(Netns()) as rebooted:
                # An older kernel hooks a chain only to an interface that exists.
                if rebooted.attempt(host.nft, "-c", "-f", "-", input=ON_AN_ABSENT_INTERFACE).returncode:
                    rebooted.ip("link add eth0 type bridge")
                rebooted.run(host.nft, "-f", "-", input=node.run(host.nft, "list ruleset"))


@pytest.mark.parametrize(("first", "second"), [(NFT_1_0, NFT_1_1), (NFT_1_1, NFT_1_0)], ids=name_of)
def test_an_agent_takes_over_from_one_on_the_other_generation(lab, first, second):
    with workload_on(lab, first) as workload:
        with workload.assert_nothing_is_cut_or_leaked():
            for node in lab.nodes:
                replace_agent(lab, node, second.nodegate)
        workload.assert_serves_and_enforces()
        assert_follows_changes(lab, workload)
