"""Which Services use pools, and how much of each pool is free."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nodegate.loadbalancer.pools import usage
from nodegate.loadbalancer.pools.catalog import Catalog
from nodegate.model import nets
from nodegate.model.assignment import Announcement, Assignment, Mode
from nodegate.model.label_selector import Operator, Requirement, Selector
from nodegate.model.objects import Condition
from nodegate.model.pools import parse_flags, parse_range
from nodegate.model.settings import Settings
from tests import objects, planning

NODE = objects.node("n1", addresses=["10.0.0.1"])
LAN = objects.address_pool("lan", "10.0.1.0/28")
EDGE = (Selector((Requirement("edge", Operator.EXISTS),)),)


def catalog_of(*bodies, flags=()):
    return Catalog(Settings("n1", pools=parse_flags(flags, (), None)), planning.cluster_of(NODE, *bodies))


def service(**fields):
    return replace(planning.read(objects.service("n/web", 80)), **fields)


@pytest.mark.parametrize(
    ("fields", "with_pool", "without"),
    [
        ({}, True, False),
        ({"ingress": ("10.0.0.1",)}, False, False),
        ({"ingress": ("10.0.0.9",), "status_writer": "nodegate"}, False, False),  # A node that has gone.
        ({"condition": Condition("False", "NoLocalEndpoint", "")}, False, False),
        ({"condition": Condition("False", "PortConflict", "")}, True, False),
        ({"ingress": ("10.0.1.3",)}, True, False),
        ({"assignments": ()}, True, True),
        ({"assignments": (), "use_node_addresses": True}, False, False),
        ({"address_pool": "lan"}, True, True),
        ({"address_pool": "lan", "ingress": ("10.0.0.1",)}, True, False),
        ({"address_pool": "lan", "ingress": ("10.0.1.3",), "status_writer": "nodegate"}, True, True),
        ({"address_pool": "other", "ingress": ("10.0.0.1",)}, False, False),
        ({"asked_addresses": ("10.0.1.3",), "asked_in_spec": False}, True, True),
        ({"asked_addresses": ("10.0.1.3",), "asked_in_spec": True}, True, False),
        ({"asked_addresses": ("10.9.9.9",), "asked_in_spec": True}, False, False),
    ],
)
def test_who_uses_pools(fields, with_pool, without):
    assert catalog_of(LAN).uses_pool(service(**fields)) is with_pool
    assert catalog_of().uses_pool(service(**fields)) is without


@pytest.mark.parametrize(
    ("spec", "follows"),
    [
        (
            {"interfaces": ["eth1"], "nodeSelectors": [{"matchExpressions": [{"key": "edge", "operator": "Exists"}]}]},
            True,
        ),
        ({"interfaces": ["eth1"]}, False),
        ({"nodeSelectors": [{"matchExpressions": [{"key": "edge", "operator": "Exists"}]}]}, False),
        ({"modes": ["Routed"]}, False),
    ],
)
def test_another_pool_takes_an_address_over_only_if_it_is_no_wider(spec, follows):
    recorded = Assignment("10.0.1.3", "gone", Announcement((Mode.LAYER2,), ("eth1", "eth2"), EDGE))
    catalog = catalog_of(objects.address_pool("lan", "10.0.1.0/28", **spec))
    owner = service(ingress=("10.0.1.3",), assignments=(recorded,))
    found = catalog.assignment(owner, "10.0.1.3")
    assert found.pool == "lan" if follows else found == recorded._replace(is_retained=True)
    assert catalog.assignment(replace(owner, address_pool="lan"), "10.0.1.3").pool == "lan"


def test_a_flag_is_older_than_any_object_of_its_name_or_its_addresses():
    catalog = catalog_of(LAN, objects.address_pool("old", "10.0.2.0/28"), flags=("old=10.0.1.0/29",))
    assert {name: list(map(str, pool.ranges)) for name, pool in catalog.by_name.items()} == {
        "old": ["10.0.1.0/29"],
        "lan": ["10.0.1.8/29"],
    }
    assert {name: fault.reason for name, fault in catalog.layout.faults.items()} == {"lan": "Overlap", "old": "Overlap"}


@given(st.integers(0, 700), st.integers(0, 700), st.booleans(), st.sets(st.integers(0, 1400), max_size=8))
def test_free_is_the_number_of_addresses_that_can_still_be_given(first, length, avoids, used):
    def address(offset):
        return nets.text(nets.number("10.1.0.0") + offset, 4)

    pool = objects.address_pool("lan", f"{address(first)}-{address(first + length)}", avoidBuggyIPs=avoids)
    cluster = planning.cluster_of(pool)
    cluster.services["n/web"] = service(ingress=tuple(map(address, used)))
    catalog = Catalog(Settings("n1"), cluster)
    giveable = set(usage.unasked_addresses(catalog.by_name["lan"], 4)) - set(map(address, used))
    in_pool = sum(first <= offset <= first + length for offset in used)
    assert usage.measure(catalog, cluster) == {"lan": {4: (in_pool, len(giveable))}}


@pytest.mark.parametrize("text", ["0.0.0.0/0", "127.0.0.1", "224.0.0.0/24", "fe80::/64", "10.0.0.1-fd00::1", "::/0"])
def test_a_range_at_which_no_service_could_be_reached_is_refused(text):
    with pytest.raises(ValueError, match=r"covers|upwards"):
        parse_range(text)


def test_a_pool_leaves_out_the_addresses_of_pods():
    catalog = catalog_of(LAN, objects.node("n2", ["10.0.1.0/29"]))
    assert (list(map(str, catalog.by_name["lan"].ranges)), catalog.layout.faults["lan"].reason) == (
        ["10.0.1.8/29"],
        "Overlap",
    )
