import sys
from types import SimpleNamespace

import pytest

from nodegate_dataplane.nft import elements
from nodegate_dataplane.nft.elements import Stored
from nodegate_dataplane.nft.ruleset import Chain, Delta, Set

PEERS = Set("peers", ("ipv4_addr",))
BACKENDS = Set("backends", ("inet_service",), data=("ipv4_addr",))
RANGES = Set("ranges", ("ipv4_addr",), options=("flags interval",))


@pytest.mark.parametrize(
    ("fields", "text", "expected"),
    [
        (("ipv4_addr", "inet_proto", "inet_service"), "10.0.0.1 . udp . 53", "0a000001 11000000 00350000"),
        (("ipv6_addr",), "fd00::1", "fd000000 00000000 00000000 00000001"),
        (("raw128",), "0x102", "00000000 00000000 00000000 00000102"),
        (("integer",), "1", (1).to_bytes(4, sys.byteorder).hex()),
        (("ether_addr",), "02:00:00:00:00:01", "020000000001"),
        (("ifname", "ether_addr"), '"eth0" . 02:00:00:00:00:01', "65746830" + "00" * 12 + "020000000001 0000"),
    ],
)
def test_keys_are_encoded_as_the_kernel_stores_them(fields, text, expected):
    assert elements.encode(fields, text) == bytes.fromhex(expected)


def test_a_key_with_the_wrong_number_of_parts_is_refused():
    with pytest.raises(ValueError):
        elements.encode(("ipv4_addr",), "10.0.0.1 . 80")


def test_ranges_and_chains_are_left_to_libnftables():
    assert elements.can_write(Delta(added={PEERS: [("10.0.0.1", "")]}))
    assert not elements.can_write(Delta(removed={RANGES: ["10.0.0.0/8"]}))
    assert not elements.can_write(Delta(chains=[Chain("web", ())]))


def read_back(target, pairs, counts=None):
    """The kernel lists elements in the format in which it takes them."""
    bodies = [command.body for command in elements.changes(Delta(added={target: pairs}), "t", counts)]
    return elements.read(SimpleNamespace(dump=lambda *_: bodies), target.id)


def test_values_comments_and_counts_are_read_back():
    address = bytes([10, 0, 0, 1])
    assert read_back(BACKENDS, [("80", "10.0.0.1")]) == [Stored(b"\0\x50\0\0", address, "", 0)]
    counts = {PEERS.id: {address: 7}}
    assert read_back(PEERS, [("10.0.0.1", "shop/web")], counts) == [Stored(address, b"", "shop/web", 7)]


def test_more_elements_than_fit_one_attribute_all_arrive():
    pairs = [(f"10.0.{number // 256}.{number % 256}", "x" * 120) for number in range(1001)]
    assert len({element.key for element in read_back(PEERS, pairs)}) == 1001


def test_a_changed_value_is_deleted_before_it_is_added():
    delta = Delta(added={BACKENDS: [("80", "10.0.0.2")]}, removed={BACKENDS: ["80"]})
    message_types = [command.message_type for command in elements.changes(delta, "t")]
    assert message_types == [elements.NFT_MSG_DELSETELEM, elements.NFT_MSG_NEWSETELEM]
