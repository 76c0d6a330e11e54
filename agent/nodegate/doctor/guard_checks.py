"""Checks of what a reload of the host's firewall would do to our tables, and they to it."""

import re
from collections.abc import Iterator
from pathlib import Path

from nodegate_dataplane import tables
from nodegate_dataplane.guard import Guard

from .facts import Facts
from .finding import Finding

# Where Debian, Fedora, SUSE and Alpine keep the ruleset that they load at boot, and the files that it includes.
_SAVED_RULESETS = ("nftables.*", "nftables/**/*", "nftables.*/**/*", "sysconfig/nftables*", "network/nftables*")
_OUR_TABLE = re.compile(rf"^\s*(add\s+)?table\s+(inet|bridge)\s+({tables.MAIN}|{tables.TWIN})\s*\{{", re.MULTILINE)


def flush_guard(state: dict[str, str]) -> Iterator[Finding]:
    """`state` is from the agent's status."""
    check = "flush guard"
    if state["kind"] != Guard.NONE.value:
        yield Finding(check, "ok", f"{state['kind']} tables: flush ruleset leaves our rules in force")
    else:
        message = f"none, because {state['reason']}: denied packets pass for a moment after flush ruleset"
        yield Finding(check, "warning", message, "have the host's firewall flush only its own tables")


def saved_rulesets(facts: Facts) -> Finding:
    check, etc = "saved ruleset", Path(facts.host_root, "etc")
    if not etc.is_dir():
        return Finding(check, "warning", f"the host's /etc is not in {facts.host_root}", "give --host-root")
    holding = []
    for path in sorted({path for pattern in _SAVED_RULESETS for path in etc.glob(pattern) if path.is_file()}):
        name = f"/etc/{path.relative_to(etc)}"
        try:
            if _OUR_TABLE.search(path.read_text(errors="replace")):
                holding.append(name)
        except OSError as error:
            return Finding(check, "warning", f"cannot read {name}: {error.strerror}", "run as root")
    if holding:
        message = f"our tables are saved in {', '.join(holding)}, so the host's firewall may fail to load from there"
        return Finding(check, "fault", message, f"delete each table whose name starts with {tables.MAIN} from it")
    return Finding(check, "ok", "none holds our tables")
