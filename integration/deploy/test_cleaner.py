"""When the uninstall's cleaner may touch a node. The agent is real; its pod and DaemonSet are only objects."""

import subprocess

import pytest

from integration.lab.cluster import eventually
from nodegate.demo.pods import installed
from tests import objects
from tests.deploy.chart import render

LAB = {"nodes": 1}


@pytest.fixture
def start_cleaner(lab, tmp_path):
    processes = []

    def start():
        arguments = (f"--namespace={lab.namespace}", "--image=working", f"--done-file={tmp_path / 'done'}")
        variables = {
            "NODEGATE_NODE_NAME": lab.n1.name,
            "NODEGATE_KUBECONFIG": str(lab.api.admin),
            "NODEGATE_RUN_DIR": str(lab.n1.run_dir),
        }
        command = (installed("nodegate"), "chart-hook", "clean-node", *arguments)
        processes.append(lab.n1.start(*command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def has_rules(lab):
    return "nodegate" in lab.n1.run("nft", "list", "tables")


def wait_until_a_report_is_placed(lab, name):
    """This also shows that the cleaner has looked at the cluster once more."""
    labels = {"app.kubernetes.io/name": "nodegate-hook", "app.kubernetes.io/component": "report"}
    report = lab.api.create(objects.pod(lab.key(name), labels=labels))

    def placement():
        spec = lab.api.get(report)["spec"]
        return spec.get("nodeName"), spec["containers"][0]["image"]

    eventually(placement, (lab.n1.name, "working"))


def test_it_waits_for_the_pod_of_an_agent_that_is_between_two_starts(lab, start_cleaner, tmp_path):
    agent_pod = lab.api.create(objects.pod(lab.key("agent"), lab.n1.name, {"app.kubernetes.io/name": "nodegate"}))
    lab.n1.agent.stop()
    start_cleaner()
    wait_until_a_report_is_placed(lab, "first")
    wait_until_a_report_is_placed(lab, "second")
    assert has_rules(lab) and not (tmp_path / "done").exists()

    lab.api.delete(agent_pod)
    eventually((tmp_path / "done").exists)
    assert not has_rules(lab)


def test_one_left_by_an_interrupted_uninstall_does_nothing_once_agents_are_installed_again(lab, start_cleaner):
    daemonset = lab.api.create(render()["DaemonSet/nodegate"])
    lab.n1.agent.stop()
    assert "installed again" in str(start_cleaner().stdout.readline())
    assert has_rules(lab)
    lab.api.delete(daemonset)


def test_it_fails_with_the_cause_beside_an_agent_that_systemd_runs(lab, start_cleaner, tmp_path):
    cleaner = start_cleaner()
    assert cleaner.wait() != 0 and "the agent is still running here" in str(cleaner.stdout.read())
    assert has_rules(lab) and not (tmp_path / "done").exists()
