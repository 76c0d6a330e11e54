"""`doctor` and the agent beside other programs' tables that libnftables handles badly."""

import contextlib
import json
import signal
import subprocess

import pytest

from integration.lab.programs import GENERATIONS, NFT_1_0, NFT_1_1, name_of
from nodegate.demo.netns import wait_for
from nodegate.demo.network import Network

pytestmark = pytest.mark.timeout(120)
ON_BOTH_GENERATIONS = pytest.mark.parametrize("generation", GENERATIONS, ids=name_of)
CLOSED_CHAIN = "chain input { type filter hook input priority 0; policy drop; }"


@pytest.fixture
def node():
    network = Network()
    yield network.add_node()
    network.close()


def doctor(node, generation, check):
    """The findings of one check."""
    done = node.attempt(generation.nodegate, "doctor", "--run-dir", node.run_dir, "-o", "json")
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done
    return [finding for finding in json.loads(done.stdout) if finding["check"] == check]


def firewall_warnings(node, generation):
    findings = doctor(node, generation, "host firewall")
    return sorted(finding["message"] for finding in findings if finding["state"] != "ok")


def closed_warning(table):
    return f"in nftables table inet {table}, the drop policy of chain input may drop pods' traffic to the host"


@contextlib.contextmanager
def owned_table(node, name, body):
    """The table lasts as long as the nft process that made it."""
    with node.start(NFT_1_0.nft, "-i", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as owner:
        owner.stdin.write(f"table inet {name} {{ flags owner; {body}; }}\n")
        owner.stdin.flush()
        wait_for(lambda: name in node.run(NFT_1_0.nft, "list tables"), "the owned table")
        yield


@ON_BOTH_GENERATIONS
def test_doctor_reports_on_a_table_that_has_an_owner(node, generation):
    with owned_table(node, "firewalld", CLOSED_CHAIN):
        assert firewall_warnings(node, generation) == [closed_warning("firewalld")]


@ON_BOTH_GENERATIONS
def test_doctor_knows_that_a_dormant_table_drops_nothing(node, generation):
    node.run(NFT_1_0.nft, f"table inet asleep {{ flags dormant; {CLOSED_CHAIN}; }}")
    assert firewall_warnings(node, generation) == []


def test_doctor_names_a_table_that_crashes_libnftables_and_examines_the_rest(node):
    node.run(NFT_1_0.nft, f"table inet plain {{ {CLOSED_CHAIN}; }}")
    node.run(NFT_1_1.nft, f"table inet odd {{ set banned {{ type ipv4_addr; }}; {CLOSED_CHAIN}; }}")
    unreadable, closed = firewall_warnings(node, NFT_1_0)
    assert unreadable.startswith("cannot examine nftables table inet odd: libnftables crashed")
    assert closed == closed_warning("plain")


@ON_BOTH_GENERATIONS
def test_doctor_reads_past_unusual_rules_and_names(node, generation):
    rules = "counter; tcp dport 1 jump { accept; }; tcp dport vmap { 2 : accept }; meta nftrace set 0; drop"
    node.run(NFT_1_0.nft, f"table inet unusual {{ chain input {{ type filter hook input priority 0; {rules}; }}; }}")
    spaced = {"family": "inet", "name": "two words"}
    chain = {"family": "inet", "table": "two words", "name": "input", "type": "filter", "hook": "input", "prio": 0}
    commands = [{"add": {"table": spaced}}, {"add": {"chain": chain | {"policy": "drop"}}}]
    node.run(NFT_1_0.nft, "-j", json.dumps({"nftables": commands}))
    assert firewall_warnings(node, generation) == [
        closed_warning("two words"),
        "in nftables table inet unusual, rule 5 of chain input may drop pods' traffic to the host",
    ]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("set banned { type ipv4_addr; }", "banned"),
        ("map marks { type ipv4_addr . inet_service : mark; }", "marks"),
        ("chain marking { meta mark set ip saddr map { 192.0.2.1 : 1 }; }", "__map0"),
    ],
)
def test_on_nft_1_0_the_agent_and_doctor_name_a_set_that_would_crash_them(node, body, named):
    node.run(NFT_1_1.nft, f"table inet f2b {{ {body}; }}")
    assert node.attempt(NFT_1_0.nft, "list sets").returncode == -signal.SIGSEGV
    manifests = node.folder / "manifests"
    manifests.mkdir()
    flags = ("--node-name", node.name, "--run-dir", node.run_dir, "--manifests", manifests)
    agent = node.attempt(NFT_1_0.nodegate, "agent", *flags, timeout=60)
    assert agent.returncode == 2, agent
    assert f"set {named} of table inet f2b" in agent.stderr and "1.1.2 or later" in agent.stderr

    (finding,) = doctor(node, NFT_1_0, "kernel")
    assert finding["state"] == "fault"
    assert f"set {named} of table inet f2b" in finding["message"] and "1.1.2 or later" in finding["fix"]
    assert [finding["state"] for finding in doctor(node, NFT_1_1, "kernel")] == ["ok"]


def test_nft_1_0_is_not_refused_beside_sets_of_nft_1_1_that_it_can_read(node):
    sets = "set by_typeof { typeof ip saddr; }; set pairs { type ipv4_addr . inet_service; }"
    node.run(NFT_1_1.nft, f"table inet f2b {{ {sets}; }}")
    assert [finding["state"] for finding in doctor(node, NFT_1_0, "kernel")] == ["ok"]
