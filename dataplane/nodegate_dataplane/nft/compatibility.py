"""Finds the sets of a newer nft that would crash this libnftables.

nft 1.1.2 and later describe a key or value declared with `type` as a constant expression in the set's user data.
libnftables 1.0.6 has no parser for that, and calls a null pointer. Before it adds a rule or deletes anything it
parses the sets of every table, so one such set anywhere on the node leaves it no way to work.
"""

import sys
from typing import NamedTuple

from nodegate_dataplane import netlink
from nodegate_dataplane.errors import KernelError

from . import child_process, tables

# linux/netfilter/nf_tables.h
NFT_MSG_GETSET = 10
NFTA_SET_TABLE, NFTA_SET_NAME, NFTA_SET_USERDATA = 1, 2, 13
# libnftnl/udata.h and nftables' expression.h.
NFTNL_UDATA_SET_KEY_TYPEOF, NFTNL_UDATA_SET_DATA_TYPEOF = 3, 4
NFTNL_UDATA_SET_TYPEOF_EXPR = 0
EXPR_VALUE = 4


class _KernelSet(NamedTuple):
    table: tables.TableName
    name: str
    user_data: bytes  # What the program that made the set keeps with it. The kernel does not read this.


class LibraryTooOld(KernelError):
    FIX = (
        "run nodegate on libnftables 1.1.2 or later, as its image does; "
        "or make that table again with this host's own nft, or with typeof in place of type"
    )

    def __init__(self, sets: list[_KernelSet]) -> None:
        others = f" (and {len(sets) - 1} more)" if len(sets) > 1 else ""
        self.fault = f"a newer nft wrote set {sets[0].name} of table {sets[0].table}{others}, which crashes libnftables"
        super().__init__(f"{self.fault}. Fix: {self.FIX}")


def require_readable_sets() -> None:
    try:
        suspects = [kernel_set for kernel_set in _all_sets() if _describes_a_constant(kernel_set.user_data)]
    except OSError:
        return  # No privilege, or no nftables: libnftables will say so at its first request.
    if suspects and _crashes_on_sets():
        raise LibraryTooOld(suspects)


def _all_sets() -> list[_KernelSet]:
    """Every program's sets and maps, with the anonymous ones. They are read without libnftables."""
    sets = []
    with netlink.Netlink(netlink.NETLINK_NETFILTER) as netfilter:
        for body in netfilter.dump(tables.message_type(NFT_MSG_GETSET), netlink.netfilter_header()):
            family, fields = netlink.netfilter_body(body)
            table = tables.TableName(tables.family_name(family), netlink.read_text(fields[NFTA_SET_TABLE]))
            sets.append(_KernelSet(table, netlink.read_text(fields[NFTA_SET_NAME]), fields.get(NFTA_SET_USERDATA, b"")))
    return sets


def _crashes_on_sets() -> bool:
    """Tried rather than told from the version, since a distribution may have patched its library."""
    try:
        child_process.run({"list": {"sets": {}}})
    except child_process.LibraryCrashed:
        return True
    except KernelError:
        return False  # The library reports this error itself, when it matters.
    return False


def _describes_a_constant(user_data: bytes) -> bool:
    fields = _fields(user_data)
    for description in (NFTNL_UDATA_SET_KEY_TYPEOF, NFTNL_UDATA_SET_DATA_TYPEOF):
        expression_type = _fields(fields.get(description, b"")).get(NFTNL_UDATA_SET_TYPEOF_EXPR, b"")
        if int.from_bytes(expression_type, sys.byteorder) == EXPR_VALUE:
            return True
    return False


def _fields(user_data: bytes) -> dict[int, bytes]:
    """Each field is a byte for its type, a byte for its length, and its value."""
    fields = {}
    offset = 0
    while offset + 2 <= len(user_data):
        field_type, length = user_data[offset], user_data[offset + 1]
        fields[field_type] = user_data[offset + 2 : offset + 2 + length]
        offset += 2 + length
    return fields
