"""How a command says what should stand out, without loading rich."""

import enum
from typing import NamedTuple

COLUMN_GAP = "  "


class Style(enum.Enum):
    """The values are rich's names."""

    HEADING = "bold"
    GOOD = "green"
    WARNING = "yellow"
    BAD = "bold red"


class Styled(NamedTuple):
    """Text that has a colour on a terminal, and is plain anywhere else."""

    text: str
    style: Style

    def __str__(self) -> str:
        return self.text
