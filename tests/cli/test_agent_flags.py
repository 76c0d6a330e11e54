"""From the flags of `nodegate agent` to its settings. No agent runs here."""

import json
from pathlib import Path

import pytest

from nodegate.cli import agent
from nodegate.observe.doctor import agent_checks, checks


@pytest.fixture
def started(monkeypatch):
    """The settings and options with which the agent would have run."""
    calls = []

    async def run(settings, options):
        calls.append((settings, options))

    monkeypatch.setattr("nodegate.daemon.agent.run", run)
    monkeypatch.setattr("nodegate.daemon.logs.configure", lambda _format: None)
    return calls


def test_every_flag_is_passed_on():
    read = {"log_format"}

    class Recording(dict):
        def __getitem__(self, name):
            read.add(name)
            return super().__getitem__(name)

    given = Recording(agent.agent.make_context("agent", ["--node-name", "n1"]).params)
    agent._settings(given)
    agent._options(given)
    assert read == given.keys()


def test_flags_and_variables_reach_the_agent(nodegate, started, monkeypatch):
    monkeypatch.setenv("NODEGATE_FAST_PATH", "on")
    flags = "--node-name n1 --deny reject --policy off --run-dir here --http-address [::1]:99"
    assert nodegate("agent", *flags.split()).exit_code == 0
    ((settings, options),) = started
    assert (settings.node, settings.reject, settings.policy, settings.fast_path) == ("n1", True, False, True)
    assert (options.run_dir, options.cni_conf_dir) == (Path.cwd() / "here", None)
    assert (options.http_host, options.http_port) == ("::1", 99)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (f"--kubeconfig {__file__} --manifests .", "not both"),
        ("--cni-conf-dir net.d", "go together"),
        ("--default-pool missing", "names no --address-pool"),
        ("--address-pool a=192.0.2.0/28 --address-pool b=192.0.2.8/32", "overlap"),
        ("--address-pool 192.0.2.0/28", "is not NAME=CIDR"),
        ("--http-address localhost:65536", "HOST:PORT"),
        ("--peer-wait 21", "from 0.1 to 20"),
    ],
)
def test_faulty_flags_are_refused(nodegate, started, flags, said):
    done = nodegate("agent", "--node-name", "n1", *flags.split())
    assert done.exit_code == 2 and said in done.output
    assert not started


@pytest.mark.parametrize(
    ("spellings", "is_on"), [(("on", "true", "True", "YES", "1", "on\r"), True), (("off", "false", "No", "0"), False)]
)
def test_the_usual_spellings_of_a_boolean_work(nodegate, started, monkeypatch, spellings, is_on):
    for spelling in spellings:
        for variable in ("NODEGATE_AUDIT", "NODEGATE_POLICY", "NODEGATE_FLUSH_GUARD"):
            monkeypatch.setenv(variable, spelling)
        assert nodegate("agent", "--node-name", "n1").exit_code == 0
        settings, options = started.pop()
        assert (settings.audit, settings.policy, options.flush_guard) == (is_on, is_on, "auto" if is_on else "off")


def test_a_faulty_variable_is_named(nodegate, started, monkeypatch):
    monkeypatch.setenv("NODEGATE_IP_MODE", "proxy")
    monkeypatch.setenv("NODEGATE_AUDIT", "maybe")
    done = nodegate("agent", "--node-name", "n1")
    assert (
        done.exit_code == 2 and "NODEGATE_AUDIT" in done.output and "'maybe' is not one of 'on', 'off'" in done.output
    )
    monkeypatch.delenv("NODEGATE_AUDIT")
    assert nodegate("agent", "--node-name", "n1").exit_code == 0 and started[0][0].proxy_mode


def test_an_unknown_variable_is_named_in_the_log_and_by_doctor(nodegate, started, monkeypatch, caplog):
    monkeypatch.setenv("NODEGATE_ADDRESS_POOLS", "lan=192.0.2.0/28")
    monkeypatch.setenv("nodegate_audit", "on")
    # The kubelet sets these for a Service named nodegate or nodegate-metrics.
    for variable in ("NODEGATE_PORT", "NODEGATE_SERVICE_HOST", "NODEGATE_METRICS_PORT_9780_TCP_ADDR"):
        monkeypatch.setenv(variable, "x")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr(checks, "NODE_CHECKS", [agent_checks.variables])
    assert nodegate("agent", "--node-name", "n1").exit_code == 0
    said = [
        "NODEGATE_ADDRESS_POOLS is no setting, and is ignored; did you mean NODEGATE_ADDRESS_POOL?",
        "nodegate_audit is no setting, and is ignored; did you mean NODEGATE_AUDIT?",
    ]
    assert caplog.messages == said
    assert [finding["message"] for finding in json.loads(nodegate("doctor", "-o", "json").output)] == said
