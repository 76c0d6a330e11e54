"""Whatever spelling of an address or a CIDR the API server accepts means what it means to Kubernetes."""

import pytest

from integration.lab.cluster import answerer, blocked, eventually, reaches
from tests import objects
from tests.objects import block, pods


def zero_padded(address):
    return ".".join(octet.zfill(3) for octet in address.split("."))


def ipv4_mapped(address):
    return f"::ffff:{address}"


@pytest.mark.parametrize(
    ("cidr", "exception"),
    [
        ("10.42.1.0/24", "::ffff:10.42.1.101/128"),
        ("::ffff:10.42.1.7/120", "::ffff:a2a:165/128"),
        ("010.042.001.000/024", "10.042.1.0101/32"),
    ],
)
def test_an_ip_block_admits_its_cidr_and_not_its_exception(lab, cidr, exception):
    server = lab.pod("server", lab.n2)
    admitted = lab.pod("admitted", addresses=["10.42.1.100"])
    excepted = lab.pod("excepted", addresses=["10.42.1.101"])
    lab.policy("server", {"app": "server"}, ingress=[{"from": [block(cidr, exception)]}])
    assert reaches(admitted, server.addresses[4])
    assert blocked(excepted, server.addresses[4])
    assert blocked(admitted, server.addresses[6])


@pytest.mark.parametrize("spell", [zero_padded, ipv4_mapped])
def test_a_pods_status_gives_it_its_rights(lab, spell):
    server, client = lab.pod("server", lab.n2), lab.declare("client", lab.n2).wire()
    lab.api.set_status(client.object, objects.pod_status([spell(client.addresses[4])]))
    lab.policy("server", {"app": "server"}, ingress=[{"from": [pods(app="client")]}])
    assert reaches(client, server.addresses[4])


@pytest.mark.parametrize(("spell", "length"), [(zero_padded, "032"), (ipv4_mapped, "128")])
def test_source_ranges_admit_their_client_alone(lab, spell, length):
    admitted = f"{spell(lab.client.addresses[4])}/{length}"
    lab.service("web", 80, backends=[lab.pod("web")], loadBalancerSourceRanges=[admitted])
    eventually(lambda: answerer(lab.client, lab.n1.addresses[4], 80), "web", seconds=10)
    assert blocked(lab.stranger, lab.n1.addresses[4], 80)
