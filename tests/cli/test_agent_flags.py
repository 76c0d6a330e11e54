"""From the flags of `nodegate agent` to its settings. No agent runs here."""

from pathlib import Path

import pytest

from nodegate.cli import agent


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
