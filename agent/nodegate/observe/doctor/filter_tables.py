"""Other programs' filter tables, in nftables and in iptables-legacy."""

from nodegate_dataplane import firewalls
from nodegate_dataplane.firewalls import FilterChain, Firewall

_KUBE_ROUTER_CHAIN_PREFIXES = ("KUBE-ROUTER-", "KUBE-POD-FW-", "KUBE-NWPLCY-")


def read_all() -> list[Firewall]:
    return [*firewalls.nft_tables(), *firewalls.legacy_tables()]


def kube_router_chains(table: Firewall) -> list[str]:
    return [chain.name for chain in table.chains if chain.name.startswith(_KUBE_ROUTER_CHAIN_PREFIXES)]


def refusal_of_pods(table: Firewall, chain: FilterChain) -> str | None:
    """Name the rule or policy that refuses whatever no earlier rule has accepted. A chain that has one is *closed*.

    An earlier rule of ours or of flannel's that accepts all pods' traffic leaves it open.
    """
    chains = {other.name: other for other in table.chains}
    for number, rule in enumerate(table.rules(chain.name), 1):
        if rule.accepts_all_pods or rule.target == "FLANNEL-FWD":
            return None
        if not rule.is_unconditional:
            continue
        if rule.target == "accept":
            return None
        if rule.target in ("drop", "reject"):
            return f"rule {number} of chain {chain.name}"
        if rule.target in chains and not rule.target.startswith(_KUBE_ROUTER_CHAIN_PREFIXES):
            refusal = refusal_of_pods(table, chains[rule.target])
            if refusal:
                return refusal
    return f"the drop policy of chain {chain.name}" if chain.drops_by_default else None
