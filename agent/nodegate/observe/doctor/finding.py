"""The result of one check."""

from typing import Literal

import msgspec

LEFTOVERS = "kube-router leftovers"


class Finding(msgspec.Struct, frozen=True):
    check: str
    state: Literal["ok", "fixed", "warning", "fault"]
    message: str
    fix: str = ""

    @property
    def sentence(self) -> str:
        return f"{self.message}. Fix: {self.fix}" if self.fix else self.message


def verdict(check: str, fault: str, fix: str, well: str) -> Finding:
    return Finding(check, "fault", fault, fix) if fault else Finding(check, "ok", well)
