"""Which endpoints become backends, and which flows and affinity entries a change leaves stale."""

import pytest

from nodegate.model.objects import Endpoint, Port, ServicePort, Slice
from nodegate.services import backends, stale_backends
from nodegate.services.backends import Backend
from nodegate.services.frontends import ANY_NODE_ADDRESS, Frontend, FrontendKey
from nodegate.services.stale_backends import AffinityEntry

DNS = Port("udp", 53)
KEY = FrontendKey(4, ANY_NODE_ADDRESS, DNS)
ONE, TWO = Backend("10.42.0.1", 5353), Backend("10.42.0.2", 5353)


def frontend(*chosen, local=None, affinity=60):
    return Frontend("a/dns", KEY, chosen, local, affinity_seconds=affinity)


def entries(*chosen):
    return {AffinityEntry(DNS, backend) for backend in chosen}


def test_a_draining_endpoint_serves_only_where_none_is_ready():
    endpoints = (
        Endpoint(ONE.address, "n1", ready=False, draining=True),
        Endpoint(TWO.address, "n2", ready=True, draining=False),
        Endpoint("10.42.0.3", "n1", ready=False, draining=False),
    )
    ports = (("dns", Port("udp", 5353)), ("other", Port("udp", 1)))
    slices, port = [Slice(key="a/s", service="a/dns", ports=ports, endpoints=endpoints)], ServicePort(DNS, "dns", 5353)
    assert backends.choose(slices, port, 4) == (TWO,)
    assert backends.choose(slices, port, 4, on_node="n1") == (ONE,)
    assert backends.choose(slices, port, 6) == ()


@pytest.mark.parametrize(
    ("old", "new", "has_stale_flows", "lost_for_affinity"),
    [
        pytest.param(None, frontend(ONE), True, (), id="new"),
        pytest.param(None, None, False, (), id="came_and_went"),
        pytest.param(frontend(ONE), None, True, (ONE,), id="gone"),
        pytest.param(frontend(), frontend(ONE), True, (), id="first_backend"),
        pytest.param(frontend(ONE), frontend(ONE, TWO), False, (), id="backend_added"),
        pytest.param(frontend(ONE, TWO), frontend(ONE), True, (TWO,), id="backend_lost"),
        pytest.param(frontend(ONE, TWO, affinity=0), frontend(ONE), True, (), id="had_no_affinity"),
        pytest.param(frontend(ONE), frontend(ONE, affinity=0), False, (ONE,), id="affinity_off"),
        pytest.param(frontend(ONE, TWO), frontend(ONE, TWO, local=(ONE,)), True, (ONE, TWO), id="turned_local"),
        pytest.param(frontend(ONE, local=(ONE,)), frontend(ONE, local=()), True, (ONE,), id="no_longer_on_this_node"),
    ],
)
def test_what_a_change_leaves_stale(old, new, has_stale_flows, lost_for_affinity):
    before, now = {KEY: old}, {KEY: new} if new else {}
    assert stale_backends.frontends_with_stale_flows(before, now) == ([KEY] if has_stale_flows else [])
    assert stale_backends.stale_affinity(before, now) == entries(*lost_for_affinity)


def test_tcp_flows_are_left_alone():
    key = KEY._replace(port=Port("tcp", 53))
    assert stale_backends.frontends_with_stale_flows({key: frontend(ONE)._replace(key=key)}, {}) == []


def test_a_flow_is_stale_if_it_misses_the_backends_or_was_ours_at_a_frontend_that_is_gone():
    assert stale_backends.is_stale(frontend(ONE), TWO, was_balanced=False)
    assert not stale_backends.is_stale(frontend(ONE, local=(TWO,)), TWO, was_balanced=True)
    assert stale_backends.is_stale(None, ONE, was_balanced=True)
    assert not stale_backends.is_stale(None, ONE, was_balanced=False)


def test_at_a_start_only_entries_that_suit_every_client_are_valid():
    assert stale_backends.valid_affinity([frontend(ONE, TWO)]) == entries(ONE, TWO)
    assert stale_backends.valid_affinity([frontend(ONE, TWO, local=(TWO,))]) == entries(TWO)
    assert stale_backends.valid_affinity([frontend(ONE, affinity=0)]) == set()
