"""Inside a machine, a pytest plugin that records each outcome at once. Outside, the verdict on each row."""

import json
import os
from pathlib import Path
from typing import NamedTuple

FOLDER_VARIABLE = "KERNELS_RESULTS"
_OUTCOMES = "outcomes.jsonl"
_RELEASE = "release"
_FINISHED = "finished"


class Outcome(NamedTuple):
    test: str  # Its pytest node ID.
    result: str  # "passed", "failed" or "skipped".
    skip_reason: str = ""


class Cell(NamedTuple):
    text: str
    is_good: bool


def _folder_inside():
    return Path(os.environ[FOLDER_VARIABLE])


def pytest_sessionstart():
    (_folder_inside() / _RELEASE).write_text(os.uname().release)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        reason = report.longrepr[-1].removeprefix("Skipped: ") if report.skipped else ""
        with open(_folder_inside() / _OUTCOMES, "a") as file:
            print(json.dumps(Outcome(report.nodeid, report.outcome, reason)), file=file)
    if report.failed:  # pytest would show it only at the end, which may be an hour away.
        with open(_folder_inside() / "failures.log", "a") as file:
            print(report.nodeid, report.longreprtext, report.capstdout, sep="\n", file=file)


def pytest_sessionfinish(session, exitstatus):
    if exitstatus in (0, 1):  # Every test has been run.
        (_folder_inside() / _FINISHED).touch()


class Run(NamedTuple):
    release: str
    outcomes: list[Outcome]
    has_finished: bool

    @classmethod
    def read(cls, folder):
        def text(name):
            return (folder / name).read_text() if (folder / name).exists() else ""

        outcomes = [Outcome(*json.loads(line)) for line in text(_OUTCOMES).splitlines()]
        return cls(text(_RELEASE) or "did not start", outcomes, (folder / _FINISHED).exists())

    def judge(self, selections, expected_skips=()):
        """A selection is a pytest node ID: a folder, a file, a function or one of its cases."""
        found = {selection: self._selected_by(selection) for selection in selections}
        outcomes = [outcome for selected in found.values() for outcome in selected]
        if failed := {outcome.test for outcome in outcomes if outcome.result == "failed"}:
            return Cell(f"{len(failed)} FAILED", False)
        skips = [outcome.skip_reason for outcome in outcomes if outcome.result == "skipped"]
        if unexpected := [reason for reason in skips if reason not in expected_skips]:
            return Cell(f"SKIPPED: {unexpected[0]}", False)
        if not (self.has_finished and all(found.values())):
            return Cell("UNFINISHED", False)
        passed = f"{len(outcomes) - len(skips)} passed"
        return Cell(f"{passed}, {len(skips)} skipped" if skips else passed, True)

    def _selected_by(self, selection):
        prefixes = (f"{selection.rstrip('/')}/", f"{selection}::", f"{selection}[")
        return [outcome for outcome in self.outcomes if outcome.test == selection or outcome.test.startswith(prefixes)]
