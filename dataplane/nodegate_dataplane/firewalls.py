"""Other programs' filter tables, in iptables-legacy and in nftables, behind one interface."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from nodegate_dataplane.nft import child_process, inventory
from nodegate_dataplane.nft.tables import MAIN

from .errors import KernelError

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


class Firewall(Protocol):
    name: str
    version: int  # 0 for both families.
    chains: list[FilterChain]
    is_dormant: bool

    def rules(self, chain: str) -> list[Rule]: ...

    def edit(self, rules: list[tuple[str, Rule]], chains: list[str], accepts: list[tuple[str, str, str]]) -> None:
        """In one step: delete rules and chains, and insert accepts, each (chain, "saddr" or "daddr", CIDR)."""


class NftTable:
    """A chain's rules are read when first asked for, since a table can have thousands of chains."""

    def __init__(self, table: inventory.TableName, chains: list[FilterChain], *, is_dormant: bool) -> None:
        self.name = f"nftables table {table}"
        self.version = {"ip": 4, "ip6": 6}.get(table.family, 0)
        self.chains = chains
        self.is_dormant = is_dormant
        self._table = {"family": table.family, "table": table.name}
        self._rules: dict[str, list[Rule]] = {}

    def rules(self, chain: str) -> list[Rule]:
        if chain not in self._rules:
            listed = child_process.run({"list": {"chain": self._table | {"name": chain}}})
            self._rules[chain] = [self._rule(entry["rule"]) for entry in listed if "rule" in entry]
        return self._rules[chain]

    @staticmethod
    def _rule(rule: dict[str, Any]) -> Rule:
        # nft gives a statement that has no JSON form as a string.
        statements = [statement if isinstance(statement, dict) else {} for statement in rule.get("expr", ())]
        statements = [statement for statement in statements if "counter" not in statement]
        target = _target(statements[-1]) if statements else ""
        return Rule(target, len(statements) == 1, rule.get("comment") == OUR_COMMENT, rule["handle"])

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
        child_process.run(*commands)


def _target(statement: dict[str, Any]) -> str:
    kind, detail = next(iter(statement.items()), ("", None))
    if kind in ("jump", "goto") and detail:
        return str(detail["target"])
    if kind == "xt" and isinstance(detail, dict):
        return str(detail.get("name", "")).lower()
    return kind


class LegacyTable:
    def __init__(self, iptc: Any, version: int) -> None:
        self.name, self.version = f"{'iptables' if version == 4 else 'ip6tables'}-legacy", version
        self._iptc, self._table = iptc, (iptc.Table if version == 4 else iptc.Table6)("filter")
        self._table.refresh()
        self.is_dormant = False
        self.chains = []
        for chain in self._table.chains:
            hook = chain.name.lower() if chain.is_builtin() else ""
            drops = bool(hook) and chain.get_policy().name == "DROP"
            self.chains.append(FilterChain(chain.name, hook, drops))
        self._rules = {chain.name: [self._rule(rule) for rule in chain.rules] for chain in self._table.chains}

    def rules(self, chain: str) -> list[Rule]:
        return self._rules[chain]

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
    chains: dict[inventory.TableName, list[FilterChain]] = {}
    for chain in inventory.ip_chains():
        if chain.type in ("", "filter"):
            chains.setdefault(chain.table, []).append(FilterChain(chain.name, chain.hook, chain.drops_by_default))
    dormant = inventory.dormant_tables()
    for table, its_chains in chains.items():
        # kube-proxy's own table drops only what its Services ask for.
        if table.name != "kube-proxy" and not table.name.startswith(MAIN):
            yield NftTable(table, its_chains, is_dormant=table in dormant)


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
