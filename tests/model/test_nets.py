"""Addresses and CIDRs mean what they mean to Kubernetes."""

import pytest

from nodegate.model import nets
from tests import objects, planning


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("192.0.2.1", "192.0.2.1"),
        ("010.000.0002.010", "10.0.2.10"),
        ("::ffff:192.0.2.1", "192.0.2.1"),
        ("::FFFF:c000:201", "192.0.2.1"),
        ("0:0:0:0:0:ffff:192.000.002.010", "192.0.2.10"),
        ("2001:0DB8:00000::000a0", "2001:db8::a0"),
        ("64:ff9b::192.0.2.1", "64:ff9b::c000:201"),
        ("1::ffff:192.0.2.1", "1::ffff:c000:201"),
    ],
)
def test_an_address(written, meant):
    assert nets.canonical(written) == meant


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("192.0.2.77/24", "192.0.2.0/24"),
        ("010.0.02.0/024", "10.0.2.0/24"),
        (" 192.0.2.0/24 ", "192.0.2.0/24"),
        ("::ffff:192.0.2.101/128", "192.0.2.101"),
        ("::ffff:c000:265/120", "192.0.2.0/24"),
        ("::ffff:192.0.2.1/96", "0.0.0.0/0"),
        ("::ffff:192.0.2.1/95", "::fffe:0:0/95"),
        ("::ffff:192.0.2.1/24", "::/24"),
        ("::/0", "::/0"),
        ("0.0.0.0/00", "0.0.0.0/0"),
        ("2001:DB8::00001/0064", "2001:db8::/64"),
    ],
)
def test_a_cidr(written, meant):
    assert str(nets.Range.parse(written)) == meant


@pytest.mark.parametrize("written", ["", "1.2.3", "1.2.3.0256", "0x1.2.3.4", "00a.2.3.4", "fe80::1%eth0", "10000::"])
def test_what_is_no_address_is_refused(written):
    with pytest.raises(ValueError, match="is not an IP address"):
        nets.canonical(written)


@pytest.mark.parametrize("length", ["", "33", "-1", "+8", " 8", "1_0", "8/8", "255.0.0.0", "\u0668"])
def test_what_is_no_prefix_length_is_refused(length):
    with pytest.raises(ValueError, match="is not a CIDR"):
        nets.Range.parse(f"10.0.0.0/{length}")


def test_subtracting_takes_holes_in_any_order_and_of_either_family():
    holes = ["10.0.0.64/27", "::/0", "10.0.0.64/26", "10.0.0.70", "10.0.0.0/27", "10.0.1.0/24"]
    remaining = nets.subtract(nets.Range.parse("10.0.0.0/24"), map(nets.Range.parse, holes))
    assert list(map(str, remaining)) == ["10.0.0.32/27", "10.0.0.128/25"]


def test_every_object_is_read_that_way():
    def bodies(cidr, hole, address):
        service = objects.service("a/b", 80, loadBalancerSourceRanges=[cidr])
        return (
            objects.policy("a/b", ingress=[{"from": [objects.block(cidr, hole)]}]),
            objects.node("n1", [cidr], [address]),
            objects.pod("a/b", addresses=[address]),
            objects.endpoint_slice(service, 4, [(address, "n1")]),
            service,
        )

    plain = bodies("10.0.2.0/24", "10.0.2.8/29", "10.0.2.10")
    mapped = bodies("::ffff:10.0.2.1/120", "::ffff:a00:208/125", "::ffff:10.0.2.10")
    padded = bodies("010.0.2.0/24", "10.0.2.008/029", "10.0.2.010")
    for spelling in (mapped, padded):
        assert list(map(planning.read, spelling)) == list(map(planning.read, plain))
