"""Chooses how our tables are kept from another program's `flush ruleset`."""

import enum
import re
from pathlib import Path

from . import tables

# Before this version, nft prints freed memory in the JSON of a table that has exactly one flag.
_FIRST_NFT_WITH_SOUND_JSON = (1, 1)
_LIBRARIES = ("usr/lib*/libnftables.so.1.*", "usr/lib/*/libnftables.so.1.*", "usr/local/lib/libnftables.so.1.*")
# The library's file name does not tell nft's version, but a C string inside it does.
_VERSION = re.compile(rb"\0(?P<major>[01])\.(?P<minor>\d+)\.\d+\0")


class Guard(enum.Enum):
    OWNED = "owned"  # The tables themselves are owned and persistent.
    TWIN = "twin"  # An owned copy runs behind the tables. It goes with the agent, and they stay.
    NONE = "none"


def choose(mode: str, host_root: Path) -> tuple[Guard, str]:
    """Take --flush-guard's "auto", "twin" or "off". Return the guard, and the reason where there is none."""
    if mode == "off":
        return Guard.NONE, "--flush-guard is off"
    if mode == "auto" and tables.kernel_knows(tables.NFT_TABLE_F_OWNER | tables.NFT_TABLE_F_PERSIST):
        return Guard.OWNED, ""
    if not tables.kernel_knows(tables.NFT_TABLE_F_OWNER):
        return Guard.NONE, "the kernel is older than Linux 5.13"
    if mode == "auto" and (obstacle := host_nft_obstacle(host_root)):
        return Guard.NONE, f"the kernel is older than Linux 6.9, and {obstacle}"
    return Guard.TWIN, ""


def host_nft_obstacle(host_root: Path) -> str:
    """Why the host's own nft might not be able to list a twin, if it might not."""
    if not (host_root / "usr/lib").is_dir():
        return f"the host's nft cannot be examined, since its /usr is not in {host_root}"
    for pattern in _LIBRARIES:
        for library in host_root.glob(pattern):
            if not _prints_sound_json(library):
                return "the host's nft is older than 1.1, so a guard would corrupt its JSON"
    return ""


def _prints_sound_json(library: Path) -> bool:
    """False too where the version cannot be read."""
    try:
        version = _VERSION.search(library.read_bytes())
    except OSError:
        return False
    return version is not None and (int(version["major"]), int(version["minor"])) >= _FIRST_NFT_WITH_SOUND_JSON
