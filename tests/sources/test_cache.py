"""The order in which lists and watch events arrive must not decide what is believed."""

import itertools
import json

import pytest

from nodegate.model import kinds
from nodegate.sources.api.cache import EVERYTHING, Cache
from nodegate.sources.decoding.items import Item, decode
from nodegate.sources.decoding.readers import READERS


class Believed(dict):
    def sink(self, _kind, key, value):
        if value is None:
            del self[key]
        else:
            self[key] = value


@pytest.fixture
def believed():
    return Believed()


@pytest.fixture
def cache(believed):
    cache = Cache(kinds.POLICY, believed.sink)
    cache.replace(EVERYTHING, [Item("a/one", 5, "first"), Item("ab/two", 6, "other")], 10)
    cache.advance(10)
    return cache


@pytest.mark.parametrize(("early_at", "late_at"), list(itertools.product(range(5), repeat=2)))
def test_lists_that_overtake_the_watch_or_lag_it_never_bring_back_an_older_state(cache, believed, early_at, late_at):
    history = [("first", None), ("second", None), ("second", "new"), (None, "new"), (None, "newer")]
    steps = [
        lambda: cache.watch_changed(Item("a/one", 11, "second")),
        lambda: cache.watch_changed(Item("a/new", 12, "new")),
        lambda: cache.watch_deleted("a/one", 13),
        lambda: cache.watch_changed(Item("a/new", 14, "newer")),
    ]
    steps.insert(early_at, lambda: cache.replace("a", [Item("a/one", 11, "second")], 11))
    steps.insert(late_at, lambda: cache.replace("a", [Item("a/new", 12, "new")], 13))
    moments = []
    for step in steps:
        step()
        moments.append(history.index((believed.get("a/one"), believed.get("a/new"))))
    assert moments == sorted(moments) and moments[late_at] >= 3
    assert believed == {"a/new": "newer", "ab/two": "other"}


def test_a_list_replaces_an_object_whose_version_was_used_again(cache, believed):
    cache.replace(EVERYTHING, [Item("a/one", 5, "from after a restore")], 20)
    assert believed == {"a/one": "from after a restore"}


def test_after_a_restore_lower_versions_are_taken(cache, believed):
    cache.replace("a", [Item("a/one", 30, "lost")], 30)
    cache.forget_history()
    cache.replace(EVERYTHING, [Item("a/one", 2, "restored")], 3)
    cache.advance(3)
    assert believed == {"a/one": "restored"}
    cache.watch_changed(Item("a/one", 4, "later"))
    assert believed == {"a/one": "later"}


def test_a_list_of_one_cluster_wide_object_concerns_it_alone(believed):
    cache = Cache(kinds.NAMESPACE, believed.sink)
    cache.replace(EVERYTHING, [Item("a", 1, "a"), Item("ab", 2, "ab")], 2)
    cache.replace("a", [], 3)
    assert believed == {"ab": "ab"}


def encoded(**fields):
    metadata = {"name": "odd", "namespace": "a", "resourceVersion": "7"} | fields.pop("metadata", {})
    return json.dumps({"metadata": metadata, **fields}).encode()


@pytest.mark.parametrize("fields", [{"spec": {"ingress": 1}}, {"metadata": {"labels": {"a": None}}}])
def test_an_unreadable_policy_isolates_and_allows_nothing(fields):
    key, version, policy = decode(kinds.POLICY, encoded(**fields))
    assert (key, version, policy.rules) == ("a/odd", 7, {"ingress": (), "egress": ()})


def test_an_object_whose_reader_raises_anything_is_left_out(monkeypatch):
    def faulty_reader(_pod):
        raise IndexError

    monkeypatch.setitem(READERS, kinds.POD, READERS[kinds.POD]._replace(read=faulty_reader))
    assert decode(kinds.POD, encoded()) == Item("a/odd", 7, None)
