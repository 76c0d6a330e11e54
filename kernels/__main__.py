"""python -m kernels [--machine NAME]... [ROW | TEST]..."""

import os
import shutil
import subprocess
import time

import click

from nodegate.cli import display

from . import debian, machines, suite
from .results import Cell, Run

_MACHINE_NAMES = [machine.name for machine in machines.MACHINES]


@click.command(epilog=f"The rows are {', '.join(suite.ROWS)}.")
@click.option("--machine", "-m", "names", multiple=True, type=click.Choice(_MACHINE_NAMES), help="By default, all.")
@click.argument("wanted", metavar="[ROW | TEST]...", nargs=-1)
def main(names, wanted):
    """Run tests in emulated machines, and print a table. A TEST is a pytest node ID. By default, every row is run.

    \b
    Examples:
      make kernels ARGS='-m 5.10 demo sctp'
      make kernels ARGS='-m arm64 integration/policy/test_unusual_traffic.py'
    """
    rows = _choose_rows(wanted)
    if os.geteuid() != 0 or os.uname().machine != "x86_64":
        raise click.ClickException("this needs root on an x86-64 machine")
    chosen = [machine for machine in machines.MACHINES if machine.name in names or not names]
    if any(machine.is_foreign for machine in chosen) and not shutil.which("micromamba"):
        raise click.ClickException("the arm64 machine gets its Python through micromamba: install it, or use --machine")
    columns = {}
    for machine in chosen:
        try:
            columns[machine] = _run(machine, rows)
        except subprocess.CalledProcessError as error:
            raise click.ClickException(f"cannot set up the machine {machine.name}: {error}") from error
    lines = [(name, *(column[name].text for column in columns.values())) for name in ("kernel", *rows, "minutes")]
    display.table(("", *(machine.name for machine in columns)), lines)
    failed = [machine for machine, column in columns.items() if not all(cell.is_good for cell in column.values())]
    if failed:
        raise click.ClickException(f"see {', '.join(str(machine.folder / 'console.log') for machine in failed)}")


def _choose_rows(wanted):
    """Return the pytest node IDs of each row, by its name. A test that is asked for is a row by itself."""
    for name in wanted:
        if name not in suite.ROWS and not (debian.CHECKOUT / name.partition("::")[0]).exists():
            raise click.UsageError(f"{name} is neither a test nor one of the rows {', '.join(suite.ROWS)}")
    return {name: suite.ROWS.get(name, (name,)) for name in wanted or suite.ROWS}


def _run(machine, rows):
    """Return the machine's cells, by the name of their row."""
    obstacles = suite.CANNOT_RUN.get(machine.name, {})
    runnable = {name: tests for name, tests in rows.items() if name not in obstacles}
    cells = {name: Cell(f"not run: {reason}", True) for name, reason in obstacles.items()}
    if not runnable:
        return cells | {"kernel": Cell("not booted", True), "minutes": Cell("0", True)}
    start = time.monotonic()
    machines.run_tests(machine, [test for tests in runnable.values() for test in tests])
    run = Run.read(machine.folder)
    for name, tests in runnable.items():
        cells[name] = run.judge(tests, suite.EXPECTED_SKIPS.get(machine.name, ()))
    minutes = (time.monotonic() - start) / 60
    return cells | {"kernel": Cell(run.release, True), "minutes": Cell(f"{minutes:.0f}", True)}


main(prog_name="python -m kernels")
