"""`nodegate explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nodegate.model.errors import Problem

from . import display, flags

if TYPE_CHECKING:
    from nodegate.model.objects import Port


def _port(text: str) -> Port:
    from nodegate.model.objects import PROTOCOLS, Port

    number, _, protocol = text.lower().partition("/")
    if not (number.isdecimal() and len(number) < 6 and 0 < int(number) <= 65535 and protocol in ("", *PROTOCOLS)):
        raise Problem(f"{text!r} is not a port: write 80, 53/UDP or 3868/SCTP")
    return Port(protocol or "tcp", int(number))


@click.command()
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
@click.argument("port", metavar="PORT[/PROTO]")
@flags.manifests
@flags.kubeconfig
@flags.audit
@flags.output()
def explain(
    source: str, target: str, port: str, manifests: Path | None, kubeconfig: str | None, audit: bool, output: str
) -> None:
    """Say whether policy allows a connection, and why.

    FROM and TO are a pod or workload, as NAMESPACE/NAME, or an address. The exit code is 0 for allowed, 1 for
    denied and 2 for an error.

    \b
    Examples:
      nodegate explain --manifests k8s/ shop/web shop/db 5432
      nodegate explain 203.0.113.9 kube-system/coredns 53/UDP
    """
    from nodegate.policy.explanation import explanation

    wanted = _port(port)
    # An address can be any pod's, but two names need only their own namespaces.
    namespaces = {each.partition("/")[0] for each in (source, target)} if "/" in source and "/" in target else {""}
    found = explanation(flags.read_cluster(manifests, kubeconfig, namespaces), source, target, wanted, audit=audit)
    if output == "json":
        display.as_json(found)
    else:
        verdict = "ALLOWED" if found["allowed"] else "DENIED" + " (let through by audit mode)" * found["audit"]
        display.paragraph(f"{verdict}: {source} -> {target} {wanted}", "", "  ")
        _show(f"Egress from {source}", found["egress"])
        _show(f"Ingress to {target}", found["ingress"])
        for routed in found["ifRoutedBy"]:
            way = "Egress from" if routed["direction"] == "egress" else "Ingress to"
            _show(f"{way} {routed['pod']}, if that pod routes it", routed)
    raise SystemExit(0 if found["allowed"] else 1)


def _show(title: str, side: dict[str, Any]) -> None:
    rule, miss = side["allowedBy"], side["nearestMiss"]
    if rule:
        lines = [f"allowed by {rule['policy']}, rule {rule['rule']}", f"It allows {rule['allows']}."]
    elif side["allowed"]:
        lines = [f"allowed ({side['exemption'] or 'no policy isolates it'})"]
    else:
        lines = [f"denied, isolated by {', '.join(side['isolatedBy'])}"]
        if miss:
            lines.append(f"Nearest miss: {miss['policy']}, rule {miss['rule']}, where {miss['fails']}.")
            lines.append(f"It allows {miss['allows']}.")
        else:
            lines.append("No rule allows anything this way.")
    display.paragraph(f"{title}: {lines[0]}", "  ", "    ")
    for line in lines[1:] + ["Audit mode is on: nothing is dropped here."] * side["audit"]:
        display.paragraph(line, "    ", "    ")
