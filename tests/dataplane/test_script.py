from nodegate_dataplane.nft import script
from nodegate_dataplane.nft.ruleset import Chain, Delta, Hook, Name, OldSet, Set

PEERS = Set("peers", ("ipv4_addr",), options=("flags interval",), family="bridge")
PORTS = Set("ports", ("inet_service",), data=("verdict",))


def test_nothing_is_used_before_it_exists_or_deleted_while_in_use():
    delta = Delta(
        new_sets=[PORTS],
        chains=[Chain("input", ("jump web",), Hook("filter", "input", 0)), Chain("web", ("accept",))],
        removed={PEERS: ["10.0.0.0/8"]},
        added={PEERS: [("10.0.0.0/9", "shop/web")], PORTS: [("80", "jump web"), ("81", "jump web")]},
        old_chains=[Name("inet", "old")],
        old_sets=[OldSet(Name("inet", "old_map"), is_map=True), OldSet(Name("inet", "old_set"), is_map=False)],
    )
    assert list(script.commands(delta, "t")) == [
        "add map inet t ports { typeof th dport : verdict; }",
        "add chain inet t input { type filter hook input priority 0; policy accept; }",
        "flush chain inet t input",
        "add chain inet t web",
        "flush chain inet t web",
        "add rule inet t input jump web",
        "add rule inet t web accept",
        "delete element bridge t peers { 10.0.0.0/8 }",
        'add element bridge t peers { 10.0.0.0/9 comment "shop/web" }',
        "add element inet t ports { 80 : jump web, 81 : jump web }",
        "flush chain inet t old",
        "delete map inet t old_map",
        "delete set inet t old_set",
        "delete chain inet t old",
    ]


def test_one_by_one_gives_each_element_a_command():
    delta = Delta(added={PEERS: [("10.0.0.1", ""), ("10.0.0.2", "")]})
    assert list(script.commands(delta, "t", one_by_one=True)) == [
        "add element bridge t peers { 10.0.0.1 }",
        "add element bridge t peers { 10.0.0.2 }",
    ]
