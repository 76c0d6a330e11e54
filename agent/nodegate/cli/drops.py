"""`nodegate drops`."""

import contextlib
from pathlib import Path
from typing import Any

import click

from . import client, display, flags
from .styles import Style, Styled


@click.command()
@flags.run_dir
@click.option("-n", "--namespace", help="Only flows with a pod of this namespace at either end.")
@click.option("--pod", metavar="[NAMESPACE/]NAME", help="Only flows with this pod at either end.")
@flags.output()
def drops(run_dir: Path, namespace: str | None, pod: str | None, output: str) -> None:
    """Follow the packets that this node denies, and why.

    The kernel reports at most 50 a second for each cause.

    \b
    Examples:
      nodegate drops
      nodegate drops -n shop --pod db-0 -o json
    """

    def is_wanted(pod_key: str | None) -> bool:
        pod_namespace, _, pod_name = (pod_key or "").partition("/")
        if namespace is not None and namespace != pod_namespace:
            return False
        return pod is None or pod in (pod_key, pod_name)

    show = display.as_json if output == "json" else _show
    with contextlib.suppress(KeyboardInterrupt):
        for drop in client.drops(run_dir):
            if drop is None:
                click.echo("Waiting for denied packets. Ctrl-C ends.", err=True)
            elif is_wanted(drop["from"]["pod"]) or is_wanted(drop["to"]["pod"]):
                show(drop)


def _show(drop: dict[str, Any]) -> None:
    time_of_day = drop["time"].partition("T")[2][: len("HH:MM:SS")]
    verdict = Styled("AUDIT", Style.WARNING) if drop["audit"] else Styled("DENY", Style.BAD)
    source = drop["from"]["pod"] or drop["from"]["address"]
    target = drop["to"]["pod"] or drop["to"]["address"]
    port = f"{drop['port']}/{drop['protocol']}" if drop["port"] else drop["protocol"]
    cause = drop["cause"].replace("_", " ")
    prefix = f"{time_of_day} "
    display.paragraph(
        verdict, f" {source} -> {target} {port} {cause}: {drop['detail']}", prefix=prefix, indent=len(prefix)
    )
