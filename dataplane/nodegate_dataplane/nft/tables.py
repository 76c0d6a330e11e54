"""Our nftables tables as a whole, over plain netlink, because nft 1.0.6 knows only some of their flags."""

from nodegate_dataplane import netlink

MAIN = "nodegate"
# A second copy of the main tables. It enforces while they are rebuilt, and guards them on older kernels.
TWIN = "nodegate_twin"

# Only the socket that made an owned table can change it, and `flush ruleset` skips it (Linux 5.13).
# It is deleted when that socket closes, unless it is also persistent (Linux 6.9).
NFT_TABLE_F_OWNER, NFT_TABLE_F_PERSIST = 0x2, 0x4

_NFT_MSG_NEWTABLE, _NFT_MSG_GETTABLE, _NFT_MSG_DELTABLE, _NFT_MSG_GETCHAIN = 0, 1, 2, 4
_NFTA_TABLE_NAME, _NFTA_TABLE_FLAGS = 1, 2
_NFTA_CHAIN_TABLE, _NFTA_CHAIN_NAME = 1, 3


def _about(family: str, name: str) -> bytes:
    return netlink.netfilter_header(netlink.FAMILY_NUMBERS[family]) + netlink.text(_NFTA_TABLE_NAME, name)


def creation(family: str, name: str, flags: int) -> netlink.Command:
    """Also takes over a persistent table whose owner has gone."""
    body = _about(family, name) + netlink.attribute(_NFTA_TABLE_FLAGS, flags.to_bytes(4))
    return _NFT_MSG_NEWTABLE, netlink.CREATE, body


def deletion(family: str, name: str) -> netlink.Command:
    return _NFT_MSG_DELTABLE, 0, _about(family, name)


def flags_by_family(link: netlink.Netlink, name: str) -> dict[str, int]:
    """The tables of this name that exist."""
    families = {number: family for family, number in netlink.FAMILY_NUMBERS.items()}
    found = {}
    for body in link.ask(netlink.NFTABLES | _NFT_MSG_GETTABLE, netlink.DUMP, netlink.netfilter_header(0)):
        fields = netlink.attributes(body, 4)
        if body[0] in families and fields[_NFTA_TABLE_NAME] == name.encode() + b"\0":
            found[families[body[0]]] = int.from_bytes(fields[_NFTA_TABLE_FLAGS])
    return found


def has_chain(link: netlink.Netlink, family: str, name: str, chain: str) -> bool:
    header = netlink.netfilter_header(netlink.FAMILY_NUMBERS[family])
    body = header + netlink.text(_NFTA_CHAIN_TABLE, name) + netlink.text(_NFTA_CHAIN_NAME, chain)
    try:
        link.tell(netlink.NFTABLES | _NFT_MSG_GETCHAIN, body)
    except FileNotFoundError:
        return False
    return True


def kernel_knows(flags: int) -> bool:
    with netlink.Netlink(netlink.NETFILTER) as link:
        try:
            link.transact([creation("inet", "nodegate_probe", flags)], dry_run=True)
        except OSError:
            return False
    return True
