"""Checks of other programs' rules: kube-router's leftovers, and a host firewall that drops pods' traffic."""

from collections.abc import Iterator
from typing import NamedTuple

from nodegate.model.names import PEER_PORT
from nodegate_dataplane.breaker_packet import UDP_PORT
from nodegate_dataplane.errors import KernelError
from nodegate_dataplane.firewalls import Firewall

from . import filter_tables, leftovers, pod_accepts
from .facts import Facts
from .finding import Finding, State

_CHECK = "host firewall"
_NODES_PORTS = f"TCP {PEER_PORT} from other nodes, with UDP {UDP_PORT} if a pool is routed"


class _Risk(NamedTuple):
    traffic: str  # What a closed chain would drop.
    fix: str


_RISK_BY_HOOK = {
    "forward": _Risk("forwarded traffic", "accept forwarded traffic from and to the pod CIDR"),
    "input": _Risk("pods' traffic to the host", f"accept input from the pod CIDR, and {_NODES_PORTS}"),
}


def other_programs_rules(facts: Facts) -> list[Finding]:
    """The first step must see kube-router's chains before the second removes them. Both may open a closed chain."""
    findings = []
    try:
        findings += pod_accepts.keep(facts)
        findings.append(leftovers.find_or_remove(facts))
        findings += _host_firewall()
    except (KernelError, OSError) as error:
        fix = "run as root; iptables-legacy needs the extra nodegate[legacy]"
        findings.append(Finding(_CHECK, State.WARNING, f"cannot examine other programs' rules: {error}", fix))
    return findings


def _host_firewall() -> list[Finding]:
    findings: list[Finding] = []
    for table in filter_tables.read_all():
        if table.is_dormant:
            continue
        try:
            findings.extend(_closed_chains(table))
        except KernelError as error:
            fix = f"see for yourself that it accepts pods' traffic, and {_NODES_PORTS}"
            findings.append(Finding(_CHECK, State.WARNING, f"cannot examine {table.name}: {error}", fix))
    return findings or [Finding(_CHECK, State.OK, "nothing drops pods' traffic by default")]


def _closed_chains(table: Firewall) -> Iterator[Finding]:
    for chain in table.chains:
        risk = _RISK_BY_HOOK.get(chain.hook)
        if risk is None:
            continue
        if refusal := filter_tables.refusal_of_pods(table, chain):
            yield Finding(_CHECK, State.WARNING, f"in {table.name}, {refusal} may drop {risk.traffic}", risk.fix)
