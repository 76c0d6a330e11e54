"""`nodegate status`."""

from pathlib import Path
from typing import Any

import click

from . import client, display, flags


@click.command()
@flags.run_dir
@flags.output()
def status(run_dir: Path, output: str) -> None:
    """Show this node's Services and pods, and why any waits.

    \b
    Examples:
      nodegate status
      kubectl -n kube-system exec ds/nodegate -- nodegate status -o json
    """
    found = next(client.ask(run_dir, "status"))
    if output == "json":
        display.as_json(found)
        return
    _summary(found)
    if services := found["services"]:
        click.echo()
        rows = (
            (
                each["name"],
                " ".join(each["ports"]),
                " ".join(each["addresses"]) or "-",
                each["backends"],
                each["connections"],
            )
            for each in services
        )
        display.table(("SERVICE", "PORTS", "ADDRESSES", "BACKENDS", "CONNECTIONS"), rows)
    if waiting := [(each["name"], each["waiting"]) for each in services if each["waiting"]]:
        click.echo()
        display.table(("WAITING", "WHY"), waiting)
    if pods := found["pods"]:
        click.echo()
        display.table(("POD", "ADDRESSES", "INGRESS", "EGRESS"), map(_pod, pods))


def _summary(found: dict[str, Any]) -> None:
    fast = found["fastPath"]
    carried = f", {fast['packets']} packets of {fast['flows']} flows" if "packets" in fast else ""
    state = ("ready" if found["ready"] else "not ready") + (", in sync" if found["synced"] else ", out of sync")
    lines = (
        ("Node", f"{found['node']}: {state} (nodegate {found['version']})"),
        *(("Problem", each) for each in found["problems"]),
        ("Leader", "none yet" if found["leader"] == "" else found["leader"]),
        ("Audit", found["audit"] and "on for every namespace: policies drop nothing"),
        ("Skipped", ", ".join(found["skippedPeers"])),
        ("Guard", _guard(found["flushGuard"])),
        ("Fast path", fast["state"] + carried),
        ("Holding", ", ".join(found["virtualIPs"])),
        ("Drops", ", ".join(f"{cause} {count}" for cause, count in found["drops"].items() if count) or "none"),
    )
    for name, text in lines:
        if text:
            display.paragraph(text, f"{name}:".ljust(11), " " * 11)


def _guard(state: dict[str, str]) -> str:
    return f"none against flush ruleset, because {state['reason']}" if state["reason"] else f"{state['kind']} tables"


def _pod(pod: dict[str, Any]) -> tuple[str, ...]:
    notes = (
        ["(audit)"] * pod["audit"] + ["(no ADD)"] * (not pod["hadAdd"]) + [f"(held for {n})" for n in pod["heldFor"]]
    )
    ways = (" ".join(each.partition("/")[2] for each in pod[way]) or "(open)" for way in ("ingress", "egress"))
    return " ".join((pod["name"], *notes)), " ".join(pod["addresses"]), *ways
