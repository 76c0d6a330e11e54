"""What the import has to tell the operator."""

import enum
from collections.abc import Iterator
from typing import NamedTuple


class Level(enum.StrEnum):
    """In the order in which they are shown."""

    ERROR = "error"  # The output is incomplete.
    WIDER = "wider"  # No AddressPool can prevent it, so the operator must.
    NARROWER = "narrower"
    DIFFERS = "differs"


class Finding(NamedTuple):
    level: Level
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.level}: {self.subject}: {self.text}" if self.subject else f"{self.level}: {self.text}"


class Findings:
    def __init__(self) -> None:
        self._findings: list[Finding] = []

    def add(self, level: Level, subject: object, text: str) -> None:
        self._findings.append(Finding(level, str(subject), text))

    @property
    def has_errors(self) -> bool:
        return any(finding.level is Level.ERROR for finding in self._findings)

    def __iter__(self) -> Iterator[Finding]:
        for level in Level:
            yield from sorted({finding for finding in self._findings if finding.level is level})
