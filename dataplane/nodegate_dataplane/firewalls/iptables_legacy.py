"""The filter tables of iptables-legacy and ip6tables-legacy, through python-iptables."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nodegate_dataplane.errors import KernelError

from .interface import Accept, FilterChain, Firewall, Rule, RuleInChain

_TABLES_IN_USE = {4: Path("/proc/net/ip_tables_names"), 6: Path("/proc/net/ip6_tables_names")}


def legacy_tables() -> Iterator[Firewall]:
    for version, names in _TABLES_IN_USE.items():
        # Opening a table that is not in use would create it.
        if names.exists() and "filter" in names.read_text().split():
            yield LegacyTable(_import_iptc(), version)


def _import_iptc() -> Any:
    for folder in Path("/usr/lib").glob("*/xtables"):
        os.environ.setdefault("XTABLES_LIBDIR", str(folder))
    try:
        import iptc
    except Exception as error:  # It raises its own kinds where its libraries are missing.
        raise KernelError(f"iptables-legacy is in use, but python-iptables cannot load ({error})") from error
    return iptc


class LegacyTable:
    def __init__(self, iptc: Any, version: int) -> None:
        self.name = "iptables-legacy" if version == 4 else "ip6tables-legacy"
        self.version = version
        self.is_dormant = False
        self.is_iptables = True
        self._iptc = iptc
        self._table = iptc.Table("filter") if version == 4 else iptc.Table6("filter")
        self._table.refresh()
        self.chains = [_read_chain(chain) for chain in self._table.chains]
        self._rules = {chain.name: [_read_rule(rule) for rule in chain.rules] for chain in self._table.chains}

    def rules(self, chain: str) -> list[Rule]:
        return self._rules[chain]

    def edit(self, rules: list[RuleInChain], chains: list[str], accepts: list[Accept]) -> None:
        iptc, table = self._iptc, self._table
        table.autocommit = False
        try:
            for chain, rule in rules:
                iptc.Chain(table, chain).delete_rule(rule.handle)
            for accept in accepts:
                iptc.Chain(table, accept.chain).insert_rule(self._accepting(accept))
            # All are flushed before any is deleted, since they may jump to each other.
            for chain in chains:
                table.flush_entries(chain)
            for chain in chains:
                table.delete_chain(chain)
            table.commit()
        except iptc.IPTCError as error:
            raise KernelError(f"{self.name}: {error}") from error
        finally:
            table.autocommit = True

    def _accepting(self, accept: Accept) -> Any:
        rule = self._iptc.Rule() if self.version == 4 else self._iptc.Rule6()
        if accept.source:
            rule.src = accept.source
        if accept.destination:
            rule.dst = accept.destination
        if accept.tcp_port:
            rule.protocol = "tcp"
            rule.create_match("tcp").dport = str(accept.tcp_port)
        rule.create_match("comment").comment = accept.comment
        rule.create_target("ACCEPT")
        return rule


def _read_chain(chain: Any) -> FilterChain:
    if not chain.is_builtin():
        return FilterChain(chain.name, hook="", drops_by_default=False)
    return FilterChain(chain.name, hook=chain.name.lower(), drops_by_default=chain.get_policy().name == "DROP")


def _read_rule(rule: Any) -> Rule:
    target = rule.target.name if rule.target else ""
    if target in ("ACCEPT", "DROP", "REJECT"):
        target = target.lower()
    comments = [match.comment for match in rule.matches if match.name == "comment"]
    is_unconditional = (
        all(network.startswith(("0.0.0.0/", "::/")) for network in (rule.src, rule.dst))
        and len(comments) == len(rule.matches)
        and not (rule.in_interface or rule.out_interface)
        and rule.protocol == "ip"  # Its name for any protocol.
    )
    has_port = any(match.name == "tcp" for match in rule.matches)
    return Rule(target, is_unconditional, "".join(comments), has_port, handle=rule)
