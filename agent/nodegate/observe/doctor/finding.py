"""What a check has found."""

import enum

import msgspec

LEFTOVERS = "kube-router leftovers"  # The agent repeats this check sooner than the others.


class State(enum.StrEnum):
    OK = "ok"
    FIXED = "fixed"
    WARNING = "warning"
    FAULT = "fault"  # `nodegate doctor` exits with 1.


class Finding(msgspec.Struct, frozen=True):
    """The fields are those of `nodegate doctor -o json`."""

    check: str  # In CamelCase, it is also the reason of the Node's event.
    state: State
    message: str
    fix: str = ""

    @property
    def sentence(self) -> str:
        return f"{self.message}. Fix: {self.fix}" if self.fix else self.message
