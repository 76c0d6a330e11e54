"""Finds out what the kernel can do by trying it, since distributions backport some parts and leave others out.

Each trial is a transaction that the kernel checks and then undoes. The kernel loads any module that a trial needs.
"""

import enum
import errno
from collections.abc import Iterable
from typing import NamedTuple

from nodegate_dataplane import netlink
from nodegate_dataplane.netlink import conntrack, nflog

from . import tables
from .library import Nft, Rejected

_TABLE = "nodegate_probe"


class Purpose(enum.Enum):
    """What cannot work without a feature."""

    EVERYTHING = "every rule"
    SERVICES = "Services"
    BRIDGED_PODS = "policy for pods on a bridge"
    VIRTUAL_IPS = "virtual IPs"
    ANSWERS_WITHOUT_AN_AGENT = "answering for virtual IPs while the agent is down"


class Feature(NamedTuple):
    name: str
    source: str  # The module that has it, or the option with which a kernel must be built.
    purpose: Purpose

    def __str__(self) -> str:
        return f"{self.name} ({self.source})"


def _chain(hook: str, family: str = "inet", kind: str = "filter") -> str:
    return f"add table {family} {_TABLE}\nadd chain {family} {_TABLE} probe {{ type {kind} hook {hook} priority 0; }}"


def _rule(rule: str, hook: str = "prerouting", family: str = "inet", kind: str = "filter") -> str:
    return f"{_chain(hook, family, kind)}\nadd rule {family} {_TABLE} probe {rule}"


def _unhooked_rule(rule: str, family: str = "inet") -> str:
    """For a statement whose kind of base chain is a feature of its own."""
    return f"add table {family} {_TABLE}\nadd chain {family} {_TABLE} probe\nadd rule {family} {_TABLE} probe {rule}"


_TRIALS = {
    Feature("the inet family", "CONFIG_NF_TABLES_INET", Purpose.EVERYTHING): _chain("forward"),
    Feature("ct", "nft_ct", Purpose.EVERYTHING): _rule("ct state new"),
    Feature("conntrack labels", "CONFIG_NF_CONNTRACK_LABELS", Purpose.SERVICES): _rule("ct label 1"),
    Feature("fib", "nft_fib_inet", Purpose.EVERYTHING): _rule("fib saddr . iif oif missing"),
    Feature("numgen", "nft_numgen", Purpose.EVERYTHING): _rule("numgen random mod 2 1"),
    Feature("counter", "nft_counter", Purpose.EVERYTHING): _rule("counter"),
    Feature("limit", "nft_limit", Purpose.EVERYTHING): _rule("limit rate 1/second"),
    Feature("log", "nft_log", Purpose.EVERYTHING): _rule("log group 1"),
    Feature("reject", "nft_reject_inet", Purpose.SERVICES): _rule("reject"),
    Feature("jhash", "nft_hash", Purpose.SERVICES): _rule("jhash ip saddr mod 2 1"),
    Feature("NAT chains", "nft_chain_nat", Purpose.SERVICES): _chain("prerouting", kind="nat"),
    Feature("dnat", "nft_nat", Purpose.SERVICES): _unhooked_rule("dnat ip to 192.0.2.1"),
    Feature("masquerade", "nft_masq", Purpose.SERVICES): _unhooked_rule("masquerade"),
    Feature("redirect", "nft_redir", Purpose.VIRTUAL_IPS): _unhooked_rule("redirect"),
    Feature("the bridge family", "CONFIG_NF_TABLES_BRIDGE", Purpose.BRIDGED_PODS): _chain("forward", "bridge"),
    Feature("the netdev family with fwd", "nft_fwd_netdev", Purpose.ANSWERS_WITHOUT_AN_AGENT): _unhooked_rule(
        "fwd to iif", "netdev"
    ),
}

# The agent cannot even start without these. Each has a netlink request that changes nothing.
_SUBSYSTEMS = {
    Feature("nftables", "nf_tables", Purpose.EVERYTHING): tables.message_type(tables.NFT_MSG_GETGEN),
    Feature("NFLOG", "nfnetlink_log", Purpose.EVERYTHING): netlink.netfilter_type(
        netlink.NFNL_SUBSYS_ULOG, nflog.NFULNL_MSG_CONFIG
    ),
    Feature("conntrack over netlink", "nf_conntrack_netlink", Purpose.EVERYTHING): netlink.netfilter_type(
        netlink.NFNL_SUBSYS_CTNETLINK, conntrack.IPCTNL_MSG_CT_GET_STATS
    ),
}


def missing_subsystems() -> list[Feature]:
    """Ask this before making an `Nft`: libnftables ends the process if the kernel has no netfilter netlink."""
    return [feature for feature, request in _SUBSYSTEMS.items() if not _knows_request(request)]


def _knows_request(message_type: int) -> bool:
    try:
        with netlink.Netlink(netlink.NETLINK_NETFILTER) as netfilter:
            netfilter.request(message_type, netlink.netfilter_header())
    except OSError as error:
        # Any other refusal, such as one for lack of privilege, does not show that the subsystem is missing.
        return error.errno not in (errno.EINVAL, errno.EPROTONOSUPPORT)
    return True


def missing(nft: Nft) -> list[Feature]:
    """The parts of nftables that the kernel lacks. Raises `Rejected` if it takes no transaction at all."""
    nft.check(f"add table ip {_TABLE}")
    return [feature for feature, trial in _TRIALS.items() if not _takes(nft, trial)]


def describe(lacking: Iterable[Feature]) -> str:
    return f"the kernel lacks {', '.join(map(str, lacking))}"


def checks_reverse_path_after_routing(nft: Nft) -> bool:
    """Older kernels, such as Linux 5.10, can look up the route back to a packet's source only in prerouting."""
    return _takes(nft, _rule("fib saddr . iif oif missing", "forward"))


def _takes(nft: Nft, trial: str) -> bool:
    try:
        nft.check(trial)
    except Rejected:
        return False
    return True
