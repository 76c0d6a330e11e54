"""Checks of what a reload of the host's firewall would do to our tables, and they to it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from nodegate_dataplane.nft import tables
from nodegate_dataplane.nft.guard import Guard

from .facts import Facts
from .finding import Finding

# Where Debian, Fedora, SUSE and Alpine keep the ruleset that they load at boot, and the files that it includes.
_SAVED_RULESETS = ("nftables*", "nftables*/**/*", "sysconfig/nftables*", "network/nftables*")
_INCLUDE = re.compile(r'^\s*include\s+"([^"]+)"', re.MULTILINE)
_MAX_LINKS = 10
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
    check, root = "saved ruleset", Path(facts.host_root).absolute()
    etc = root / "etc"
    if not etc.is_dir():
        return Finding(check, "warning", f"the host's /etc is not in {facts.host_root}", "give --host-root")
    holding = []
    unread = [path for pattern in _SAVED_RULESETS for path in etc.glob(pattern)]
    seen: set[Path] = set()
    while unread:
        path = _following_links(unread.pop(), root)
        if path in seen or not path.is_relative_to(root) or not path.is_file():
            continue
        seen.add(path)
        name = f"/{path.relative_to(root)}"
        try:
            text = path.read_text(errors="replace")
        except OSError as error:
            return Finding(check, "warning", f"cannot read {name}: {error.strerror}", "run as root")
        if _OUR_TABLE.search(text):
            holding.append(name)
        for pattern in _INCLUDE.findall(text):
            # nft looks for a relative name in /etc, and later versions also beside the file.
            folders = [root] if pattern.startswith("/") else [etc, path.parent]
            unread += [included for folder in folders for included in folder.glob(pattern.lstrip("/") or "-")]
    if holding:
        message = (
            f"our tables are saved in {', '.join(sorted(holding))}, so the host's firewall may fail to load from there"
        )
        return Finding(check, "fault", message, f"delete each table whose name starts with {tables.MAIN} from it")
    return Finding(check, "ok", "none holds our tables")


def _following_links(path: Path, root: Path) -> Path:
    """An absolute link leads from the host's root, which need not be ours."""
    for _ in range(_MAX_LINKS):
        if not path.is_symlink():
            break
        target = path.readlink()
        path = root / target.relative_to("/") if target.is_absolute() else path.parent / target
    return Path(os.path.normpath(path))
