"""`nodegate doctor` and `nodegate uninstall`."""

import contextlib
import os
from pathlib import Path
from typing import Any

import click

from nodegate.model.errors import Problem

from . import client, display, flags


@click.command()
@flags.flag("node-name", "This node's name. By default, the running agent's.")
@flags.kubeconfig
@flags.run_dir
@flags.cni_conf_dir
@flags.cni_bin_dir
@flags.lease_namespace
@flags.host_root
@click.option("--fix", is_flag=True, help="Remove kube-router's leftovers, and nothing else.")
@flags.output()
def doctor(
    node_name: str | None,
    kubeconfig: str | None,
    run_dir: Path,
    cni_conf_dir: Path | None,
    cni_bin_dir: Path | None,
    lease_namespace: str,
    host_root: Path,
    fix: bool,
    output: str,
) -> None:
    """Check this node for what breaks nodegate, and give each fix.

    The cluster is checked too with --kubeconfig, or from inside a pod. The exit code is 1 if there is a fault.

    \b
    Examples:
      kubectl -n kube-system exec ds/nodegate -- nodegate doctor
      sudo nodegate doctor --fix
    """
    import asyncio

    import msgspec

    from nodegate.model import kinds
    from nodegate.observe.doctor import examination, guard_checks
    from nodegate.observe.doctor.facts import Facts, gather
    from nodegate.observe.doctor.finding import Finding, verdict
    from nodegate.sources.api.source import snapshot

    state: dict[str, Any] = {"node": os.uname().nodename, "enforcesPolicy": False, "problems": [], "jobs": {}}
    findings = [Finding("agent", "warning", f"none answers in {run_dir}", "start it, or give its --run-dir")]
    try:
        state = next(client.ask(run_dir, "status"))
        findings = [verdict("agent", "; ".join(state["problems"]), "see its log", "ready")]
    except client.AgentSilent:
        findings = [Finding("agent", "fault", "it runs, but does not answer", "see its log")]
    except Problem:
        pass
    facts, has_cluster = Facts(), bool(kubeconfig or "KUBERNETES_SERVICE_HOST" in os.environ)
    with contextlib.suppress(Problem):  # The checks of the cluster will say why.
        if has_cluster:
            cluster = asyncio.run(snapshot(kubeconfig or "", (kinds.NODE, kinds.POD)))
            facts = gather(cluster, node_name or str(state["node"]))
    facts = msgspec.structs.replace(
        facts,
        is_enforcing=state["enforcesPolicy"],
        does_policy=state["jobs"].get("policy", True),
        does_load_balancing=state["jobs"].get("loadBalancer", True),
        cni_conf_dir=str(cni_conf_dir or ""),
        cni_bin_dir=str(cni_bin_dir or ""),
        lease_namespace=lease_namespace,
        host_root=str(host_root),
    )
    findings += guard_checks.flush_guard(state["flushGuard"]) if "flushGuard" in state else ()
    findings += examination.on_node(facts, fix=fix)
    findings += asyncio.run(examination.in_cluster(facts, kubeconfig or "")) if has_cluster else []
    if output == "json":
        display.as_json(msgspec.to_builtins(findings))
    else:
        display.table(("CHECK", "STATE", "FINDING"), ((each.check, each.state, each.sentence) for each in findings))
    raise SystemExit(any(each.state == "fault" for each in findings))


@click.command()
@flags.run_dir
@flags.cni_conf_dir
@flags.cni_bin_dir
def uninstall(run_dir: Path, cni_conf_dir: Path | None, cni_bin_dir: Path | None) -> None:
    """Take nodegate off this node. Stop the agent first.

    It removes the chain's entry, then the plugin, then the rules and the state.

    \b
    Example:
      nodegate uninstall --cni-conf-dir /etc/cni/net.d --cni-bin-dir /opt/cni/bin
    """
    from nodegate.cni import removal

    if cni_bin_dir and not cni_conf_dir:
        raise Problem("give --cni-conf-dir too: a chain that names a missing plugin stops every pod")
    try:
        removal.remove(run_dir, cni_conf_dir, cni_bin_dir)
    except (removal.AgentRunning, OSError) as error:
        raise Problem(f"cannot uninstall: {error}") from error
    click.echo(
        "nodegate is removed from this node." + " No CNI folder was given, so none was touched." * (not cni_conf_dir)
    )
