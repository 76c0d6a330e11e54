"""Virtual IPs: what is given, kept and refused."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nodegate.loadbalancer.allocation.allocator import Occupied, allocate
from nodegate.loadbalancer.pools.catalog import Catalog
from nodegate.model.assignment import Announcement, Assignment
from nodegate.model.pools import parse_flags
from nodegate.model.settings import Settings
from tests import objects, planning

SETTINGS = Settings("n1", pools=parse_flags(("a=10.0.0.1-10.0.0.3,fd00::1-fd00::2", "b=10.0.1.0/31"), (), "a"))


def asking(name, port=80, families=("IPv4",), **annotations):
    named = {f"metallb.io/{key.replace('_', '-')}": value for key, value in annotations.items() if value}
    return planning.read(objects.service(f"n/{name}", port, families=families, annotations=named))


def grants(services, *pools):
    """From these AddressPools, or else from the flags of SETTINGS."""
    catalog = Catalog(Settings("n1") if pools else SETTINGS, planning.cluster_of(*pools))
    return allocate(catalog, services, Occupied({address for service in services for address in service.ingress}))


wishes = st.builds(
    asking,
    st.sampled_from("uvwxyz"),
    st.sampled_from((80, 81)),
    st.sampled_from((("IPv4",), ("IPv6", "IPv4"))),
    address_pool=st.sampled_from(("", "", "b")),
    loadBalancerIPs=st.sampled_from(("", "", "10.0.0.2")),
    allow_shared_ip=st.sampled_from(("", "k")),
)


@given(st.lists(st.tuples(wishes, st.booleans()), max_size=25), st.randoms(use_true_random=False))
def test_no_address_is_given_twice_and_owners_keep_theirs_wherever_a_leader_stops(events, rng):
    services = {}
    for service, present in events:
        if present:
            services.setdefault(service.key, service)
        else:
            services.pop(service.key, None)
        given_out = grants(rng.sample(list(services.values()), len(services)))
        assert given_out == grants(list(services.values()))
        assert all(set(known.ingress) <= set(given_out[key].addresses) for key, known in services.items())
        for key in rng.sample(sorted(services), rng.randint(0, len(services))):  # Only some writes land.
            shown = given_out[key].addresses if rng.random() < 0.7 else services[key].ingress  # Else it is an offer.
            services[key] = replace(services[key], ingress=shown, assignments=given_out[key].all_assignments)
        for one, other in itertools.combinations(services.values(), 2):
            if set(one.ingress) & set(other.ingress):
                assert one.sharing_key == other.sharing_key != "" and one.ports[0].port != other.ports[0].port


def test_of_two_that_show_one_address_the_older_keeps_it():
    old = replace(asking("z"), created="2020", ingress=("10.0.0.3",))
    young = replace(asking("a"), created="2021", ingress=("10.0.0.3",))
    assert {key: grant.addresses for key, grant in grants([young, old]).items()} == {
        "n/z": ("10.0.0.3",),
        "n/a": ("10.0.0.1",),
    }


@pytest.mark.parametrize(
    ("wish", "reason"),
    [
        ({"address_pool": "nope"}, "UnknownPool"),
        ({"loadBalancerIPs": "ten"}, "InvalidAddress"),
        ({"loadBalancerIPs": "fd00::1"}, "InvalidAddress"),
        ({"loadBalancerIPs": "10.9.9.9"}, "AddressNotInPool"),
        ({"loadBalancerIPs": "10.0.0.1", "address_pool": "b"}, "AddressNotInPool"),
        ({"address_pool": "b", "families": ("IPv6",)}, "PoolExhausted"),
    ],
)
def test_each_refusal_has_a_name(wish, reason):
    grant = grants([asking("s", **wish)])["n/s"]
    assert (grant.addresses, grant.refusal.reason) == ((), reason)


@pytest.mark.parametrize("options", [("a",), ("a=x",), ("a=10.0.0.9-10.0.0.1",), ("a=10.0.0.0/24", "b=10.0.0.7/32")])
def test_bad_pools_are_refused(options):
    with pytest.raises(ValueError, match=r"is not|upwards|overlap"):
        parse_flags(options, (), None)


@pytest.mark.parametrize(
    ("wish", "addresses", "reason"),
    [
        ({}, ("10.0.1.1",), None),
        ({"address_pool": "nope"}, ("10.0.1.1",), "UnknownPool"),
        ({"loadBalancerIPs": "10.9.9.9"}, ("10.0.1.1",), "AddressNotInPool"),
        ({"address_pool": "a"}, ("10.0.0.1",), None),
        ({"loadBalancerIPs": "10.0.0.2"}, ("10.0.0.2",), None),
    ],
)
def test_a_service_leaves_its_address_only_for_one_that_it_asks_for_and_that_exists(wish, addresses, reason):
    grant = grants([replace(asking("s", **wish), ingress=("10.0.1.1",))])["n/s"]
    assert (grant.addresses, grant.refusal and grant.refusal.reason) == (addresses, reason)


@pytest.mark.parametrize("wish", [{}, {"address_pool": "gone"}, {"loadBalancerIPs": "10.7.0.1"}])
def test_a_retained_address_satisfies_the_request_that_got_it(wish):
    recorded = Assignment("10.7.0.1", "gone", Announcement(interfaces=("eth1",)))
    owner = replace(asking("s", **wish), ingress=("10.7.0.1",), assignments=(recorded,))
    assert grants([owner])["n/s"] == ((recorded._replace(is_retained=True),), None, ())
    assert "10.7.0.1" not in grants([replace(owner, retains_address=False)])["n/s"].addresses


def test_pools_are_tried_by_priority_and_then_the_more_particular_first():
    pools = (
        objects.address_pool("a-last", "10.0.0.5"),
        objects.address_pool("particular", "10.0.0.4", serviceSelectors=[{}]),
        objects.address_pool("second", "10.0.0.3", priority=20),
        objects.address_pool("z-first", "10.0.0.2", priority=0),
        objects.address_pool("manual", "10.0.0.1", priority=-1, autoAssign=False),
    )
    given_out = grants([asking(name) for name in "abcde"], *pools)
    assert [grant.addresses for grant in given_out.values()] == [(f"10.0.0.{host}",) for host in (2, 3, 4, 5)] + [()]


def test_a_service_that_prefers_two_families_takes_a_pool_with_both_and_else_its_first_family():
    pools = (
        objects.address_pool("a", "10.0.0.1"),
        objects.address_pool("b", "fd00::1"),
        objects.address_pool("c", "10.0.0.2", "fd00::2"),
    )
    services = [replace(asking(name, families=("IPv6", "IPv4")), one_family_will_do=True) for name in "xyz"]
    given_out = grants(services, *pools).values()
    assert [(grant.addresses, grant.refusal) for grant in given_out] == [
        (("fd00::2", "10.0.0.2"), None),
        (("fd00::1",), None),
        (("10.0.0.1",), None),
    ]


@pytest.mark.parametrize(("avoids", "unasked", "asked"), [(False, "10.0.0.255", ("10.0.1.0",)), (True, "10.0.1.1", ())])
def test_buggy_addresses_are_given_unless_the_pool_avoids_them(avoids, unasked, asked):
    pool = objects.address_pool("a", "10.0.0.255-10.0.1.1", avoidBuggyIPs=avoids)
    given_out = grants([asking("any"), asking("named", loadBalancerIPs="10.0.1.0")], pool)
    assert (given_out["n/any"].addresses, given_out["n/named"].addresses) == ((unasked,), asked)


def test_a_service_keeps_its_address_until_the_one_that_it_asks_for_is_secured():
    owner = replace(asking("owner"), ingress=("10.0.0.2",))
    mover = replace(asking("mover", loadBalancerIPs="10.0.0.2"), ingress=("10.0.0.1",))
    given_out = grants([owner, mover, asking("new")])
    assert (given_out["n/mover"].addresses, given_out["n/mover"].refusal.reason) == (("10.0.0.1",), "AddressInUse")
    assert given_out["n/new"].addresses == ("10.0.0.3",)
    grant = grants([mover])["n/mover"]
    assert (grant.addresses, grant.leaving[0].address) == (("10.0.0.2",), "10.0.0.1")


def test_a_service_does_not_leave_its_address_early_for_a_sharer_or_for_one_that_waits():
    blocker = replace(asking("blocker"), ingress=("10.0.0.2",))
    mover = replace(asking("mover", loadBalancerIPs="10.0.0.2", allow_shared_ip="k"), ingress=("10.0.0.1",))
    sharer = replace(asking("sharer", 81, loadBalancerIPs="10.0.0.1", allow_shared_ip="k"), ingress=("10.0.0.1",))
    for other in (sharer, asking("waiter", loadBalancerIPs="10.0.0.1")):
        assert grants([blocker, mover, other])["n/mover"].addresses == ("10.0.0.1",)


def test_the_service_that_drops_its_sharing_key_leaves_even_if_it_is_the_older():
    recorded = {
        "ingress": ("10.0.0.1",),
        "assignments": (Assignment("10.0.0.1", "a", Announcement(), sharing_key="k"),),
    }
    old = replace(asking("old", 81), created="2020", **recorded)
    young = replace(asking("young", allow_shared_ip="k"), created="2021", **recorded)
    given_out = grants([old, young])
    assert (given_out["n/young"].addresses, given_out["n/old"].addresses) == (("10.0.0.1",), ("10.0.0.2",))


def test_two_services_can_swap_their_addresses():
    one = replace(asking("one", loadBalancerIPs="10.0.0.2"), ingress=("10.0.0.1",))
    other = replace(asking("other", loadBalancerIPs="10.0.0.1"), ingress=("10.0.0.2",))
    assert [grant.all_assignments for grant in grants([one, other]).values()] == [(), ()]
    given_out = grants([replace(one, ingress=()), replace(other, ingress=())])
    assert [grant.addresses for grant in given_out.values()] == [("10.0.0.2",), ("10.0.0.1",)]
