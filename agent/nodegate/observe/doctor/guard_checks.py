"""Checks of what a reload of the host's firewall would do to our tables, and they to it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from nodegate_dataplane.nft import tables
from nodegate_dataplane.nft.guard import Guard

from .facts import Facts
from .finding import Finding, State

# Where Debian, Fedora, SUSE and Alpine keep the ruleset that they load at boot, and the files that it includes.
_SAVED_RULESETS = ("nftables*", "nftables*/**/*", "sysconfig/nftables*", "network/nftables*")
_INCLUDE = re.compile(r'^\s*include\s+"([^"]+)"', re.MULTILINE)
_MAX_SYMLINKS = 10
_OUR_TABLE = re.compile(
    rf"^\s*(add\s+)?table\s+(inet|bridge|netdev)\s+{tables.MAIN}(_twin|_layer2_\d+)?\s*\{{", re.MULTILINE
)


class _Unreadable(Exception):
    """A file that may hold a saved ruleset cannot be read."""


def flush_guard(facts: Facts) -> list[Finding]:
    check = "flush guard"
    guard = facts.agent.flush_guard if facts.agent else None
    if guard is None:
        return []
    if guard["kind"] == Guard.NONE.value:
        message = f"none, because {guard['reason']}: denied packets pass for a moment after flush ruleset"
        return [Finding(check, State.WARNING, message, "have the host's firewall flush only its own tables")]
    return [Finding(check, State.OK, f"{guard['kind']} tables: flush ruleset leaves our rules in force")]


def saved_rulesets(facts: Facts) -> Finding:
    check, root = "saved ruleset", Path(facts.host_root).absolute()
    if not (root / "etc").is_dir():
        return Finding(check, State.WARNING, f"the host's /etc is not in {facts.host_root}", "give --host-root")
    try:
        files = sorted(name for name, text in _read_saved_rulesets(root) if _OUR_TABLE.search(text))
    except _Unreadable as error:
        return Finding(check, State.WARNING, str(error), "run as root")
    if files:
        message = f"our tables are saved in {', '.join(files)}, so the host's firewall may fail to load from there"
        return Finding(check, State.FAULT, message, f"delete each table whose name starts with {tables.MAIN} from it")
    return Finding(check, State.OK, "none holds our tables")


def _read_saved_rulesets(root: Path) -> Iterator[tuple[str, str]]:
    """Yield the path on the host and the text of each saved ruleset, and of each file that one includes."""
    etc = root / "etc"
    unread = [path for pattern in _SAVED_RULESETS for path in etc.glob(pattern)]
    seen: set[Path] = set()
    while unread:
        path = _follow_symlinks(unread.pop(), root)
        if path in seen or not path.is_relative_to(root) or not path.is_file():
            continue
        seen.add(path)
        name = f"/{path.relative_to(root)}"
        try:
            text = path.read_text(errors="replace")
        except OSError as error:
            raise _Unreadable(f"cannot read {name}: {error.strerror}") from error
        yield name, text
        for pattern in _INCLUDE.findall(text):
            # nft looks for a relative name in /etc, and later versions also beside the file.
            folders = [root] if pattern.startswith("/") else [etc, path.parent]
            if relative_pattern := pattern.lstrip("/"):
                for folder in folders:
                    unread += folder.glob(relative_pattern)


def _follow_symlinks(path: Path, root: Path) -> Path:
    """An absolute link leads from the host's root, which need not be ours."""
    for _ in range(_MAX_SYMLINKS):
        if not path.is_symlink():
            break
        target = path.readlink()
        path = root / target.relative_to("/") if target.is_absolute() else path.parent / target
    return Path(os.path.normpath(path))
