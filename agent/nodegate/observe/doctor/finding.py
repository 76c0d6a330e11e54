"""What a check has found."""

import enum

import msgspec

# After a finding of one of these checks, the agent's next check-up comes sooner.
LEFTOVERS = "kube-router leftovers"
POD_ACCEPTS = "pod accepts"


class State(enum.StrEnum):
    OK = "ok"
    FIXED = "fixed"
    WARNING = "warning"
    FAULT = "fault"  # `nodegate doctor` exits with 1.


class Finding(msgspec.Struct, frozen=True):
    """The fields are those of `nodegate doctor -o json`."""

    check: str  # Such as "host firewall". The Node's event gets the reason "HostFirewall" from it.
    state: State
    message: str  # Each new text makes a new event, so leave out numbers that change from one check-up to the next.
    fix: str = ""

    @property
    def sentence(self) -> str:
        return f"{self.message}. Fix: {self.fix}" if self.fix else self.message
