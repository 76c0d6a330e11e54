"""`nodegate matrix`."""

import functools
import json
import string
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodegate.model.errors import printable

from . import display, flags
from .cluster import read_cluster

if TYPE_CHECKING:
    from nodegate.policy.matrix import AllowedPorts

type Allowed = dict[tuple[str, str], AllowedPorts]  # By the names of client and server.

_EVERY_PORT = [1, 65535]
_EVERY_PROTOCOL = ("TCP", "UDP", "SCTP")
_ALL_PORTS = "all ports"
_CORNER = "FROM \\ TO"
# What a cell of the grid shows where it has no letter.
_ALL_PORTS_MARK = "*"
_DENIED_MARK = "."
_ITSELF_MARK = "-"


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

    names, allowed = matrix(read_cluster(manifests, kubeconfig, output))
    match output:
        case "json":
            _print_json(names, allowed)
        case "dot":
            _print_graph(names, allowed)
        case _:
            _print_grid(names, allowed)


# There can be a million pairs, but few names and few sets of ports. So each of those is formatted once.


def _print_json(names: list[str], allowed: Allowed) -> None:
    quoted = {name: json.dumps(name) for name in names}
    entries = (
        f'{{"from": {quoted[client]}, "to": {quoted[server]}, "ports": {_ports_as_json(ports)}}}'
        for (client, server), ports in allowed.items()
    )
    print("[" + ",\n ".join(entries) + "]")


def _print_graph(names: list[str], allowed: Allowed) -> None:
    quoted = {name: json.dumps(printable(name), ensure_ascii=False) for name in names}
    nodes = [f"  {quoted[name]};" for name in names]
    edges = [
        f'  {quoted[client]} -> {quoted[server]} [label="{_ports_as_text(ports)}"];'
        for (client, server), ports in allowed.items()
    ]
    print("\n".join(["digraph policies {", *nodes, *edges, "}"]))


def _print_grid(names: list[str], allowed: Allowed) -> None:
    """The grid is no `display.table`: it may have a thousand columns, and means nothing once its cells wrap."""
    if not names:
        click.echo("No pod or workload was found.")
        return
    marks = _choose_marks(allowed.values())
    number_width = len(str(len(names)))
    name_width = max(map(len, [_CORNER, *names]))
    cell_width = max([number_width, *map(len, marks.values())])

    def line(number: str, name: str, cells: list[str]) -> str:
        return " ".join([number.rjust(number_width), printable(name).ljust(name_width), *cells])

    numbers = [str(number) for number in range(1, len(names) + 1)]
    lines = [line("", _CORNER, [number.rjust(cell_width) for number in numbers])]
    cell_for = {ports: mark.rjust(cell_width) for ports, mark in marks.items()}
    cell_for[()] = _DENIED_MARK.rjust(cell_width)
    for position, client in enumerate(names):
        cells = [cell_for[allowed.get((client, server), ())] for server in names]
        cells[position] = _ITSELF_MARK.rjust(cell_width)
        lines.append(line(numbers[position], client, cells))
    print("\n".join(lines), end="\n\n")

    legend = {mark: _ports_as_text(ports) for ports, mark in marks.items()} | {_DENIED_MARK: "denied"}
    for mark, meaning in legend.items():
        prefix = f"{mark.rjust(cell_width)}  "
        display.paragraph(meaning, prefix=prefix, indent=len(prefix))


def _choose_marks(port_sets: Iterable[AllowedPorts]) -> dict[AllowedPorts, str]:
    """Name each distinct set of ports: a to z, then a1 to z1, and so on."""
    marks: dict[AllowedPorts, str] = {}
    letters_used = 0
    for ports in dict.fromkeys(port_sets):
        if _ports_as_text(ports) == _ALL_PORTS:
            marks[ports] = _ALL_PORTS_MARK
            continue
        suffix, position = divmod(letters_used, len(string.ascii_lowercase))
        letter = string.ascii_lowercase[position]
        marks[ports] = f"{letter}{suffix}" if suffix else letter
        letters_used += 1
    return marks


def _ranges_by_protocol(ports: AllowedPorts) -> dict[str, list[list[int]]]:
    ranges: dict[str, list[list[int]]] = {}
    for protocol, first, last in ports:
        ranges.setdefault(protocol.upper(), []).append([first, last])
    return ranges


@functools.cache
def _ports_as_json(ports: AllowedPorts) -> str:
    return json.dumps(_ranges_by_protocol(ports))


@functools.cache
def _ports_as_text(ports: AllowedPorts) -> str:
    """Such as "TCP 80-90,443, UDP all"."""
    by_protocol = _ranges_by_protocol(ports)
    if all(by_protocol.get(protocol) == [_EVERY_PORT] for protocol in _EVERY_PROTOCOL):
        return _ALL_PORTS
    return ", ".join(f"{protocol} {','.join(map(_range_as_text, ranges))}" for protocol, ranges in by_protocol.items())


def _range_as_text(port_range: list[int]) -> str:
    if port_range == _EVERY_PORT:
        return "all"
    first, last = port_range
    return str(first) if first == last else f"{first}-{last}"
