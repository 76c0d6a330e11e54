"""`nodegate status`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from . import client, display, flags
from .styles import Style, Styled

_LABEL_WIDTH = len("Fast path: ")


@click.command()
@flags.run_dir
@flags.output()
def status(run_dir: Path, output: str) -> None:
    """Show this node's Services and pods, why any waits, and the cluster's virtual IPs.

    \b
    Examples:
      nodegate status
      kubectl -n kube-system exec ds/nodegate -- nodegate status -o json
    """
    document = client.status(run_dir)
    if output == "json":
        display.as_json(document)
        return
    _show_summary(document)
    services = document["services"]
    waiting = [(service["name"], service["waiting"]) for service in services if service["waiting"]]
    _show_table(("SERVICE", "PORTS", "ADDRESSES", "BACKENDS", "CONNECTIONS"), list(map(_service_row, services)))
    _show_table(("WAITING", "WHY"), waiting)
    pools = document.get("pools", ())  # An agent of 0.2.0 has neither these nor the holders.
    _show_table(("POOL", "ADDRESSES", "MODES", "USED", "FREE"), list(map(_pool_row, pools)))
    _show_table(("POOL", "PROBLEM"), [(pool["name"], pool["problem"]) for pool in pools if pool["problem"]])
    _show_table(("VIRTUAL IP", "SERVICE", "POOL", "HOLDER"), list(map(_holder_row, document.get("holders", ()))))
    _show_table(("POD", "ADDRESSES", "INGRESS", "EGRESS"), list(map(_pod_row, document["pods"])))


def _show_summary(document: dict[str, Any]) -> None:
    ready = Styled("ready", Style.GOOD) if document["ready"] else Styled("not ready", Style.BAD)
    synced = Styled("in sync", Style.GOOD) if document["synced"] else Styled("out of sync", Style.BAD)
    _show_line("Node", f"{document['node']}: ", ready, ", ", synced, f" (nodegate {document['version']})")
    for problem in document["problems"]:
        _show_line("Problem", Styled(problem, Style.BAD))
    if document["leader"] is not None:  # There is none without a cluster.
        _show_line("Leader", document["leader"] or "none yet")
    if document["audit"]:
        _show_line("Audit", Styled("on for every namespace: policies drop nothing", Style.WARNING))
    if document["skippedPeers"]:
        _show_line("Skipped", ", ".join(document["skippedPeers"]))
    _show_line("Guard", _describe_guard(document["flushGuard"]))
    _show_line("Fast path", _describe_fast_path(document["fastPath"]))
    if document["virtualIPs"]:
        _show_line("Holding", ", ".join(document["virtualIPs"]))
    drops = [f"{cause} {count}" for cause, count in document["drops"].items() if count]
    _show_line("Drops", ", ".join(drops) or "none")


def _show_line(label: str, *parts: str | Styled) -> None:
    display.paragraph(*parts, prefix=f"{label}:".ljust(_LABEL_WIDTH), indent=_LABEL_WIDTH)


def _show_table(headings: tuple[str, ...], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        click.echo()
        display.table(headings, rows)


def _describe_guard(guard: dict[str, str]) -> str | Styled:
    if guard["reason"]:
        return Styled(f"none against flush ruleset, because {guard['reason']}", Style.WARNING)
    return f"{guard['kind']} tables"


def _describe_fast_path(fast_path: dict[str, Any]) -> str:
    if "packets" in fast_path:
        return f"{fast_path['state']}, {fast_path['packets']} packets of {fast_path['flows']} flows"
    return str(fast_path["state"])


def _service_row(service: dict[str, Any]) -> tuple[str, ...]:
    ports = " ".join(service["ports"])
    addresses = " ".join(service["addresses"]) or "-"
    return service["name"], ports, addresses, str(service["backends"]), str(service["connections"])


def _pool_row(pool: dict[str, Any]) -> tuple[str, ...]:
    return (
        pool["name"],
        " ".join(pool["addresses"]) or "-",
        " ".join(pool["modes"]),
        str(pool["used"]),
        str(pool["free"]),
    )


def _holder_row(holder: dict[str, Any]) -> tuple[str, ...]:
    places = [f"{holder['node']} on {holder['interface']}"] if holder["node"] else []
    if holder["routedBy"]:
        places.append(f"routed by {' '.join(holder['routedBy'])}")
    if not holder["served"]:
        places = [f"{place} (agent down)" for place in places] or ["none"]
    pool = f"{holder['pool']} (retained)".strip() if holder["retained"] else holder["pool"]
    return holder["address"], holder["service"], pool, ", ".join(places)


def _pod_row(pod: dict[str, Any]) -> tuple[str, ...]:
    name = pod["name"]
    if pod["audit"]:
        name += " (audit)"
    if not pod["hadAdd"]:
        name += " (no ADD)"
    for node in pod["heldFor"]:
        name += f" (held for {node})"
    return name, " ".join(pod["addresses"]), _policy_names(pod["ingress"]), _policy_names(pod["egress"])


def _policy_names(keys: list[str]) -> str:
    """A policy is in its pod's namespace, so that is left out."""
    return " ".join(key.partition("/")[2] for key in keys) or "(open)"
