"""The printed pools against a model of MetalLB that shares no code with the import."""

import itertools
import random

import pytest

from nodegate.metallb.convert import convert
from nodegate.metallb.findings import Findings, Level
from nodegate.metallb.objects import ClusterFacts, Document
from nodegate.metallb.render import manifest
from tests.metallb.manifests import bgp, layer2, pool

KEYS, VALUES = ("rack", "role"), ("a", "b")
INTERFACES = ("eth0", "eth1", "eth2")
NAMESPACES = ("shop", "blog")
EVERY_LABELLING = [
    {key: value for key, value in zip(KEYS, values, strict=True) if value}
    for values in itertools.product((None, *VALUES), repeat=len(KEYS))
]


def matches(selector, labels):
    for expression in selector.get("matchExpressions", ()):
        value, values = labels.get(expression["key"]), expression.get("values", ())
        verdicts = {"In": value in values, "NotIn": value not in values, "Exists": value, "DoesNotExist": not value}
        if not verdicts[expression["operator"]]:
            return False
    return selector.get("matchLabels", {}).items() <= labels.items()


def permits(selectors, labels):
    return not selectors or any(matches(selector, labels) for selector in selectors)


def announcements(mode, spec, services):
    """Every (node, interface, mode, Service's labels), where a node and labels are indexes into EVERY_LABELLING."""
    nodes = [index for index, labels in enumerate(EVERY_LABELLING) if permits(spec.get("nodeSelectors"), labels)]
    interfaces = spec.get("interfaces") or (*INTERFACES, "unlisted") if mode == "Layer2" else [None]
    return set(itertools.product(nodes, interfaces, [mode], services))


def selected_services(spec):
    return {index for index, labels in enumerate(EVERY_LABELLING) if permits(spec.get("serviceSelectors"), labels)}


def under_metallb(source, advertisements):
    admitted = selected_services(source["spec"]["serviceAllocation"])
    announced = set()
    for advertisement in advertisements:
        spec = advertisement["spec"]
        names, selectors = spec["ipAddressPools"], spec["ipAddressPoolSelectors"]
        is_selected = any(matches(selector, source["metadata"].get("labels", {})) for selector in selectors)
        applies = source["metadata"]["name"] in names or is_selected or not (names or selectors)
        # A route in the kernel may be exported to any peer, so one for some peers does not count.
        if applies and not spec.get("peers"):
            mode = "Layer2" if advertisement["kind"] == "L2Advertisement" else "Routed"
            announced |= announcements(mode, spec, admitted & selected_services(spec))
    return announced


def random_selectors(chance, likelihood):
    def selector():
        key, operator = chance.choice(KEYS), chance.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        expression = {"key": key, "operator": operator}
        if operator.endswith("In"):
            expression["values"] = chance.sample(VALUES, chance.randint(1, 2))
        parts = {"matchLabels": chance.choice(EVERY_LABELLING), "matchExpressions": [expression]}
        return {name: part for name, part in parts.items() if chance.random() < 0.6}

    return [selector() for _ in range(chance.randint(1, 2))] if chance.random() < likelihood else []


def random_advertisement(chance, name):
    spec = {
        "ipAddressPools": chance.sample(["first", "second", "gone"], chance.randint(0, 2)),
        "ipAddressPoolSelectors": random_selectors(chance, 0.2),
        "nodeSelectors": random_selectors(chance, 0.7),
        "serviceSelectors": random_selectors(chance, 0.1),
    }
    if chance.random() < 0.7:
        return layer2(name, interfaces=chance.sample(INTERFACES, chance.randint(0, 2)), **spec)
    return bgp(name, peers=["tor"] if chance.random() < 0.2 else [], **spec)


def random_pool(chance, name, address):
    allocation = {
        "namespaces": chance.sample(NAMESPACES, chance.randint(0, 1)),
        "namespaceSelectors": random_selectors(chance, 0.4),
        "serviceSelectors": random_selectors(chance, 0.4),
    }
    return pool(name, address, labels=chance.choice(EVERY_LABELLING), serviceAllocation=allocation)


def assert_same_namespaces(allocation, spec):
    names, selectors = allocation["namespaces"], allocation["namespaceSelectors"]
    for name, labels in itertools.product(NAMESPACES, EVERY_LABELLING):
        expected = name in names or any(matches(selector, labels) for selector in selectors) or not (names or selectors)
        assert permits(spec.get("namespaceSelectors"), labels | {"kubernetes.io/metadata.name": name}) == expected


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_announced_more_widely_and_every_loss_is_said(seed):
    chance = random.Random(seed)
    for _ in range(200):
        pools = [random_pool(chance, "first", "192.0.2.0/28"), random_pool(chance, "second", "192.0.2.16/28")]
        advertisements = [random_advertisement(chance, f"ad{number}") for number in range(chance.randint(0, 5))]
        findings = Findings()
        documents = [Document(body["kind"], body) for body in pools + advertisements]
        results = convert(documents, ClusterFacts(), findings)
        assert not findings.has_errors
        narrowed = {finding.subject for finding in findings if finding.level is Level.NARROWER}
        for source, result in zip(pools, results, strict=True):
            spec = manifest(result)["spec"]
            before = under_metallb(source, advertisements)
            after = set().union(*(announcements(mode, spec, selected_services(spec)) for mode in spec["modes"]))
            assert after <= before, (source, advertisements)
            assert after == before or str(result.pool.document) in narrowed, (source, advertisements)
            assert_same_namespaces(source["spec"]["serviceAllocation"], spec)
