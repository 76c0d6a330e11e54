"""What the commands print. Control characters in the text are shown as escapes.

A terminal gets colour and wrapping, from `terminal`. A pipe or a file gets plain text, one whole row a line.
"""

import contextlib
import json
import sys
from collections.abc import Iterable, Sequence

import click

from nodegate.model.errors import printable

from .styles import COLUMN_GAP, Styled

# rich needs about half a millisecond for each row. A longer table is printed as for a pipe, and the terminal wraps it.
MAX_RICH_ROWS = 150


def paragraph(*parts: str | Styled, prefix: str = "", indent: int = 0) -> None:
    """`prefix` starts the first line. Where the text wraps, the other lines start with `indent` spaces."""
    if sys.stdout.isatty():
        from . import terminal

        click.echo(terminal.paragraph(parts, prefix, indent))
    else:
        click.echo(prefix + printable("".join(map(str, parts))).rstrip())


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A cell is `Styled`, or anything that `str` can show."""
    rows = list(rows)
    heading_line, *lines = _aligned([headings, *rows])
    if sys.stdout.isatty() and len(rows) <= MAX_RICH_ROWS:
        from . import terminal

        has_colour = any(isinstance(cell, Styled) for row in rows for cell in row)
        must_wrap = max(map(len, [heading_line, *lines])) > terminal.width()
        if has_colour or must_wrap:  # Otherwise rich would take its time to print the same lines.
            click.echo(terminal.table(headings, rows))
            return
    click.echo("\n".join([click.style(heading_line, bold=True), *lines]))  # `echo` strips the style for a pipe.


def as_json(value: object) -> None:
    click.echo(json.dumps(value))


def progress(message: str, output_format: str) -> contextlib.AbstractContextManager[object]:
    """Show a spinner while the block runs, if a person is watching. JSON is for programs, so it gets none."""
    if output_format == "json" or not sys.stderr.isatty():
        return contextlib.nullcontext()
    from . import terminal

    return terminal.spinner(message)


def _aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    texts = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return [COLUMN_GAP.join(map(str.ljust, row, widths, strict=True)).rstrip() for row in texts]
