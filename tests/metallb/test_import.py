"""`nodegate import metallb --manifests`, as an operator runs it."""

import json
from typing import NamedTuple

import pytest
import yaml

from tests.metallb.manifests import bgp, having, layer2, metallb, pool

PARKED = [{"matchLabels": {"nodegate.dev/announce-lan": "true"}}]
RACK_A, RACK_B, EDGE = having(rack="a"), having(rack="b"), having(role="edge")


class Outcome(NamedTuple):
    exit_code: int
    specs: dict
    stdout: str
    stderr: str


@pytest.fixture
def run(nodegate, tmp_path):
    """Each argument is an object, or a file's text."""

    def run(*contents, flags=()):
        for number, content in enumerate(contents):
            (tmp_path / f"{number}.yaml").write_text(content if isinstance(content, str) else json.dumps(content))
        result = nodegate("import", "metallb", "--manifests", tmp_path, *flags)
        specs = {body["metadata"]["name"]: body["spec"] for body in yaml.safe_load_all(result.stdout)}
        return Outcome(result.exit_code, specs, result.stdout, result.stderr)

    return run


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("192.0.2.10 - 192.0.2.20", "192.0.2.10-192.0.2.20"),
        ("192.0.2.77/24", "192.0.2.0/24"),
        ("192.0.2.7/32", "192.0.2.7"),
        ("2001:DB8::1\t-\t2001:db8::9", "2001:db8::1-2001:db8::9"),
        ("::ffff:192.0.2.1-192.0.2.9", "192.0.2.1-192.0.2.9"),
    ],
)
def test_addresses_are_read_as_metallb_reads_them(run, written, printed):
    outcome = run(pool("lan", written, avoidBuggyIPs=True), layer2())
    assert outcome.exit_code == 0
    assert outcome.specs == {
        "lan": {"addresses": [printed], "autoAssign": True, "avoidBuggyIPs": True, "modes": ["Layer2"]}
    }


@pytest.mark.parametrize(
    ("allocation", "expected"),
    [
        ({"priority": 5}, {"priority": 5}),
        ({}, {"serviceSelectors": [{}]}),
        ({"priority": -1}, {"serviceSelectors": [{}]}),
        ({"priority": 0, "serviceSelectors": [EDGE]}, {"serviceSelectors": [EDGE]}),
        (
            {"namespaces": ["shop"], "namespaceSelectors": [EDGE]},
            {"namespaceSelectors": [{"matchLabels": {"kubernetes.io/metadata.name": "shop"}}, EDGE]},
        ),
    ],
)
def test_service_allocation(run, allocation, expected):
    spec = run(pool(serviceAllocation=allocation), layer2()).specs["lan"]
    assert spec == {"addresses": ["192.0.2.0/28"], "autoAssign": True, "modes": ["Layer2"]} | expected


@pytest.mark.parametrize(
    ("advertisements", "expected", "is_narrower"),
    [
        ([], {"modes": ["Layer2"], "nodeSelectors": PARKED}, False),
        ([layer2(ipAddressPools=["other"])], {"modes": ["Layer2"], "nodeSelectors": PARKED}, False),
        ([layer2(interfaces=["not/a/name"])], {"modes": ["Layer2"], "nodeSelectors": PARKED}, True),
        ([layer2(serviceSelectors=[EDGE])], {"modes": ["Layer2"], "nodeSelectors": PARKED}, True),
        ([bgp(peers=["tor"])], {"modes": ["Routed"], "nodeSelectors": PARKED}, True),
        ([bgp(communities=["65535:65282"])], {"modes": ["Routed"], "nodeSelectors": PARKED}, True),
        ([bgp(communities=["undefined"])], {"modes": ["Routed"], "nodeSelectors": PARKED}, True),
        ([bgp(communities=["64512:1"], localPref=9)], {"modes": ["Routed"]}, False),
        ([layer2(), bgp()], {"modes": ["Layer2", "Routed"]}, False),
        ([layer2(), bgp(peers=["tor"])], {"modes": ["Layer2"]}, True),
        ([layer2("all"), layer2("some", interfaces=["eth0"], nodeSelectors=[EDGE])], {"modes": ["Layer2"]}, False),
        (
            [layer2("first", interfaces=["eth1"]), layer2("second", interfaces=["eth0"])],
            {"modes": ["Layer2"], "interfaces": ["eth0", "eth1"]},
            False,
        ),
        (
            [layer2("first", nodeSelectors=[RACK_A]), layer2("second", nodeSelectors=[RACK_B])],
            {"modes": ["Layer2"], "nodeSelectors": [RACK_A, RACK_B]},
            False,
        ),
        (
            [
                layer2("first", nodeSelectors=[RACK_A], interfaces=["eth0"]),
                layer2("second", nodeSelectors=[RACK_B], interfaces=["eth1"]),
            ],
            {"modes": ["Layer2"], "interfaces": ["eth0"], "nodeSelectors": [RACK_A]},
            True,
        ),
        (
            [layer2(nodeSelectors=[RACK_A]), bgp(nodeSelectors=[EDGE])],
            {"modes": ["Layer2", "Routed"], "nodeSelectors": [having(rack="a", role="edge")]},
            True,
        ),
        (
            [layer2(nodeSelectors=[RACK_A]), bgp(nodeSelectors=[RACK_B])],
            {"modes": ["Layer2"], "nodeSelectors": [RACK_A]},
            True,
        ),
    ],
)
def test_advertisements(run, advertisements, expected, is_narrower):
    outcome = run(pool(), *advertisements)
    assert outcome.exit_code == 0
    assert outcome.specs["lan"] == {"addresses": ["192.0.2.0/28"], "autoAssign": True} | expected
    assert ("narrower: IPAddressPool metallb-system/lan" in outcome.stderr) == is_narrower


@pytest.mark.parametrize(
    "broken",
    [
        layer2(nodeSelector=[EDGE]),
        layer2(nodeSelectors=[{"role": "edge"}]),
        layer2(nodeSelectors=EDGE),
        layer2(interfaces="eth0"),
        layer2(nodeSelectors=[{"matchExpressions": [{"key": "rack", "operator": "NotIn"}]}]),
        layer2(nodeSelectors=[{"matchExpressions": [{"key": "a rack", "operator": "DoesNotExist"}]}]),
        layer2() | {"ipAddressPools": ["other"]},
        layer2() | {"apiVersion": "metallb.io.example/v1"},
        layer2() | {"kind": "L2Advertisment"},
    ],
)
def test_a_broken_advertisement_announces_nothing(run, broken):
    outcome = run(pool(), broken)
    assert outcome.exit_code == 2
    assert outcome.specs["lan"]["nodeSelectors"] == PARKED
    assert f"error: {broken['kind']} metallb-system/l2 (" in outcome.stderr


@pytest.mark.parametrize(
    "broken",
    [
        pool("bad", "198.51.100.9-198.51.100.1"),
        pool("bad", "198.51.100.1-2001:db8::1"),
        pool("bad", "198.51.100.0/33"),
        pool("bad", "198.51.100.0/24", autoAssign="false"),
        pool("bad", *(f"10.0.{number // 256}.{number % 256}/32" for number in range(1025))),
        metallb("IPAddressPool", "bad", addresses=[]),
        metallb("IPAddressPool", "bad"),
        metallb("AddressPool", "bad", protocol="layer2", addresses=["198.51.100.0/24"]),
    ],
)
def test_a_broken_pool_stops_no_other(run, broken):
    outcome = run(broken, pool(), layer2())
    assert (outcome.exit_code, list(outcome.specs)) == (2, ["lan"])
    assert f"error: {broken['kind']} metallb-system/bad (" in outcome.stderr


def test_a_pool_with_an_unknown_field_is_not_announced(run):
    outcome = run(pool(serviceAllocations={"namespaces": ["shop"]}), layer2())
    assert (outcome.exit_code, outcome.specs["lan"]["nodeSelectors"]) == (2, PARKED)
    assert "did you mean serviceAllocation?" in outcome.stderr


def test_a_syntax_error_stops_no_other_file(run):
    outcome = run("kind: [", pool(), layer2())
    assert (outcome.exit_code, list(outcome.specs)) == (2, ["lan"])
    assert "0.yaml:2: " in outcome.stderr


def test_neither_pool_keeps_an_overlap(run):
    outcome = run(pool("lan", "192.0.2.1-192.0.2.6"), pool("wan", "192.0.2.5-192.0.2.12"), layer2())
    assert outcome.exit_code == 2
    assert [spec["addresses"] for spec in outcome.specs.values()] == [["192.0.2.1-192.0.2.4"], ["192.0.2.7-192.0.2.12"]]


def test_duplicates(run):
    outcome = run(pool(), pool(), layer2(), layer2(nodeSelectors=[EDGE]))
    assert (outcome.exit_code, outcome.specs["lan"]["nodeSelectors"]) == (2, PARKED)
    assert "counts once" in outcome.stderr
    assert "defined differently" in outcome.stderr


def test_only_one_namespace_is_in_force(run):
    objects = (pool(), pool("stray", "198.51.100.0/24", namespace="default"), layer2(namespace="default"))
    outcome = run(*objects)
    assert (list(outcome.specs), outcome.specs["lan"]["nodeSelectors"]) == (["lan"], PARKED)
    assert "IPAddressPool default/stray" in outcome.stderr
    assert list(run(*objects, flags=("--namespace", "default")).specs) == ["stray"]


def test_the_namespace_is_not_guessed_among_unusual_ones(run):
    outcome = run(pool(namespace="first"), pool(namespace="second"))
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert "first, second" in outcome.stderr


def test_objects_with_no_namespace(run):
    assert "nodeSelectors" not in run(pool(namespace=None), layer2(namespace=None)).specs["lan"]
    mixed = (pool(), layer2(namespace=None))
    assert run(*mixed).exit_code == 2
    assert "nodeSelectors" not in run(*mixed, flags=("-n", "metallb-system")).specs["lan"]


def test_what_is_not_converted_is_named(run):
    old_config = {"kind": "ConfigMap", "metadata": {"name": "config"}, "data": {"config": "address-pools: []"}}
    outcome = run(
        pool(labels={"zone": "dmz"}),
        layer2(ipAddressPools=["lan", "gone"], preferredNodeSelectors=[{"weight": 1, "preference": EDGE}]),
        bgp(localPref=70, aggregationLength=28, communities=["inside"]),
        metallb("BGPPeer", "tor", password="hunter2"),
        metallb("BFDProfile", "fast"),
        metallb("Community", "names", communities=[{"name": "inside", "value": "65535:65281"}]),
        old_config,
    )
    assert (outcome.exit_code, outcome.specs["lan"]["modes"]) == (0, ["Layer2"])
    for words in (
        "zone",
        "pool gone",
        "preferredNode",
        "localPref 70",
        "aggregationLength 28",
        "inside, which confines",
    ):
        assert words in outcome.stderr
    for words in ("BGPPeer metallb-system/tor", "BFDProfile", "Community metallb-system/names", "ConfigMap config"):
        assert words in outcome.stderr
    assert "hunter2" not in outcome.stderr


@pytest.mark.parametrize(
    ("spec", "is_said"),
    [({}, False), ({"autoAssign": False}, True), ({"serviceAllocation": {"namespaces": ["shop"]}}, True)],
)
def test_the_fallback_to_node_addresses_is_said(run, spec, is_said):
    assert ("on the nodes' addresses" in run(pool(**spec), layer2()).stderr) == is_said


@pytest.mark.parametrize("text", ["no", "y", "1e3", "0o7", "010", "null", "2027-01-01", "1.5"])
def test_text_stays_text(run, text):
    outcome = run(pool(text), layer2(nodeSelectors=[{"matchLabels": {text: text}}]))
    assert f'name: "{text}"' in outcome.stdout
    assert f'"{text}": "{text}"' in outcome.stdout


def test_lists_are_read_and_the_order_is_stable(run):
    items = [pool("wan", "198.51.100.0/24") | {"status": {"assignedIPv4": 1}}, pool(), layer2() | {"spec": None}]
    forwards = run({"apiVersion": "v1", "kind": "List", "items": items})
    backwards = run(yaml.safe_dump_all(items[::-1]))
    assert (forwards.exit_code, list(forwards.specs)) == (0, ["lan", "wan"])
    assert forwards.stdout == backwards.stdout


def test_finding_no_pool_is_an_error(run):
    outcome = run(layer2())
    assert (outcome.exit_code, outcome.stdout) == (2, "")


def test_a_misspelt_list_hides_nothing(run):
    assert list(run({"kind": "list", "items": [pool(), layer2()]}).specs) == ["lan"]


def test_a_long_dash_is_named(run):
    assert "long dash" in run(pool("lan", "192.0.2.1 \N{EN DASH} 192.0.2.9")).stderr
