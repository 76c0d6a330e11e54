"""Virtual IPs: what is given, kept and refused."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nodegate.loadbalancer.virtual_ips.allocator import allocate
from nodegate.model.settings import Settings, parse_pools
from tests import objects, planning

SETTINGS = Settings(
    "n1", pools=parse_pools(("a=10.0.0.1-10.0.0.3,fd00::1-fd00::2", "b=10.0.1.0/31"), ()), default_pool="a"
)


def asking(name, port=80, families=("IPv4",), **annotations):
    named = {f"metallb.io/{key.replace('_', '-')}": value for key, value in annotations.items() if value}
    return planning.read(objects.service(f"n/{name}", port, families=families, annotations=named))


def grants(services):
    return allocate(SETTINGS, services, {address for service in services for address in service.ingress}, set())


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
            services[key] = replace(services[key], ingress=given_out[key].addresses)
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
        parse_pools(options, ())
