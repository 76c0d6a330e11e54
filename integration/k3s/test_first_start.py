"""An agent's first start on a k3s node, with the folders that deploy/ gives it."""

import contextlib
import fcntl
import json
import signal
import time

import pytest

from integration.lab import k3s
from integration.lab.cluster import eventually

LAB = {"nodes": 1}
NETWORK = {"name": "cbr0", "cniVersion": "1.0.0", "plugins": [{"type": "flannel"}]}


@pytest.fixture
def host(lab, tmp_path):
    """The folder that has the node's net.d, cni and lib. k3s's own policy controller is still on."""
    for name in ("net.d", "cni"):
        (tmp_path / name).mkdir()
    (tmp_path / "cni/flannel").touch()
    (tmp_path / "net.d/10-flannel.conflist").write_text(json.dumps(NETWORK))
    k3s.start_server(lab, lab.n1)
    lab.restart_agents(f"--cni-conf-dir={tmp_path}/net.d", f"--cni-bin-dir={tmp_path}/cni", f"--lib-dir={tmp_path}/lib")
    return tmp_path


@contextlib.contextmanager
def slow_to_open(path):
    """As on a slow disk: while a file has a lease, whoever opens it for writing waits."""
    path.touch()
    with path.open() as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The default signal would end this process.
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        yield


def test_the_command_that_unchains_is_there_before_the_plugin_is_chained(host):
    assert (host / "lib/nodegate-unchain").stat().st_mtime <= (host / "net.d/05-nodegate.conflist").stat().st_mtime


def test_the_first_check_up_does_not_miss_a_plugin_that_is_being_installed(lab, host):
    agent = lab.n1.agent
    agent.stop()
    for name in ("net.d/05-nodegate.conflist", "cni/nodegate-cni"):
        (host / name).unlink()
    log_start = len(agent.log)
    with slow_to_open(host / "cni/.nodegate-cni.draft"):
        agent.launch()
        time.sleep(6)  # Time enough for a check-up.
    eventually(lambda: "kube-router: still on" in agent.log[log_start:], seconds=60)
    assert "lacks nodegate-cni" not in agent.log[log_start:]


def test_doctor_takes_the_running_agents_folders_and_credentials(lab, host):
    def messages():
        return {found["check"]: found["message"] for found in json.loads(lab.command("doctor", "-o", "json").stdout)}

    found = messages()
    assert str(host / "net.d") in found["plugin"] and {"RBAC", "peers", "kube-router"} <= found.keys()
    lab.n1.agent.stop()
    assert "not checked" in messages()["cluster"]
