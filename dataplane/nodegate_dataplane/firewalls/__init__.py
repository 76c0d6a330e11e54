"""Other programs' filter tables, in nftables and in iptables-legacy, behind one interface; and their ipsets."""

from .interface import Accept, FilterChain, Firewall
from .ipsets import destroy_ipsets, ipset_names
from .iptables_legacy import legacy_tables
from .nftables import nft_tables

__all__ = ["Accept", "FilterChain", "Firewall", "destroy_ipsets", "ipset_names", "legacy_tables", "nft_tables"]
