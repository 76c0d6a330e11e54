"""Colour, wrapping and the spinner. Only this module imports rich, and `display` loads it only for a terminal.

rich is given `Text` objects and never strings, so that it finds no markup or emoji codes in a cluster's text.
"""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from nodegate.model.errors import printable

from .styles import COLUMN_GAP, Style, Styled


@functools.cache
def _console(*, stderr: bool = False) -> Console:
    """It reads NO_COLOR, TERM and COLUMNS."""
    return Console(stderr=stderr, force_terminal=True, markup=False, emoji=False, highlight=False)


def width() -> int:
    return _console().width


def paragraph(parts: Sequence[str | Styled], prefix: str, indent: int) -> str:
    console, text = _console(), _text(*parts)
    if len(prefix) + text.cell_len <= console.width:
        lines = [text]
    else:
        room = console.width - max(len(prefix), indent)
        lines = list(text.wrap(console, max(room, 1), overflow="fold"))
    return _render(Text(prefix) + Text("\n" + " " * indent).join(lines), wrap=False)


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Cells wrap between words only, because a name that is cut cannot be copied."""
    layout = Table(box=None, padding=(0, len(COLUMN_GAP), 0, 0), pad_edge=False, header_style="")
    heading_cells = [_text(Styled(heading, Style.HEADING)) for heading in headings]
    body = [[_text(cell) for cell in row] for row in rows]
    least_width = 0
    for column in zip(heading_cells, *body, strict=True):
        longest_word = max(cell_len(word) for cell in column for word in cell.plain.split())
        longest_cell = max(cell.cell_len for cell in column)
        layout.add_column(column[0], min_width=longest_word, no_wrap=longest_word == longest_cell, overflow="fold")
        least_width += longest_word + len(COLUMN_GAP)
    for row in body:
        layout.add_row(*row)
    if least_width > _console().width:
        layout.width = least_width  # rich would drop a column to fit. The terminal wraps the long lines instead.
    return _render(layout, wrap=True)


def spinner(message: str) -> AbstractContextManager[object]:
    """It is drawn on standard error, and erased at the end."""
    return Live(Spinner("dots", Text(message)), console=_console(stderr=True), transient=True, redirect_stdout=False)


def _text(*parts: object) -> Text:
    text = Text()
    for part in parts:
        text.append(printable(str(part)), part.style.value if isinstance(part, Styled) else None)
    return text


def _render(renderable: RenderableType, *, wrap: bool) -> str:
    console = _console()
    with console.capture() as captured:
        console.print(renderable, crop=False, soft_wrap=not wrap)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
