"""The checks of `nodegate doctor` that need no kernel, and how the command runs them."""

import json

import msgspec
import pytest

from nodegate.observe.doctor import agent_checks, checks, guard_checks, node_checks
from nodegate.observe.doctor.facts import AgentReply, AgentReport, Facts
from nodegate.observe.doctor.finding import Finding, State


@pytest.mark.parametrize(("state", "exit_code"), [("ok", 0), ("fixed", 0), ("warning", 0), ("fault", 1)])
def test_listing_a_check_is_enough_to_have_it_run(nodegate, monkeypatch, tmp_path, state, exit_code):
    def new_check(facts):
        return Finding("new", State(state), f"may fix: {facts.may_fix}", "mend it")

    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.delenv("NODEGATE_KUBECONFIG", raising=False)
    monkeypatch.setattr(checks, "NODE_CHECKS", [agent_checks.readiness, new_check])
    done = nodegate("doctor", "--run-dir", tmp_path, "--fix", "-o", "json")
    agent, new = json.loads(done.output)
    assert (agent["state"], agent["message"]) == ("warning", f"none answers in {tmp_path}")
    assert new == {"check": "new", "state": state, "message": "may fix: True", "fix": "mend it"}
    assert done.exit_code == exit_code
    last_line = nodegate("doctor", "--run-dir", tmp_path).output.splitlines()[-1]
    assert last_line.split(None, 2) == ["new", state, "may fix: False. Fix: mend it"]


@pytest.mark.parametrize(
    ("reply", "problems", "state"),
    [
        (AgentReply.ANSWERED, (), State.OK),
        (AgentReply.ANSWERED, ("the plugin is not chained yet",), State.FAULT),
        (AgentReply.SILENT, (), State.FAULT),
    ],
)
def test_the_agents_readiness(reply, problems, state):
    (finding,) = agent_checks.readiness(Facts(agent=AgentReport("/run/x", reply, problems=problems)))
    assert finding.state is state


def test_the_agents_own_checkup_does_not_examine_the_agent():
    facts = msgspec.json.decode(msgspec.json.encode(Facts()), type=Facts)
    assert agent_checks.readiness(facts) == guard_checks.flush_guard(facts) == []


@pytest.mark.parametrize(
    ("pod", "is_replaced", "state"),
    [("", True, State.OK), ("a/svclb", False, State.OK), ("a/svclb", True, State.WARNING)],
)
def test_servicelb_must_be_off_only_where_nodegate_does_its_job(pod, is_replaced, state):
    (finding,) = node_checks.servicelb(Facts(has_cluster=True, servicelb_pod=pod, does_load_balancing=is_replaced))
    assert finding.state is state
