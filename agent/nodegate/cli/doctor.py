"""`nodegate doctor`: collects the facts, and prints the findings. `observe.doctor.checks` lists the checks."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodegate.model.errors import Problem

from . import client, display, flags, variables
from .styles import Style, Styled

if TYPE_CHECKING:
    from nodegate.observe.doctor.facts import AgentReport, Facts
    from nodegate.observe.doctor.finding import Finding


@click.command()
@flags.flag("node-name", "This node's name. By default, the running agent's.")
@flags.kubeconfig
@flags.run_dir
@flags.cni_conf_dir
@flags.cni_bin_dir
@flags.lib_dir
@flags.lease_namespace
@flags.host_root
@click.option("--fix", is_flag=True, help="Remove kube-router's leftovers, and keep its accepts for pods.")
@flags.output()
def doctor(
    node_name: str | None,
    kubeconfig: str | None,
    run_dir: Path,
    cni_conf_dir: Path | None,
    cni_bin_dir: Path | None,
    lib_dir: Path | None,
    lease_namespace: str,
    host_root: Path,
    fix: bool,
    output: str,
) -> None:
    """Check this node for what breaks nodegate, and give each fix.

    The kubeconfig and the folders are by default the running agent's. In a pod, the cluster is read with its service
    account. The exit code is 1 if there is a fault.

    \b
    Examples:
      kubectl -n kube-system exec ds/nodegate -- nodegate doctor
      sudo nodegate doctor --fix
    """
    import msgspec

    from nodegate.observe.doctor.examination import examine
    from nodegate.observe.doctor.facts import Facts
    from nodegate.observe.doctor.finding import State

    agent = _ask_agent(run_dir)
    # An agent in a container may have paths that do not exist out here.
    agents_paths = {flag: path for flag, path in agent.paths.items() if os.path.exists(path)}
    if kubeconfig is None:
        is_in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        kubeconfig = "" if is_in_a_pod else agents_paths.get("kubeconfig")  # Empty stands for the service account.
    facts = Facts()
    if kubeconfig is not None:
        with display.progress("Reading the cluster", output):
            facts = _read_cluster_facts(kubeconfig, node_name or agent.node or os.uname().nodename)
    facts = msgspec.structs.replace(
        facts,
        agent=agent,
        is_enforcing=agent.is_enforcing,
        does_policy=agent.does_policy,
        does_load_balancing=agent.does_load_balancing,
        has_credentials=kubeconfig is not None,
        cni_conf_dir=str(cni_conf_dir or agents_paths.get("cni-conf-dir", "")),
        cni_bin_dir=str(cni_bin_dir or agents_paths.get("cni-bin-dir", "")),
        lib_dir=str(lib_dir or agents_paths.get("lib-dir", "")),
        unknown_variables=variables.unknown(),
        lease_namespace=lease_namespace,
        host_root=str(host_root),
        may_fix=fix,
    )

    findings = examine(facts, kubeconfig)
    if output == "json":
        display.as_json(msgspec.to_builtins(findings))
    else:
        _show(findings)
    has_fault = any(finding.state is State.FAULT for finding in findings)
    raise SystemExit(1 if has_fault else 0)


def _ask_agent(run_dir: Path) -> AgentReport:
    from nodegate.observe.doctor.facts import AgentReply, AgentReport

    try:
        return AgentReport.from_status(str(run_dir), client.status(run_dir))
    except client.AgentSilent:
        return AgentReport(str(run_dir), AgentReply.SILENT)
    except Problem:
        return AgentReport(str(run_dir), AgentReply.ABSENT)


def _read_cluster_facts(kubeconfig: str, node: str) -> Facts:
    import asyncio

    from nodegate.model import kinds
    from nodegate.observe.doctor.facts import Facts, gather
    from nodegate.sources.api.source import snapshot

    try:
        cluster = asyncio.run(snapshot(kubeconfig, (kinds.NODE, kinds.POD)))
    except Problem:
        return Facts()  # The checks of the cluster will say why it cannot be read.
    return gather(cluster, node)


def _show(findings: list[Finding]) -> None:
    from nodegate.observe.doctor.finding import State

    styles = {State.OK: Style.GOOD, State.FIXED: Style.GOOD, State.WARNING: Style.WARNING, State.FAULT: Style.BAD}
    rows = [(finding.check, Styled(finding.state, styles[finding.state]), finding.sentence) for finding in findings]
    display.table(("CHECK", "STATE", "FINDING"), rows)
