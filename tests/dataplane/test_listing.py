import pytest

from nodegate_dataplane.nft.listing import Listing
from nodegate_dataplane.nft.ruleset import Chain, Delta, Element, Hook, Name, OldSet, Ruleset, Set

LISTED = """\
table inet nodegate {
    set peers {
        typeof ip daddr
        counter
        elements = { 10.0.0.1 counter packets 3 bytes 180 comment "shop/web, port 80",
                     10.0.0.2 counter packets 0 bytes 0 }
    }

    map ports {
        typeof meta l4proto . th dport : verdict
        elements = { tcp . 80 : jump web }
    }

    set seen {
        typeof ip daddr
        flags dynamic
        elements = { 10.9.9.9 }
    }

    chain forward {
        type filter hook forward priority -5; policy accept;
        ip daddr @peers accept
    }

    chain web {
    }
}
""".replace("    ", "\t")

PEERS = Set("peers", ("ipv4_addr",), options=("counter",))
PORTS = Set("ports", ("inet_proto", "inet_service"), data=("verdict",))
FORWARD = Chain("forward", ("ip daddr @peers accept",), Hook("filter", "forward", -5))
PARTS = [
    PEERS,
    Element(PEERS.id, "10.0.0.1", "shop/web, port 80"),
    Element(PEERS.id, "10.0.0.2"),
    PORTS,
    Element(PORTS.id, "tcp . 80", "jump web"),
    Set("seen", ("ipv4_addr",), options=("flags dynamic",)),
    FORWARD,
    Chain("web", ()),
]


def delta_after(old="", new=""):
    """The delta that repairs the listing once `old` has become `new` in it."""
    assert old in LISTED
    listing, ruleset = Listing(), Ruleset()
    listing.read("inet", LISTED.replace(old, new))
    ruleset.put("all", PARTS)
    return listing.delta_to(ruleset)


def test_counters_and_elements_that_packets_added_are_no_difference():
    assert delta_after() == Delta()


@pytest.mark.parametrize(
    ("old", "new", "repair"),
    [
        ("10.0.0.2", "10.0.0.7", Delta(removed={PEERS: ["10.0.0.7"]}, added={PEERS: [("10.0.0.2", "")]})),
        ("jump web", "accept", Delta(removed={PORTS: ["tcp . 80"]}, added={PORTS: [("tcp . 80", "jump web")]})),
        ("@peers accept", "@peers drop", Delta(chains=[FORWARD])),
        ("chain web", "chain other", Delta(chains=[Chain("web", ())], old_chains=[Name("inet", "other")])),
        (
            "map ports",
            "map other",
            Delta(
                new_sets=[PORTS],
                added={PORTS: [("tcp . 80", "jump web")]},
                old_sets=[OldSet(Name("inet", "other"), is_map=True)],
            ),
        ),
    ],
)
def test_only_what_differs_is_repaired(old, new, repair):
    assert delta_after(old, new) == repair


@pytest.mark.parametrize(
    ("old", "new"), [("priority -5", "priority 0"), ("policy accept", "policy drop"), ("ip daddr\n", "ip6 daddr\n")]
)
def test_another_hook_or_declaration_needs_a_rebuild(old, new):
    assert delta_after(old, new) is None
