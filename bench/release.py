"""This checkout beside the release that the upgrade test starts from, taking turns in one run."""

import statistics
from collections import defaultdict

from integration.lab.cluster import Lab, answerer, eventually
from integration.lab.programs import NFT_1_0, OLD_RELEASE, start_without_tables

from . import inputs, packets, policy, services
from .measure import show, until_idle

# Both run on the same libnftables. The old release has the Python of its own image.
PROGRAMS = {"old": OLD_RELEASE, "new": NFT_1_0.nodegate}
_PACKET_ROUNDS = 41
_CHANGE_ROUNDS = 3


def _compare(what, samples, unit):
    old, new = (statistics.median(samples[release]) for release in PROGRAMS)
    show(what, f"{old:.2f} {unit} before, {new:.2f} {unit} now: {new / old - 1:+.1%}")


def _paths(lab, node):
    caller, open_pod = lab.pod(f"caller-{node.name}", node, serves=()), lab.pod(f"open-{node.name}", node)
    isolated = lab.pod(f"isolated-{node.name}", node, {"app": "isolated"}, serves=())
    address, port = f"172.16.{node.number}.1", 80 + node.number
    client = packets.client_of(node, address)
    lab.service(node.name, port, f"{port}/UDP", backends=[open_pod])
    eventually(lambda: answerer(client, address, port), f"open-{node.name}")
    lab.servers.stop(open_pod)
    return {
        "pod to pod, neither isolated": packets.pod_to_pod(caller, open_pod),
        "client to a Service, its pod not isolated": packets.PacketPath(client, open_pod, address, port),
        "pod to pod, one isolated": packets.pod_to_pod(caller, isolated),
    }


def _packets():
    lab = Lab(nodes=2, start=False)
    program, paths = packets.build_program(lab), {}
    for node, nodegate in zip(lab.nodes, PROGRAMS.values(), strict=True):
        start_without_tables(lab, node, nodegate)
    rule = {"from": [{"podSelector": {}}], "ports": [{"port": 8080}, {"port": 8080, "protocol": "UDP"}]}
    lab.policy("isolated", {"app": "isolated"}, ingress=[rule])
    for node, release in zip(lab.nodes, PROGRAMS, strict=True):
        paths |= {(name, release): path for name, path in _paths(lab, node).items()}
    costs = defaultdict(lambda: defaultdict(list))
    for _ in range(_PACKET_ROUNDS):
        for (name, release), (client, server, address, port) in sorted(paths.items()):
            nanoseconds = lab.n1.run(program, client.path, server.path, address, port, "udp", 10000)
            costs[name][release].append(float(nanoseconds) / 1000)
    for name, samples in costs.items():
        _compare(f"UDP round trip, {name}", samples, "µs")
    lab.close()


def _changes():
    lab, rng = Lab(nodes=1, start=False), inputs.seeded()
    policy.populate(lab, 1000, rng)
    services.route_to_backends(lab)
    created = [services.create(lab, number, rng) for number in range(100)]
    trial = services.Trial(lab, created[0])
    times = defaultdict(lambda: defaultdict(list))
    for _ in range(_CHANGE_ROUNDS):
        for release, nodegate in PROGRAMS.items():
            start_without_tables(lab, lab.n1, nodegate)
            trial.until_served()
            times["Slice write to connection"][release] += trial.changes(60, lab.n1.agent.process)
            until_idle(lab.n1.agent.process, lab.api.process)
            for what, found in policy.enforcement_times(lab).items():
                times[f"{what.title()} write to enforced"][release] += found
    for what, samples in times.items():
        _compare(what, samples, "ms")
    lab.close()


def run():
    _packets()
    _changes()
