"""What people and pipes are shown."""

import io
import os
import pty
import subprocess
import sys
from pathlib import Path

import click
import pytest

from nodegate.cli import display, terminal
from nodegate.cli.styles import Style, Styled

DEMO = Path(__file__).parents[2] / "examples/demo"
HEADINGS = ("NAME", "STATE", "WHY")
LONG_NAME = "shop/a-rather-long-name-of-a-pod"
LONG_REASON = "it has no ready endpoint, and no node has an address for it yet"
ROWS = [(LONG_NAME, Styled("fault", Style.BAD), LONG_REASON), ("a/b", Styled("ok", Style.GOOD), 7)]
GREEN = "\x1b[32m"


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def screen(monkeypatch):
    """Call it to put a terminal of some width in the place of a stream."""

    def attach(width, stream="stdout", **environment):
        monkeypatch.delenv("NO_COLOR", raising=False)
        for name, value in {"COLUMNS": str(width), "TERM": "xterm", **environment}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(sys, stream, Screen())
        terminal._console.cache_clear()
        return getattr(sys, stream)

    yield attach
    terminal._console.cache_clear()


def lines_of(screen):
    return click.unstyle(screen.getvalue()).splitlines()


def test_a_pipe_gets_one_plain_line_for_each_row(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    with display.progress("Reading", "text"):
        display.table(HEADINGS, ROWS)
        display.paragraph(Styled("DENIED", Style.BAD), f": {LONG_REASON}", prefix="> ", indent=2)
    printed = capsys.readouterr()
    assert printed.err == ""
    assert printed.out.splitlines() == [
        "NAME                              STATE  WHY",
        f"{LONG_NAME}  fault  {LONG_REASON}",
        "a/b                               ok     7",
        f"> DENIED: {LONG_REASON}",
    ]


def test_a_wide_terminal_gets_the_same_layout_in_colour(capsys, screen):
    display.table(HEADINGS, ROWS)
    piped = capsys.readouterr().out
    wide = screen(200)
    display.table(HEADINGS, ROWS)
    assert lines_of(wide) == piped.splitlines()
    assert f"{GREEN}ok" in wide.getvalue()


def test_no_color_is_honoured(screen):
    colourless = screen(200, NO_COLOR="1")
    display.table(HEADINGS, ROWS)
    assert "ok" in colourless.getvalue() and GREEN not in colourless.getvalue()


@pytest.mark.parametrize("width", [5, 40, 52, 60, 80])
def test_a_narrow_terminal_cuts_no_word_of_a_table(screen, width):
    narrow = screen(width)
    display.table(HEADINGS, ROWS)
    words = " ".join([*HEADINGS, *(str(cell) for row in ROWS for cell in row)]).split()
    assert sorted(" ".join(lines_of(narrow)).split()) == sorted(words)
    narrowest_possible = len(f"{LONG_NAME}  STATE  endpoint,  ")
    assert max(map(len, lines_of(narrow))) <= max(width, narrowest_possible)


def test_a_table_without_colour_wraps_too(screen):
    narrow = screen(40)
    display.table(("NAME", "WHY"), [("a/b", LONG_REASON)])
    assert lines_of(narrow)[1:] == ["a/b   it has no ready endpoint, and no", "      node has an address for it yet"]


def test_a_paragraph_wraps_under_its_indent(screen):
    narrow = screen(36)
    display.paragraph(LONG_REASON, prefix="Why: ", indent=5)
    assert lines_of(narrow) == ["Why: it has no ready endpoint, and", "     no node has an address for it", "     yet"]


@pytest.mark.parametrize("row_count", [1, display.MAX_RICH_ROWS + 1])
def test_a_clusters_text_stays_text(screen, row_count):
    wide = screen(200)
    odd_text = "[red]a[/red] [/oops] :smile: \x1b[2J\n\t"
    display.table(("NAME", "EMPTY"), [(odd_text, Styled("", Style.GOOD))] * row_count)
    display.paragraph(Styled(odd_text, Style.GOOD))
    assert lines_of(wide)[1:] == [r"[red]a[/red] [/oops] :smile: \x1b[2J\n\t"] * (row_count + 1)


def test_the_spinner_is_on_standard_error(capsys, screen):
    errors = screen(80, "stderr")
    with display.progress("Reading the cluster", "text"):
        print("result")
    assert "Reading the cluster" in errors.getvalue()
    assert capsys.readouterr().out == "result\n"


def loads_rich(program):
    """Run it with a real terminal as its output."""
    check = "import atexit, os, sys; atexit.register(lambda: os._exit(10 + ('rich' in sys.modules)))"
    ours, theirs = pty.openpty()
    try:
        done = subprocess.run([sys.executable, "-c", f"{check}; {program}"], stdout=theirs, stderr=theirs)
    finally:
        os.close(ours)
        os.close(theirs)
    return {10: False, 11: True}[done.returncode]


def test_rich_is_loaded_only_to_show_text_on_a_terminal():
    explain = ["explain", "--manifests", str(DEMO), "demo/web", "demo/db", "80"]
    run = "from nodegate.cli.main import main; main({})".format
    assert loads_rich(run(explain))
    assert not loads_rich(run([*explain, "-o", "json"]))
    assert not loads_rich("import nodegate.daemon.agent; " + run(["--version"]))
    assert not loads_rich("from nodegate.cli import display; display.progress('Reading', 'json')")
