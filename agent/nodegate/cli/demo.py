"""Runs the demo's trials and prints them. `nodegate demo` starts this inside throwaway namespaces."""

import sys

from nodegate.demo.story import trials
from nodegate.model.errors import Problem

from . import display

if __name__ == "__main__":
    try:
        results = trials()
    except Problem as error:
        sys.exit(f"nodegate: {error}")
    display.table(
        ("TRIED", "EXPECTED", "SEEN", "RESULT"), ((*each, "ok" if each[1] == each[2] else "WRONG") for each in results)
    )
    sys.exit(any(expected != seen for _, expected, seen in results))
