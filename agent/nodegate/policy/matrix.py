"""Which ports each workload may open on each other."""

from collections.abc import Iterable

from nodegate.model import nets
from nodegate.model.cluster import Cluster
from nodegate.model.objects import PROTOCOLS, Pod, Rule

from .evaluator import EVERY_PORT, End, admits, open_ports

Ports = tuple[tuple[str, int, int], ...]
EVERYTHING: Ports = tuple((name, 1, last) for name, spans in EVERY_PORT.items() for _, last in spans)


def workload_name(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.controller or pod.name}"


def end_of(pod: Pod, version: int = 0) -> End:
    shown = pod.published.addresses if pod.published else pod.addresses
    address = next((each for each in shown if version in (0, nets.version(each))), "")
    return End(address, None, pod.node) if pod.host_network else End(address, pod)


def _merged(spans: Iterable[tuple[str, int, int]]) -> Ports:
    listed = [(name, max(first, 1), last) for name, first, last in spans]
    return tuple(
        (name, *span) for name in PROTOCOLS for span in nets.merge_spans(s[1:] for s in listed if s[0] == name)
    )


def _common(one: Ports, other: Ports) -> Ports:
    if one is EVERYTHING or other is EVERYTHING:
        return other if one is EVERYTHING else one
    pairs = ((a[0], max(a[1], b[1]), min(a[2], b[2])) for a in one for b in other if a[0] == b[0])
    return tuple(each for each in pairs if each[1] <= each[2])


def _distinct(cluster: Cluster) -> tuple[list[str], list[End]]:
    """One pod for each way in which a workload's pods differ."""
    blocks = {rule.blocks for each in cluster.policies.values() for rules in each.rules.values() for rule in rules}
    used = {
        each.key
        for policy in cluster.policies.values()
        for selector in (policy.selector, *(p.pods for rules in policy.rules.values() for r in rules for p in r.peers))
        for each in selector.requirements
    }
    found: dict[tuple[object, ...], tuple[str, End]] = {}
    for pod in cluster.pods.values():
        if not pod.finished:
            end = end_of(pod)
            labels = frozenset(item for item in pod.labels.items() if item[0] in used)
            inside = tuple(nets.within(end.address, each) for each in blocks if end.address)
            found.setdefault((workload_name(pod), labels, pod.named_ports, inside), (workload_name(pod), end))
    ordered = sorted(found.values(), key=lambda each: each[0])
    return [name for name, _ in ordered], [end for _, end in ordered]


def matrix(cluster: Cluster) -> tuple[list[str], dict[tuple[str, str], Ports]]:
    """Return the workloads, and for each allowed pair the ports that any of their pods may use."""
    names, ends = _distinct(cluster)
    admitted: dict[Rule, list[int]] = {}
    opened: dict[tuple[Rule, object], Ports] = {}

    def allowances(own: End, direction: str) -> dict[int, Ports] | None:
        """What a pod's policies allow with each other end; None where none isolates it."""
        policies = cluster.isolating(own.pod, direction) if own.pod else []
        found: dict[int, Ports] = {}
        for rule in {rule for policy in policies for rule in policy.rules[direction]}:
            if rule not in admitted:
                admitted[rule] = [index for index, other in enumerate(ends) if admits(cluster, rule, other)]
            by_name = direction == "egress" and any(each.name for each in rule.ports)
            ports = ports_of(rule, own.pod)
            for index in admitted[rule]:
                these = ports_of(rule, ends[index].pod) if by_name else ports
                found[index] = _merged(found[index] + these) if found.get(index, these) != these else these
        return found if policies else None

    def ports_of(rule: Rule, server: Pod | None) -> Ports:
        key = rule, server and server.named_ports
        if key not in opened:
            opened[key] = _merged(open_ports(rule, server))
        return opened[key]

    ingress = [allowances(each, "ingress") for each in ends]
    allowed: dict[tuple[str, str], Ports] = {}
    for client, end in enumerate(ends):
        egress = allowances(end, "egress")
        for server in range(len(ends)) if egress is None else sorted(egress):
            admitting = ingress[server]
            ports = EVERYTHING if admitting is None else admitting.get(client)
            if ports and egress is not None:
                ports = _common(ports, egress[server])
            if ports and (pair := (names[client], names[server]))[0] != pair[1]:
                allowed[pair] = _merged(allowed[pair] + ports) if pair in allowed else ports
    return list(dict.fromkeys(names)), allowed
