"""`nodegate demo`. The command runs this module again as a program, inside throwaway namespaces."""

import sys

import click

from nodegate.model.errors import Problem

from . import display
from .styles import Style, Styled


@click.command()
def demo() -> None:
    """Try real traffic on a throwaway node. Needs root.

    \b
    Example:
      sudo nodegate demo
    """
    from nodegate.demo import isolation

    isolation.check_prerequisites()
    isolation.run_isolated([sys.executable, "-m", "nodegate.cli.demo"])


def _run_trials() -> int:
    """Return the exit code."""
    from nodegate.demo.story import trials

    rows, exit_code = [], 0
    for tried, expected, seen in trials():
        if seen == expected:
            result = Styled("ok", Style.GOOD)
        else:
            result, exit_code = Styled("WRONG", Style.BAD), 1
        rows.append((tried, expected, seen, result))
    display.table(("TRIED", "EXPECTED", "SEEN", "RESULT"), rows)
    return exit_code


if __name__ == "__main__":
    try:
        sys.exit(_run_trials())
    except Problem as error:
        sys.exit(f"nodegate: {error}")
