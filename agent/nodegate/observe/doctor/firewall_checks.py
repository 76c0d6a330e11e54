"""Checks of other programs' rules: kube-router's leftovers, and a host firewall that drops pods' traffic."""

from collections.abc import Iterator

from nodegate.model import nets
from nodegate_dataplane import firewalls
from nodegate_dataplane.errors import KernelError
from nodegate_dataplane.firewalls import FilterChain, Firewall

from .facts import Facts
from .finding import LEFTOVERS, Finding

_CHAINS = ("KUBE-ROUTER-", "KUBE-POD-FW-", "KUBE-NWPLCY-")
_SETS = ("KUBE-SRC-", "KUBE-DST-", "kube-router-local-pods")
_ENDS = {"forward": ("saddr", "daddr"), "input": ("saddr",)}
# For each hook: what a closed chain there drops, and the fix.
_AT_RISK = {
    "forward": ("forwarded traffic", "accept forwarded traffic from and to the pod CIDR"),
    "input": ("pods' traffic to the host", "accept input from the pod CIDR, and TCP 9781 from other nodes"),
}


def _tables() -> list[Firewall]:
    return [*firewalls.nft_tables(), *firewalls.legacy_tables()]


def _refusal(table: Firewall, chain: FilterChain) -> str:
    """The rule that takes whatever no earlier one has accepted, if it refuses."""
    chains = {each.name: each for each in table.chains}
    for number, rule in enumerate(table.rules(chain.name), 1):
        if rule.is_unconditional and rule.target == "accept":
            return ""
        if rule.is_unconditional and rule.target in ("drop", "reject"):
            return f"rule {number} of chain {chain.name}"
        inner = chains.get(rule.target) if rule.is_unconditional and not rule.target.startswith(_CHAINS) else None
        if inner and (found := _refusal(table, inner)):
            return found
    return f"the drop policy of chain {chain.name}" if chain.drops_by_default else ""


def _remove_from(table: Firewall, facts: Facts) -> None:
    names = [each.name for each in table.chains if each.name.startswith(_CHAINS)]
    others = [each for each in table.chains if each.name not in names]
    jumps = [(chain.name, rule) for chain in others for rule in table.rules(chain.name) if rule.target in names]
    # kube-router accepted what its policies allowed, and a closed host firewall may have relied on that.
    closed = [
        chain
        for chain in others
        if _refusal(table, chain) and not any(rule.is_ours for rule in table.rules(chain.name))
    ]
    cidrs = [each for each in facts.pod_cidrs if table.version in (0, nets.version(each))]
    if any(each.hook in _ENDS for each in closed) and not facts.pod_cidrs:
        raise KernelError("the host firewall may rely on them, and this node's pod CIDR is not known")
    accepts = [(chain.name, end, cidr) for chain in closed for end in _ENDS.get(chain.hook, ()) for cidr in cidrs]
    table.edit(jumps, names, accepts)


def leftovers(facts: Facts, *, remove: bool) -> Finding:
    tables = [table for table in _tables() if any(each.name.startswith(_CHAINS) for each in table.chains)]
    sets = [each for each in firewalls.ipset_names() if each.removeprefix("inet6:").startswith(_SETS)]
    places = ", ".join([*(each.name for each in tables), *(["ipsets"] if sets else [])])
    if not places:
        return Finding(LEFTOVERS, "ok", "none")
    if facts.kube_router:
        return Finding(LEFTOVERS, "ok", "kube-router is still running, so its rules stay")
    if not remove:
        fix = "once the agent is ready and kube-router is off, run nodegate doctor --fix"
        return Finding(LEFTOVERS, "fault", f"its rules in {places} would refuse new pods", fix)
    for table in tables:
        _remove_from(table, facts)
    firewalls.destroy_ipsets(sets)
    return Finding(LEFTOVERS, "fixed", f"removed from {places}")


def _closed_chains(table: Firewall) -> Iterator[Finding]:
    for chain in table.chains:
        if chain.hook not in _AT_RISK:
            continue
        refusal = _refusal(table, chain)
        accepts_pods = any(rule.is_ours or rule.target == "FLANNEL-FWD" for rule in table.rules(chain.name))
        if refusal and not accepts_pods:
            traffic, fix = _AT_RISK[chain.hook]
            yield Finding("host firewall", "warning", f"in {table.name}, {refusal} may drop {traffic}", fix)


def host_firewall() -> list[Finding]:
    findings: list[Finding] = []
    for table in _tables():
        if table.is_dormant:
            continue
        try:
            findings.extend(_closed_chains(table))
        except KernelError as error:
            fix = "see for yourself that it accepts pods' traffic, and TCP 9781 from other nodes"
            findings.append(Finding("host firewall", "warning", f"cannot examine {table.name}: {error}", fix))
    return findings or [Finding("host firewall", "ok", "nothing drops pods' traffic by default")]
