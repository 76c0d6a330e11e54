"""Text for people: aligned, harmless, and wrapped only on a terminal."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import click

from nodegate.model.errors import printable


def _width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 1 << 20


def paragraph(text: str, first: str = "", rest: str = "") -> None:
    lines = textwrap.wrap(
        printable(text), _width(), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )
    click.echo("\n".join(lines))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(headings), *([printable(str(cell)) for cell in row] for row in rows)]
    widths, room = [max(map(len, column)) for column in zip(*cells, strict=True)], _width() - 2 * (len(headings) - 1)
    # A column is never narrower than its longest word: a name that is cut cannot be copied.
    least = [max(len(word) for cell in column for word in cell.split() or [""]) for column in zip(*cells, strict=True)]
    while sum(widths) > room and widths != least:
        widths[max(range(len(widths)), key=lambda each: widths[each] - least[each])] -= 1
    lines = []
    for row in cells:
        wrapped = [
            textwrap.wrap(cell, width, break_on_hyphens=False) if len(cell) > width else [cell]
            for cell, width in zip(row, widths, strict=True)
        ]
        for number in range(max(map(len, wrapped))):
            parts = (
                "".join(each[number : number + 1]).ljust(width) for each, width in zip(wrapped, widths, strict=True)
            )
            lines.append("  ".join(parts).rstrip())
    click.echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))


def as_json(value: object) -> None:
    import json

    click.echo(json.dumps(value))
