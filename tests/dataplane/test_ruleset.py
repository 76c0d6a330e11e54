import random
from dataclasses import replace

import pytest

from nodegate_dataplane.nft.ruleset import Chain, Delta, Element, OldSet, Ruleset, Set, label

PEERS = Set("peers", ("ipv4_addr",), removing_forbids=True)
BLOCKED = Set("blocked", ("ipv4_addr",), adding_forbids=True)
BACKENDS = Set("backends", ("inet_service",), data=("ipv4_addr",))
CHAIN = Chain("web", ("accept",))
PEER = Element(PEERS.id, "10.0.0.1")
BLOCK = Element(BLOCKED.id, "10.0.0.2")
BACKEND = Element(BACKENDS.id, "80", "10.0.0.3")


def committed(**contributions):
    ruleset = Ruleset()
    ruleset.put("sets", [PEERS, BLOCKED, BACKENDS])
    for contributor, parts in contributions.items():
        ruleset.put(contributor, parts)
    ruleset.committed()
    return ruleset


def test_a_shared_part_stays_until_its_last_contributor_goes():
    ruleset = committed(first=[PEER, CHAIN], second=[PEER, CHAIN])
    ruleset.put("first", [])
    assert not ruleset.delta()
    ruleset.put("second", [])
    assert ruleset.delta() == Delta(removed={PEERS: [PEER.key]}, old_chains=[CHAIN.id])


def test_a_part_that_one_contributor_lists_twice_counts_once():
    ruleset = committed(first=[PEER, PEER])
    ruleset.put("first", [])
    assert ruleset.members(PEERS.id) == {}


def test_of_two_values_for_a_key_the_first_wins_until_it_is_withdrawn():
    ruleset = committed(first=[BACKEND], second=[BACKEND._replace(value="10.0.0.9")])
    assert ruleset.members(BACKENDS.id) == {"80": "10.0.0.3"}
    ruleset.put("first", [])
    assert ruleset.delta() == Delta(removed={BACKENDS: ["80"]}, added={BACKENDS: [("80", "10.0.0.9")]})
    assert not ruleset.delta().changes_structure


def test_a_change_that_is_undone_before_the_commit_is_no_change():
    ruleset = committed(first=[PEER, CHAIN])
    ruleset.put("first", [BLOCK])
    ruleset.put("first", [PEER, CHAIN])
    assert not ruleset.delta() and not ruleset.may_forbid


def test_a_deleted_set_takes_its_elements_with_it():
    ruleset = committed(first=[BACKEND])
    ruleset.put("first", [])
    ruleset.put("sets", [PEERS, BLOCKED])
    assert ruleset.delta() == Delta(old_sets=[OldSet(BACKENDS.id, is_map=True)])


@pytest.mark.parametrize(
    ("before", "after", "may_forbid"),
    [
        ([], [PEER], False),
        ([PEER], [], True),
        ([], [BLOCK], True),
        ([BLOCK], [], False),
        ([], [BACKEND], False),
        ([BACKEND], [], False),
        ([], [CHAIN], True),
        ([CHAIN], [replace(CHAIN, rules=("drop",))], True),
        ([CHAIN], [], False),
    ],
)
def test_which_changes_may_forbid(before, after, may_forbid):
    ruleset = committed(first=before)
    ruleset.put("first", after)
    assert ruleset.may_forbid == may_forbid
    ruleset.committed()
    assert not ruleset.may_forbid


def test_a_label_cannot_leave_its_quotes():
    assert label('shop/web" ; flush\n') == "shop/web? ? flush?"
    assert len(label("x" * 500)) == 120


class StrictKernel:
    """Refuses to add what exists and to delete what does not."""

    def __init__(self):
        self.sets = {}
        self.chains = {}

    def apply(self, delta):
        for target in delta.new_sets:
            assert target.id not in self.sets
            self.sets[target.id] = {}
        for chain in delta.chains:
            assert self.chains.get(chain.id) != chain
            self.chains[chain.id] = chain
        for target, keys in delta.removed.items():
            for key in keys:
                del self.sets[target.id][key]
        for target, pairs in delta.added.items():
            for key, value in pairs:
                assert key not in self.sets[target.id]
                self.sets[target.id][key] = value
        for name in delta.old_chains:
            del self.chains[name]
        for old_set in delta.old_sets:
            del self.sets[old_set.name]


def random_parts(rng):
    """Contributors often collide, with equal and with different values."""
    parts = []
    for target in rng.sample([PEERS, BLOCKED, BACKENDS], rng.randrange(3)):
        parts.append(target)
        parts.extend(Element(target.id, rng.choice("abc"), rng.choice(["", "x"])) for _ in range(rng.randrange(4)))
    parts.extend(Chain(rng.choice("pq"), (rng.choice(["accept", "drop"]),)) for _ in range(rng.randrange(3)))
    return parts


@pytest.mark.parametrize("seed", range(10))
def test_the_deltas_add_up_to_what_is_contributed(seed):
    rng, ruleset, kernel = random.Random(seed), Ruleset(), StrictKernel()
    contributions = {}
    for _ in range(200):
        for _ in range(rng.randrange(4)):
            contributor = rng.randrange(4)
            contributions[contributor] = random_parts(rng)
            ruleset.put(contributor, contributions[contributor])
        peers_before = set(kernel.sets.get(PEERS.id, ()))
        kernel.apply(ruleset.delta())
        if PEERS.id in kernel.sets and peers_before - kernel.sets[PEERS.id].keys():
            assert ruleset.may_forbid
        ruleset.committed()

        wanted = set().union(*contributions.values())
        assert kernel.sets.keys() == {part.id for part in wanted if isinstance(part, Set)}
        assert kernel.chains.keys() == {part.id for part in wanted if isinstance(part, Chain)}
        assert set(kernel.chains.values()) <= wanted
        for name, members in kernel.sets.items():
            assert members.keys() == {part.key for part in wanted if isinstance(part, Element) and part.set == name}
            assert {Element(name, key, value) for key, value in members.items()} <= wanted
