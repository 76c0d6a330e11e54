"""Tables as a whole, over plain netlink, because nft 1.0.6 knows only some of their flags."""

from typing import NamedTuple

from nodegate_dataplane import netlink

MAIN = "nodegate"
# A second copy of the main tables. It enforces while they are rebuilt, and guards them on older kernels.
TWIN = "nodegate_twin"
# Each interface that answers for virtual IPs has a table of its own, whose name ends in the interface's index.
LAYER2_FAMILY = "netdev"
_LAYER2_PREFIX = "nodegate_layer2_"

# linux/netfilter.h
NFPROTO_INET, NFPROTO_IPV4, NFPROTO_ARP, NFPROTO_NETDEV, NFPROTO_BRIDGE, NFPROTO_IPV6 = 1, 2, 3, 5, 7, 10
# linux/netfilter/nf_tables.h
NFT_MSG_NEWTABLE, NFT_MSG_GETTABLE, NFT_MSG_DELTABLE, NFT_MSG_GETCHAIN, NFT_MSG_GETGEN = 0, 1, 2, 4, 16
NFTA_TABLE_NAME, NFTA_TABLE_FLAGS = 1, 2
NFTA_CHAIN_TABLE, NFTA_CHAIN_NAME = 1, 3
NFT_TABLE_F_DORMANT = 0x1
# Only the socket that made an owned table can change it, and `flush ruleset` skips it (Linux 5.13).
# It is deleted when that socket closes, unless it is also persistent (Linux 6.9).
NFT_TABLE_F_OWNER, NFT_TABLE_F_PERSIST = 0x2, 0x4

_FAMILY_NUMBERS = {
    "inet": NFPROTO_INET,
    "ip": NFPROTO_IPV4,
    "ip6": NFPROTO_IPV6,
    "arp": NFPROTO_ARP,
    "netdev": NFPROTO_NETDEV,
    "bridge": NFPROTO_BRIDGE,
}
_FAMILY_NAMES = {number: name for name, number in _FAMILY_NUMBERS.items()}
_OUR_FAMILIES = ("inet", "bridge")


class TableName(NamedTuple):
    family: str
    name: str

    def __str__(self) -> str:
        return f"{self.family} {self.name}"


def family_name(number: int) -> str:
    return _FAMILY_NAMES.get(number, "unknown")


def family_header(family: str) -> bytes:
    """The start of every request about an object of this family."""
    return netlink.netfilter_header(_FAMILY_NUMBERS[family])


def message_type(nft_message: int) -> int:
    """The full type of an NFT_MSG_... that is sent outside a transaction."""
    return netlink.netfilter_type(netlink.NFNL_SUBSYS_NFTABLES, nft_message)


def creation(family: str, name: str, flags: int) -> netlink.Command:
    """Also takes over a persistent table whose owner has gone."""
    body = _table(family, name) + netlink.attribute(NFTA_TABLE_FLAGS, flags.to_bytes(4))
    return netlink.Command(NFT_MSG_NEWTABLE, netlink.NLM_F_CREATE, body)


def deletion(family: str, name: str) -> netlink.Command:
    return netlink.Command(NFT_MSG_DELTABLE, 0, _table(family, name))


def flags_by_table(netfilter: netlink.Netlink) -> dict[TableName, int]:
    """Every program's tables."""
    flags = {}
    for body in netfilter.dump(message_type(NFT_MSG_GETTABLE), netlink.netfilter_header()):
        family, fields = netlink.netfilter_body(body)
        table = TableName(family_name(family), netlink.read_text(fields[NFTA_TABLE_NAME]))
        flags[table] = int.from_bytes(fields[NFTA_TABLE_FLAGS])
    return flags


def flags_by_family(netfilter: netlink.Netlink, name: str) -> dict[str, int]:
    """Those of our tables of this name that exist."""
    return {
        table.family: flags
        for table, flags in flags_by_table(netfilter).items()
        if table.name == name and table.family in _OUR_FAMILIES
    }


def layer2_table(interface: int) -> str:
    return f"{_LAYER2_PREFIX}{interface}"


def layer2_tables(netfilter: netlink.Netlink) -> dict[int, str]:
    """Those that exist, by the interface's index."""
    found = {}
    for table in flags_by_table(netfilter):
        index = table.name.removeprefix(_LAYER2_PREFIX)
        if table.family == LAYER2_FAMILY and index != table.name and index.isdecimal():
            found[int(index)] = table.name
    return found


def has_chain(netfilter: netlink.Netlink, family: str, table: str, chain: str) -> bool:
    body = family_header(family) + netlink.text(NFTA_CHAIN_TABLE, table) + netlink.text(NFTA_CHAIN_NAME, chain)
    try:
        netfilter.request(message_type(NFT_MSG_GETCHAIN), body)
    except FileNotFoundError:
        return False
    return True


def kernel_knows(flags: int) -> bool:
    """Whether the kernel would create a table with these flags."""
    with netlink.Netlink(netlink.NETLINK_NETFILTER) as netfilter:
        try:
            netfilter.transact([creation("inet", "nodegate_probe", flags)], dry_run=True)
        except OSError:
            return False
    return True


def _table(family: str, name: str) -> bytes:
    return family_header(family) + netlink.text(NFTA_TABLE_NAME, name)
