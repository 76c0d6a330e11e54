"""`nodegate matrix`."""

import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodegate.model.errors import printable

from . import display, flags

if TYPE_CHECKING:
    from nodegate.policy.matrix import Ports

Allowed = dict[tuple[str, str], "Ports"]


@click.command()
@flags.manifests
@flags.kubeconfig
@flags.output("dot")
def matrix(manifests: Path | None, kubeconfig: str | None, output: str) -> None:
    """Show which workloads may reach which, on what ports.

    \b
    Examples:
      nodegate matrix --manifests k8s/
      nodegate matrix -o dot | dot -Tsvg >policies.svg
    """
    from nodegate.policy.matrix import matrix

    {"text": _grid, "json": _json, "dot": _graph}[output](*matrix(flags.read_cluster(manifests, kubeconfig)))


@functools.cache
def _by_protocol(ports: Ports) -> dict[str, list[list[int]]]:
    found: dict[str, list[list[int]]] = {}
    for protocol, *span in ports:
        found.setdefault(protocol.upper(), []).append(span)
    return found


@functools.cache
def _text(ports: Ports) -> str:
    spans = {
        protocol: ",".join("all" if (a, b) == (1, 65535) else str(a) if a == b else f"{a}-{b}" for a, b in each)
        for protocol, each in _by_protocol(ports).items()
    }
    return "all ports" if list(spans.values()) == ["all"] * 3 else ", ".join(map(" ".join, spans.items()))


def _json(names: list[str], allowed: Allowed) -> None:
    quoted, ports = {each: json.dumps(each) for each in names}, functools.cache(lambda p: json.dumps(_by_protocol(p)))
    entries = (
        f'{{"from": {quoted[a]}, "to": {quoted[b]}, "ports": {ports(each)}}}' for (a, b), each in allowed.items()
    )
    print("[" + ",\n ".join(entries) + "]")


def _graph(names: list[str], allowed: Allowed) -> None:
    quoted = {each: json.dumps(printable(each), ensure_ascii=False) for each in names}
    edges = (f'  {quoted[a]} -> {quoted[b]} [label="{_text(each)}"];' for (a, b), each in allowed.items())
    print("\n".join(("digraph policies {", *(f"  {each};" for each in quoted.values()), *edges, "}")))


def _grid(names: list[str], allowed: Allowed) -> None:
    if not names:
        click.echo("No pod or workload was found.")
        return
    marks: dict[Ports, str] = {}
    for ports in dict.fromkeys(allowed.values()):
        number = sum(each != "*" for each in marks.values())
        marks[ports] = "*" if _text(ports) == "all ports" else chr(97 + number % 26) + str(number // 26 or "")
    digits, longest = len(str(len(names))), max(len("FROM \\ TO"), *map(len, names))
    width = max(digits, *map(len, marks.values()), 1)
    cells = {ports: mark.rjust(width) for ports, mark in marks.items()}
    lines = [
        " ".join((" " * digits, "FROM \\ TO".ljust(longest), *(str(n + 1).rjust(width) for n in range(len(names)))))
    ]
    denied, itself = ".".rjust(width), "-".rjust(width)
    for number, name in enumerate(names, 1):
        row = [cells.get(allowed.get((name, each), ()), itself if each == name else denied) for each in names]
        lines.append(" ".join((str(number).rjust(digits), printable(name).ljust(longest), *row)))
    print("\n".join(lines), end="\n\n")
    for mark, text in (*((mark, _text(ports)) for ports, mark in marks.items()), (".", "denied")):
        display.paragraph(text, f"{mark.rjust(width)}  ", " " * (width + 2))
