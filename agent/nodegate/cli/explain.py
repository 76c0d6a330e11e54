"""`nodegate explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nodegate.model.errors import Problem

from . import display, flags
from .cluster import read_cluster
from .styles import Style, Styled

if TYPE_CHECKING:
    from nodegate.model.objects import Port

_MAX_PORT = 65535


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

    parsed_port = _parse_port(port)
    cluster = read_cluster(manifests, kubeconfig, output, _namespaces_needed(source, target))
    answer = explanation(cluster, source, target, parsed_port, audit=audit)
    if output == "json":
        display.as_json(answer)
    else:
        _show(answer)
    raise SystemExit(0 if answer["allowed"] else 1)


def _parse_port(text: str) -> Port:
    from nodegate.model.objects import PROTOCOLS, Port

    number, _, protocol = text.lower().partition("/")
    protocol = protocol or "tcp"
    is_short_number = number.isdecimal() and len(number) <= len(str(_MAX_PORT))
    if not is_short_number or not 1 <= int(number) <= _MAX_PORT or protocol not in PROTOCOLS:
        raise Problem(f"{text!r} is not a port: write 80, 53/UDP or 3868/SCTP")
    return Port(protocol, int(number))


def _namespaces_needed(source: str, target: str) -> set[str] | None:
    """Two names need only their own namespaces. An address can be any pod's, so it needs all, which is None."""
    if "/" in source and "/" in target:
        return {source.partition("/")[0], target.partition("/")[0]}
    return None


def _show(answer: dict[str, Any]) -> None:
    if answer["allowed"]:
        verdict = Styled("ALLOWED", Style.GOOD)
    elif answer["audit"]:
        verdict = Styled("DENIED (let through by audit mode)", Style.WARNING)
    else:
        verdict = Styled("DENIED", Style.BAD)
    display.paragraph(verdict, f": {answer['from']} -> {answer['to']} {answer['port']}", indent=2)
    _show_side(f"Egress from {answer['from']}", answer["egress"])
    _show_side(f"Ingress to {answer['to']}", answer["ingress"])
    for routed in answer["ifRoutedBy"]:
        direction = "Egress from" if routed["direction"] == "egress" else "Ingress to"
        _show_side(f"{direction} {routed['pod']}, if that pod routes it", routed)


def _show_side(title: str, side: dict[str, Any]) -> None:
    """A side is the client's egress or the server's ingress."""
    verdict = Styled("allowed", Style.GOOD) if side["allowed"] else Styled("denied", Style.BAD)
    details = []
    if rule := side["allowedBy"]:
        reason = f" by {rule['policy']}, rule {rule['rule']}"
        details.append(f"It allows {rule['allows']}.")
    elif side["allowed"]:
        reason = f" ({side['exemption'] or 'no policy isolates it'})"
    else:
        reason = f", isolated by {', '.join(side['isolatedBy'])}"
        if miss := side["nearestMiss"]:
            details.append(f"Nearest miss: {miss['policy']}, rule {miss['rule']}, where {miss['fails']}.")
            details.append(f"It allows {miss['allows']}.")
        else:
            details.append("No rule allows anything this way.")
    if side["audit"]:
        details.append("Audit mode is on: nothing is dropped here.")

    display.paragraph(f"{title}: ", verdict, reason, prefix="  ", indent=4)
    for detail in details:
        display.paragraph(detail, prefix="    ", indent=4)
