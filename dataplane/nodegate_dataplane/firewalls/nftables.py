"""Other programs' nftables tables, with those of iptables-nft.

libnftables can crash on what other programs have written. So chains are listed over netlink, and rules are read and
changed in a child process.
"""

from collections.abc import Iterator
from typing import Any

from nodegate_dataplane import netlink
from nodegate_dataplane.nft import child_process, tables
from nodegate_dataplane.nft.tables import TableName

from .interface import Accept, FilterChain, Firewall, Rule, RuleInChain

# linux/netfilter/nf_tables.h
NFTA_CHAIN_HOOK, NFTA_CHAIN_POLICY, NFTA_CHAIN_TYPE, NFTA_CHAIN_FLAGS = 4, 5, 7, 10
NFTA_HOOK_HOOKNUM = 1
NFT_MSG_GETRULE = 7
NFTA_RULE_TABLE, NFTA_RULE_CHAIN, NFTA_RULE_HANDLE, NFTA_RULE_EXPRESSIONS = 1, 2, 3, 4
NFTA_EXPR_NAME, NFTA_EXPR_DATA = 1, 2
NFT_CHAIN_BINDING = 0x4
# linux/netfilter/nf_tables_compat.h
NFTA_MATCH_NAME, NFTA_MATCH_INFO = 1, 3
# linux/netfilter.h
NF_DROP = 0

_IP_VERSIONS = {"ip": 4, "ip6": 6, "inet": 0}  # By family, as in `Firewall.version`.
_HOOKS = ("prerouting", "input", "forward", "output", "postrouting", "ingress")  # In the order of enum nf_inet_hooks.
_PORT = {"payload": {"protocol": "tcp", "field": "dport"}}

type Json = dict[str, Any]  # An object of libnftables-json(5).


def nft_tables() -> Iterator[Firewall]:
    with netlink.Netlink(netlink.NETLINK_NETFILTER) as netfilter:
        chains_by_table = _filter_chains(netfilter)
        flags_by_table = tables.flags_by_table(netfilter)
    for table, chains in chains_by_table.items():
        # kube-proxy's own table drops only what its Services ask for.
        if table.name != "kube-proxy" and not table.name.startswith(tables.MAIN):
            is_dormant = bool(flags_by_table.get(table, 0) & tables.NFT_TABLE_F_DORMANT)
            yield NftTable(table, chains, is_dormant=is_dormant)


def _filter_chains(netfilter: netlink.Netlink) -> dict[TableName, list[FilterChain]]:
    """The named chains that can filter IP packets.

    pyroute2 cannot list them: it gives up on a dump that any transaction interrupts, and on a busy node with
    thousands of chains every dump is interrupted.
    """
    chains: dict[TableName, list[FilterChain]] = {}
    for body in netfilter.dump(tables.message_type(tables.NFT_MSG_GETCHAIN), netlink.netfilter_header()):
        family, fields = netlink.netfilter_body(body)
        table = TableName(tables.family_name(family), netlink.read_text(fields[tables.NFTA_CHAIN_TABLE]))
        chain_type = netlink.read_text(fields.get(NFTA_CHAIN_TYPE, b""))  # Only a base chain has one.
        is_anonymous = int.from_bytes(fields.get(NFTA_CHAIN_FLAGS, b"")) & NFT_CHAIN_BINDING
        if table.family in _IP_VERSIONS and chain_type in ("", "filter") and not is_anonymous:
            chains.setdefault(table, []).append(_read_chain(fields))
    return chains


def _read_chain(fields: netlink.Attributes) -> FilterChain:
    name = netlink.read_text(fields[tables.NFTA_CHAIN_NAME])
    if NFTA_CHAIN_HOOK not in fields:
        return FilterChain(name, hook="", drops_by_default=False)
    hook_number = int.from_bytes(netlink.attributes(fields[NFTA_CHAIN_HOOK])[NFTA_HOOK_HOOKNUM])
    policy = int.from_bytes(fields[NFTA_CHAIN_POLICY])
    return FilterChain(name, _HOOKS[hook_number], drops_by_default=policy == NF_DROP)


class NftTable:
    """A chain's rules are read when first asked for, since a table can have thousands of chains."""

    def __init__(self, table: TableName, chains: list[FilterChain], *, is_dormant: bool) -> None:
        self.name = f"nftables table {table}"
        self.version = _IP_VERSIONS[table.family]
        self.chains = chains
        self.is_dormant = is_dormant
        self.is_iptables = table.name == "filter" and table.family != "inet"
        self._table = table
        self._rules: dict[str, list[Rule]] = {}

    def rules(self, chain: str) -> list[Rule]:
        if chain not in self._rules:
            listed = child_process.run(self._command("list", "chain", name=chain))
            matches = _iptables_matches(self._table, chain)
            rules = [entry["rule"] for entry in listed if "rule" in entry]
            self._rules[chain] = [_read_rule(rule, matches.get(rule["handle"], {})) for rule in rules]
        return self._rules[chain]

    def edit(self, rules: list[RuleInChain], chains: list[str], accepts: list[Accept]) -> None:
        commands = []
        for accept in accepts:
            rule = {"chain": accept.chain, "expr": _accepting(accept), "comment": accept.comment}
            commands.append(self._command("insert", "rule", **rule))
        for chain, old_rule in rules:
            commands.append(self._command("delete", "rule", chain=chain, handle=old_rule.handle))
        # All are flushed before any is deleted, since they may jump to each other.
        commands.extend(self._command("flush", "chain", name=chain) for chain in chains)
        commands.extend(self._command("delete", "chain", name=chain) for chain in chains)
        child_process.run(*commands)

    def _command(self, verb: str, object_type: str, **fields: object) -> Json:
        return {verb: {object_type: {"family": self._table.family, "table": self._table.name, **fields}}}


def _accepting(accept: Accept) -> list[Json]:
    def match(protocol: str, field: str, value: object) -> Json:
        return {"match": {"op": "==", "left": {"payload": {"protocol": protocol, "field": field}}, "right": value}}

    matches = []
    for field, cidr in (("saddr", accept.source), ("daddr", accept.destination)):
        address, _, length = cidr.partition("/")
        if address:
            value = {"prefix": {"addr": address, "len": int(length)}} if length else address
            matches.append(match("ip6" if ":" in address else "ip", field, value))
    if accept.tcp_port:
        matches.append(match("tcp", "dport", accept.tcp_port))
    return [*matches, {"counter": None}, {"accept": None}]


def _iptables_matches(table: TableName, chain: str) -> dict[int, dict[str, bytes]]:
    """For each rule's handle, the data of its iptables extensions by name. libnftables' JSON leaves that out."""
    names = netlink.text(NFTA_RULE_TABLE, table.name) + netlink.text(NFTA_RULE_CHAIN, chain)
    matches: dict[int, dict[str, bytes]] = {}
    with netlink.Netlink(netlink.NETLINK_NETFILTER) as netfilter:
        for body in netfilter.dump(tables.message_type(NFT_MSG_GETRULE), tables.family_header(table.family) + names):
            _family, fields = netlink.netfilter_body(body)
            of_rule = matches[int.from_bytes(fields[NFTA_RULE_HANDLE])] = {}
            for _type, payload in netlink.attribute_list(fields.get(NFTA_RULE_EXPRESSIONS, b"")):
                expression = netlink.attributes(payload)
                if netlink.read_text(expression[NFTA_EXPR_NAME]) == "match":
                    match = netlink.attributes(expression[NFTA_EXPR_DATA])
                    of_rule[netlink.read_text(match[NFTA_MATCH_NAME])] = match[NFTA_MATCH_INFO]
    return matches


def _read_rule(rule: Json, iptables_matches: dict[str, bytes]) -> Rule:
    statements: list[Json] = []
    for statement in rule.get("expr", ()):
        if not isinstance(statement, dict):  # nft gives a statement that has no JSON form as a string.
            statements.append({})
        elif "counter" not in statement:
            statements.append(statement)
    return Rule(
        target=_target(statements[-1]) if statements else "",
        is_unconditional=len(statements) == (2 if "comment" in iptables_matches else 1),
        comment=rule.get("comment") or netlink.read_text(iptables_matches.get("comment", b"")),
        has_port="tcp" in iptables_matches
        or any(statement.get("match", {}).get("left") == _PORT for statement in statements),
        handle=rule["handle"],
    )


def _target(statement: Json) -> str:
    match statement:
        case {"jump": {"target": chain}} | {"goto": {"target": chain}}:
            return str(chain)
        case {"xt": dict() as extension}:  # A target of iptables-nft, such as REJECT.
            return str(extension.get("name", "")).lower()
        case _:  # A statement has one key, which is its name.
            return next(iter(statement), "")
