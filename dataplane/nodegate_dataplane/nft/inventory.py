"""Every program's nftables tables, chains and sets, read over plain netlink.

libnftables can crash on what other programs have written. This reads only names and a few fixed fields.
"""

from typing import NamedTuple

from nodegate_dataplane import netlink

# From linux/netfilter.h and linux/netfilter/nf_tables.h.
NFT_MSG_GETTABLE, NFT_MSG_GETCHAIN, NFT_MSG_GETSET = 1, 4, 10
NFTA_TABLE_NAME, NFTA_TABLE_FLAGS = 1, 2
NFTA_CHAIN_TABLE, NFTA_CHAIN_NAME, NFTA_CHAIN_HOOK, NFTA_CHAIN_POLICY = 1, 3, 4, 5
NFTA_CHAIN_TYPE, NFTA_CHAIN_FLAGS = 7, 10
NFTA_HOOK_HOOKNUM = 1
NFTA_SET_TABLE, NFTA_SET_NAME, NFTA_SET_USERDATA = 1, 2, 13
NFT_TABLE_F_DORMANT = 0x1
NFT_CHAIN_BINDING = 0x4
NF_DROP = 0
_FAMILIES = {1: "inet", 2: "ip", 3: "arp", 5: "netdev", 7: "bridge", 10: "ip6"}
_IP_HOOKS = {0: "prerouting", 1: "input", 2: "forward", 3: "output", 4: "postrouting", 5: "ingress"}
_NFGENMSG_SIZE = 4

IP_FAMILIES = ("ip", "ip6", "inet")


class TableName(NamedTuple):
    family: str
    name: str

    def __str__(self) -> str:
        return f"{self.family} {self.name}"


class ChainEntry(NamedTuple):
    table: TableName
    name: str
    type: str  # Empty, like `hook`, unless it is a base chain.
    hook: str
    drops_by_default: bool


class SetEntry(NamedTuple):
    table: TableName
    name: str
    user_data: bytes  # What the program that made the set keeps with it. The kernel does not read this.


def dormant_tables() -> set[TableName]:
    return {
        TableName(family, _text(fields[NFTA_TABLE_NAME]))
        for family, fields in _dump(NFT_MSG_GETTABLE)
        if _number(fields[NFTA_TABLE_FLAGS]) & NFT_TABLE_F_DORMANT
    }


def ip_chains() -> list[ChainEntry]:
    """The named chains of the families ip, ip6 and inet."""
    chains = []
    for family, fields in _dump(NFT_MSG_GETCHAIN):
        is_anonymous = _number(fields.get(NFTA_CHAIN_FLAGS, b"")) & NFT_CHAIN_BINDING
        if family not in IP_FAMILIES or is_anonymous:
            continue
        table = TableName(family, _text(fields[NFTA_CHAIN_TABLE]))
        name = _text(fields[NFTA_CHAIN_NAME])
        if NFTA_CHAIN_HOOK in fields:
            hook_number = _number(netlink.attributes(fields[NFTA_CHAIN_HOOK])[NFTA_HOOK_HOOKNUM])
            drops = _number(fields[NFTA_CHAIN_POLICY]) == NF_DROP
            chains.append(ChainEntry(table, name, _text(fields[NFTA_CHAIN_TYPE]), _IP_HOOKS[hook_number], drops))
        else:
            chains.append(ChainEntry(table, name, type="", hook="", drops_by_default=False))
    return chains


def sets() -> list[SetEntry]:
    """Sets and maps, with the anonymous ones."""
    return [
        SetEntry(
            TableName(family, _text(fields[NFTA_SET_TABLE])),
            _text(fields[NFTA_SET_NAME]),
            fields.get(NFTA_SET_USERDATA, b""),
        )
        for family, fields in _dump(NFT_MSG_GETSET)
    ]


def _dump(message_type: int) -> list[tuple[str, dict[int, bytes]]]:
    """The family and the attributes of each object of one kind."""
    with netlink.Netlink(netlink.NETFILTER) as link:
        bodies = list(link.ask(netlink.NFTABLES | message_type, netlink.DUMP, netlink.netfilter_header(0)))
    return [(_FAMILIES.get(body[0], "unknown"), netlink.attributes(body, _NFGENMSG_SIZE)) for body in bodies]


def _text(attribute: bytes) -> str:
    return attribute.rstrip(b"\0").decode(errors="replace")


def _number(attribute: bytes) -> int:
    return int.from_bytes(attribute, "big")
