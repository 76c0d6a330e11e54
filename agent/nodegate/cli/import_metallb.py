"""`nodegate import metallb`."""

from pathlib import Path

import click

from nodegate.model.errors import Problem, printable

from . import flags
from .cluster import default_kubeconfig


@click.group("import")
def import_group() -> None:
    """Convert another program's configuration."""


@import_group.command()
@flags.manifests
@flags.kubeconfig
@click.option("-n", "--namespace", help="The namespace that MetalLB runs in, if its objects are in several.")
def metallb(manifests: Path | None, kubeconfig: str | None, namespace: str | None) -> None:
    """Print MetalLB's pools and advertisements as AddressPools.

    What will differ goes to standard error. Where an AddressPool cannot express a setting, the result is the narrower
    one. Nothing is written to the cluster. The exit code is 2 if an error has left the output incomplete.

    \b
    Examples:
      nodegate import metallb >pools.yaml
      nodegate import metallb --manifests metallb/ >pools.yaml
    """
    import asyncio

    from nodegate.metallb import gather, render
    from nodegate.metallb.convert import convert
    from nodegate.metallb.findings import Findings
    from nodegate.metallb.objects import ClusterFacts

    findings = Findings()
    try:
        if manifests:
            documents, facts = gather.from_files(manifests, findings), ClusterFacts()
        else:
            documents, facts = asyncio.run(gather.from_cluster(kubeconfig or default_kubeconfig(), findings))
        click.echo(render.as_yaml(convert(documents, facts, findings, namespace)), nl=False)
    finally:
        for finding in findings:
            click.echo(printable(str(finding)), err=True)
    if findings.has_errors:
        raise Problem("the output is incomplete: mend the errors above, and import again")
