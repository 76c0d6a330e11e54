"""Other programs' filter tables, in iptables-legacy and in nftables, behind one interface."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from .errors import KernelError
from .libnft import Nft
from .ruleset import TABLE

OUR_COMMENT = "nodegate: pod traffic"


class Rule(NamedTuple):
    target: str  # A verdict in lower case, or a chain's name.
    is_unconditional: bool
    is_ours: bool
    handle: Any


class FilterChain(NamedTuple):
    name: str
    hook: str
    drops_by_default: bool
    rules: list[Rule]


class Firewall(Protocol):
    name: str
    version: int  # 0 for both families.
    chains: list[FilterChain]

    def edit(self, rules: list[tuple[str, Rule]], chains: list[str], accepts: list[tuple[str, str, str]]) -> None:
        """In one step: delete rules and chains, and insert accepts, each (chain, "saddr" or "daddr", CIDR)."""


class NftTable:
    def __init__(self, nft: Nft, family: str, table: str) -> None:
        self.name, self.version = f"nftables table {family} {table}", {"ip": 4, "ip6": 6}.get(family, 0)
        self._nft, self._table = nft, {"family": family, "table": table}
        listed = nft.json(json.dumps({"nftables": [{"list": {"table": {"family": family, "name": table}}}]}))
        rules: dict[str, list[Rule]] = {}
        for rule in (each["rule"] for each in listed if "rule" in each):
            rules.setdefault(rule["chain"], []).append(self._rule(rule))
        self.chains = [
            FilterChain(each["name"], each.get("hook", ""), each.get("policy") == "drop", rules.get(each["name"], []))
            for each in (entry["chain"] for entry in listed if "chain" in entry)
            if each.get("type", "filter") == "filter"
        ]

    @staticmethod
    def _rule(rule: dict[str, Any]) -> Rule:
        steps = [each for each in rule["expr"] if isinstance(each, dict) and "counter" not in each] or [{"": None}]
        kind, detail = next(iter(steps[-1].items()))
        if kind in ("jump", "goto"):
            kind = detail["target"]
        elif kind == "xt" and detail:
            kind = detail.get("name", "").lower()
        return Rule(kind, len(steps) == 1, rule.get("comment") == OUR_COMMENT, rule["handle"])

    def edit(self, rules: list[tuple[str, Rule]], chains: list[str], accepts: list[tuple[str, str, str]]) -> None:
        commands: list[dict[str, Any]] = []
        for chain, end, cidr in accepts:
            address, _, length = cidr.partition("/")
            field = {"payload": {"protocol": "ip6" if ":" in cidr else "ip", "field": end}}
            match = {"match": {"op": "==", "left": field, "right": {"prefix": {"addr": address, "len": int(length)}}}}
            rule = {"chain": chain, "expr": [match, {"counter": None}, {"accept": None}], "comment": OUR_COMMENT}
            commands.append({"insert": {"rule": self._table | rule}})
        commands += ({"delete": {"rule": self._table | {"chain": name, "handle": each.handle}}} for name, each in rules)
        commands += ({verb: {"chain": self._table | {"name": each}}} for verb in ("flush", "delete") for each in chains)
        self._nft.json(json.dumps({"nftables": commands}))


class LegacyTable:
    def __init__(self, iptc: Any, version: int) -> None:
        self.name, self.version = f"{'iptables' if version == 4 else 'ip6tables'}-legacy", version
        self._iptc, self._table = iptc, (iptc.Table if version == 4 else iptc.Table6)("filter")
        self._table.refresh()
        self.chains = []
        for each in self._table.chains:
            hook = each.name.lower() if each.is_builtin() else ""
            drops = bool(hook) and each.get_policy().name == "DROP"
            self.chains.append(FilterChain(each.name, hook, drops, [self._rule(rule) for rule in each.rules]))

    @staticmethod
    def _rule(rule: Any) -> Rule:
        target = rule.target.name if rule.target else ""
        comments = [each.comment for each in rule.matches if each.name == "comment"]
        anywhere = all(each.startswith(("0.0.0.0/", "::/")) for each in (rule.src, rule.dst))
        plain = anywhere and len(comments) == len(rule.matches) and not (rule.in_interface or rule.out_interface)
        verdict = target.lower() if target in ("ACCEPT", "DROP", "REJECT") else target
        return Rule(verdict, plain and rule.protocol == "ip", OUR_COMMENT in comments, rule)

    def edit(self, rules: list[tuple[str, Rule]], chains: list[str], accepts: list[tuple[str, str, str]]) -> None:
        iptc, table = self._iptc, self._table
        table.autocommit = False
        try:
            for name, each in rules:
                iptc.Chain(table, name).delete_rule(each.handle)
            for chain, end, cidr in accepts:
                rule = iptc.Rule() if self.version == 4 else iptc.Rule6()
                setattr(rule, "src" if end == "saddr" else "dst", cidr)
                rule.create_match("comment").comment = OUR_COMMENT
                rule.create_target("ACCEPT")
                iptc.Chain(table, chain).insert_rule(rule)
            for action in (table.flush_entries, table.delete_chain):
                for name in chains:
                    action(name)
            table.commit()
        except iptc.IPTCError as error:
            raise KernelError(f"{self.name}: {error}") from error
        finally:
            table.autocommit = True


def nft_tables() -> Iterator[Firewall]:
    nft = Nft()
    for each in (entry["table"] for entry in nft.json("list tables") if "table" in entry):
        # kube-proxy's own table is large, and drops only what its Services ask for.
        if each["family"] in ("ip", "ip6", "inet") and each["name"] not in (TABLE, "kube-proxy"):
            yield NftTable(nft, each["family"], each["name"])


def legacy_tables() -> Iterator[Firewall]:
    for version, name in ((4, "ip_tables_names"), (6, "ip6_tables_names")):
        listed = Path("/proc/net", name)
        # Opening a table that is not in use would create it.
        if listed.exists() and "filter" in listed.read_text().split():
            for folder in Path("/usr/lib").glob("*/xtables"):
                os.environ.setdefault("XTABLES_LIBDIR", str(folder))
            try:
                import iptc
            except Exception as error:  # It raises its own kinds where its libraries are missing.
                raise KernelError(f"iptables-legacy is in use, but python-iptables cannot load ({error})") from error
            yield LegacyTable(iptc, version)


def ipset_names() -> list[str]:
    from pyroute2 import IPSet, NetlinkError

    try:
        with IPSet() as sets:
            return sorted({each.get_attr("IPSET_ATTR_SETNAME") for each in sets.list()})
    except NetlinkError:  # A kernel without ipsets.
        return []


def destroy_ipsets(names: list[str]) -> None:
    from pyroute2 import IPSet, NetlinkError

    with IPSet() as sets:
        for name in names:
            # The kernel frees a deleted nftables rule, and its hold on a set, a moment after the commit.
            for tries_left in reversed(range(100)):
                try:
                    sets.destroy(name)
                    break
                except NetlinkError as error:
                    if not tries_left:
                        raise KernelError(f"ipset {name}: {error}") from error
                    time.sleep(0.05)
