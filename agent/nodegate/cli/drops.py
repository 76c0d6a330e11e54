"""`nodegate drops`."""

import contextlib
from pathlib import Path
from typing import Any

import click

from . import client, display, flags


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

    def is_wanted(key: str | None) -> bool:
        own_namespace, _, name = (key or "/").partition("/")
        return namespace in (None, own_namespace) and (pod is None or pod in (key, name))

    with contextlib.suppress(KeyboardInterrupt):
        for drop in client.ask(run_dir, "drops", timeout=None):
            if drop is None:
                click.echo("Waiting for denied packets. Ctrl-C ends.", err=True)
            elif any(is_wanted(drop[end]["pod"]) for end in ("from", "to")):
                (display.as_json if output == "json" else _show)(drop)


def _show(drop: dict[str, Any]) -> None:
    source, target = (drop[end]["pod"] or drop[end]["address"] for end in ("from", "to"))
    port = f"{drop['port']}/{drop['protocol']}" if drop["port"] else drop["protocol"]
    verb, cause = "AUDIT" if drop["audit"] else "DENY", drop["cause"].replace("_", " ")
    display.paragraph(
        f"{drop['time'][11:19]} {verb} {source} -> {target} {port} {cause}: {drop['detail']}", "", " " * 9
    )
