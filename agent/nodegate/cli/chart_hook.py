"""`nodegate chart-hook`, which the Helm chart's hooks run. It is left out of the help."""

import json
import signal
import sys
from pathlib import Path

import click

from nodegate.model.errors import printable

from . import flags
from .uninstall import uninstall

_namespace = click.option("--namespace", required=True, help="The release's namespace.")


@click.group("chart-hook", hidden=True)
def chart_hook() -> None:
    """What the Helm chart runs in its hooks."""


@chart_hook.command("clean-node")
@flags.flag("node-name", "This node's name in the cluster.", required=True)
@flags.kubeconfig
@_namespace
@click.option("--image", required=True, help="The image that this runs from.")
@click.option("--done-file", type=flags.PATH, required=True, help="Made once the node is clean.")
@click.option("--delay", type=float, default=0, metavar="SECONDS", help="A head start for the pod's first cleaner.")
def clean_node(
    node_name: str, kubeconfig: str | None, namespace: str, image: str, done_file: Path, delay: float
) -> None:
    """Run `nodegate uninstall`, with the flags in the environment, once this node's agent is gone for good."""
    import asyncio

    from nodegate.chart_hooks.cleaner import Cleaner
    from nodegate.sources.api.client import Api

    async def clean() -> None:
        await asyncio.sleep(delay)
        async with Api(kubeconfig or "") as api:
            cleaner = Cleaner(api, node_name, namespace, image, done_file)
            await cleaner.run(lambda: uninstall.main([], standalone_mode=False))

    # A container's first process ignores a signal for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    asyncio.run(clean())
    click.echo("nodegate is installed again, so this pod does nothing more. Delete its DaemonSet.")
    signal.pause()


@chart_hook.command("report-uninstall")
@flags.kubeconfig
@_namespace
@click.option("--wait", type=float, required=True, metavar="SECONDS", help="The longest wait for the cleaners.")
@click.option("--unchain", required=True, metavar="PATH", help="The program that cleans a node by hand.")
def report_uninstall(kubeconfig: str | None, namespace: str, wait: float, unchain: str) -> None:
    """Wait for the cleaners, delete the agents' Leases, and name the nodes that were not cleaned."""
    import asyncio

    from nodegate.chart_hooks.report import Report
    from nodegate.sources.api.client import Api

    async def report() -> list[str]:
        async with Api(kubeconfig or "") as api:
            return await Report(api, namespace, unchain).run(wait)

    for line in asyncio.run(report()):
        click.echo(printable(line))


@chart_hook.command("renew-crds")
@flags.kubeconfig
@click.argument("definitions", nargs=-1)
def renew_crds(kubeconfig: str | None, definitions: tuple[str, ...]) -> None:
    """Apply CRDs, each of which is given as JSON."""
    import asyncio

    from nodegate.chart_hooks import crds
    from nodegate.sources.api.client import Api

    async def renew() -> None:
        async with Api(kubeconfig or "") as api:
            for crd in map(json.loads, definitions):
                await crds.renew(api, crd)
                click.echo(f"The CRD {crd['metadata']['name']} is renewed.")

    asyncio.run(renew())
