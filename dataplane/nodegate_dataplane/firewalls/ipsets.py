"""The sets that iptables rules use."""

import time

from nodegate_dataplane.errors import KernelError
from nodegate_dataplane.netlink import pyroute

_DESTROY_ATTEMPTS = 100
_RETRY_SECONDS = 0.05


def ipset_names() -> list[str]:
    try:
        return sorted(pyroute.ipset_names())
    except OSError:  # A kernel without ipsets.
        return []


def destroy_ipsets(names: list[str]) -> None:
    for name in names:
        _destroy(name)


def _destroy(name: str) -> None:
    """A deleted nftables rule keeps its reference to a set until a moment after the commit, so this tries again."""
    for attempts_left in reversed(range(_DESTROY_ATTEMPTS)):
        try:
            pyroute.destroy_ipset(name)
            return
        except OSError as error:
            if not attempts_left:
                raise KernelError(f"ipset {name}: {error}") from error
            time.sleep(_RETRY_SECONDS)
