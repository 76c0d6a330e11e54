"""How an uninstall judges each node."""

import msgspec
import pytest

from nodegate.chart_hooks.objects import Node, Pod
from nodegate.chart_hooks.outcomes import State, judge

DONE = {"ready": True, "state": {"running": {}}}
WORKING = {"state": {"running": {}}}
NO_IMAGE = {"state": {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}}}
CRASHING = {
    "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 10s"}},
    "lastState": {"terminated": {"message": "an earlier line\nnodegate: cannot uninstall\n"}},
}


def node(name, ready="True"):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return msgspec.convert({"metadata": {"name": name}, "status": status}, Node)


def cleaner(*containers):
    body = {"metadata": {"name": "cleaner"}, "spec": {"nodeName": "n1"}, "status": {"containerStatuses": containers}}
    return msgspec.convert(body, Pod)


@pytest.mark.parametrize(
    ("ready", "containers", "state", "why"),
    [
        ("True", [DONE], State.CLEAN, ""),
        ("True", [NO_IMAGE, DONE], State.CLEAN, ""),
        ("Unknown", [DONE], State.CLEAN, ""),
        ("Unknown", [], State.HOPELESS, "the node does not answer"),
        ("False", [], State.PENDING, "its kubelet did not start the cleaner"),
        ("True", [NO_IMAGE], State.UNLIKELY, "it cannot get the image"),
        ("True", [NO_IMAGE, WORKING], State.PENDING, "the cleaner did not finish in time"),
        ("True", [NO_IMAGE, CRASHING], State.PENDING, "the cleaner failed: nodegate: cannot uninstall"),
    ],
)
def test_a_node_with_a_cleaner(ready, containers, state, why):
    assert judge([node("n1", ready)], [cleaner(*containers)], (), ()) == {"n1": (state, why)}


def test_an_agent_that_does_not_end_is_named_as_the_cause():
    outcomes = judge([node("n1")], [cleaner(WORKING)], (), {"n1"})
    assert outcomes == {"n1": (State.PENDING, "the agent's pod has not ended")}


def test_a_node_with_no_cleaner_counts_only_if_it_had_an_agent():
    outcomes = judge([node("had-one"), node("windows")], [], {"had-one", "deleted"}, ())
    assert {name: outcome.state for name, outcome in outcomes.items()} == {"had-one": State.HOPELESS}
