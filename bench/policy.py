"""Policy in a large cluster, and in one a tenth of its size."""

import os
import select
import signal
import socket
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from integration.lab.cluster import Lab
from nodegate.cni import bundle, removal
from nodegate.demo.traffic import connect
from tests import objects

from . import inputs
from .measure import cpu_seconds, memory, show, spread, timed, until_idle

_IDLE_SECONDS = 20


def populate(lab, pods, rng):
    """Ten apps of ten pods in each namespace, and a policy for each app. The pods are on nodes with no agent."""
    namespaces = [lab.add_namespace({"team": f"t{number % 5}"}) for number in range(pods // 100)]

    def create(number):
        key = f"{namespaces[number // 100]}/p{number}"
        body = lab.api.create(inputs.pod(key, f"far{number % 90}", f"a{number % 10}"))
        lab.api.set_status(body, inputs.running(f"10.42.{10 + number // 250}.{number % 250 + 2}"))
        return {"apiVersion": "v1", "kind": "Pod", "metadata": objects.meta(key)}  # Enough to patch it later.

    def rule(peers_field):
        team = {"namespaceSelector": {"matchLabels": {"team": f"t{rng.randrange(5)}"}}}
        peers = [objects.pods(app=f"a{rng.randrange(10)}"), team | objects.pods(app=f"a{rng.randrange(5)}")]
        return [{peers_field: peers, "ports": [{"port": rng.choice((8080, "http"))}]}]

    keys = [(f"{namespace}/a{app}", {"app": f"a{app}"}) for namespace in namespaces for app in range(10)]
    policies = [objects.policy(key, selects, ingress=rule("from"), egress=rule("to")) for key, selects in keys]
    inputs.in_parallel(lab.api.create, policies)
    return namespaces, inputs.in_parallel(create, range(pods))


def install_plugin(lab):
    folder = lab.network.folder / "bin"
    bundle.install(removal.Folders(lab.n1.run_dir, folder, folder, None))
    return folder / "nodegate-cni"


def wired(lab, plugin, name, **options):
    pod = lab.declare(name, **options).wire()
    pod.plugin = plugin
    return pod


def add(pod):
    assert pod.call_nodegate("ADD").returncode == 0


def _adds(lab, plugin, size):
    lab.policy("far", {"app": "far"}, ingress=[{"from": [objects.pods(role="job")]}])
    lab.pod("far", lab.n2)
    python, bare, times = os.path.realpath(sys.executable), [], {"local": [], "job": []}
    for number in range(25):
        for role, found in times.items():
            pod = wired(lab, plugin, f"{role}-{number}", labels={"role": role})
            time.sleep(0.1)
            bare.append(timed(lab.n1.attempt, python, "-I", "-S", "-c", ""))
            found.append(timed(add, pod))
    base = statistics.median(bare)
    for role, what in (("local", "ADD"), ("job", "ADD with a wait on another node")):
        show(
            f"{size}: {what}", f"{spread(times[role])}; {statistics.median(times[role]) / base:.1f} times {base:.1f} ms"
        )
    for pod in list(lab.sandboxes):
        if pod.key.startswith((lab.key("local-"), lab.key("job-"))):
            lab.remove(pod)


def enforcement_times(lab):
    server, client = lab.pod("server", serves=()), lab.pod("client")
    times = {"policy": [], "label": []}
    with (
        server.socket(socket.AF_INET, socket.SOCK_DGRAM) as sink,
        connect(client, server.addresses[4], 9, "udp") as sock,
    ):
        sink.bind(("", 9))

        def write(what, allowed):
            if what == "label":
                lab.api.patch(client.object, {"metadata": {"labels": {"app": "client" if allowed else "other"}}})
            else:
                rule = {"from": [objects.pods(app="client" if allowed else "other")]}
                lab.api.put(objects.policy(lab.key("server"), {"app": "server"}, ingress=[rule]))
            while True:
                sock.send(b".")
                readable, _, _ = select.select([sink], [], [], 0)
                arrived = bool(readable)
                if arrived:
                    sink.recv(1)
                if arrived == allowed:
                    return
                time.sleep(0.0002)

        for what, found in times.items():
            for number in range(200):
                found.append(timed(write, what, bool(number % 2)))
                time.sleep(0.02)
    lab.remove(server)
    lab.remove(client)
    return times


def _events(lab, far_pods, size):
    """The agent is stopped while events queue, so that its CPU time is theirs alone."""
    agent = lab.n1.agent
    until_idle(agent.process)
    transactions, cpu = agent.metric("transactions_total"), cpu_seconds(agent.process)
    unwatched = far_pods[-1000:]
    agent.process.send_signal(signal.SIGSTOP)
    inputs.in_parallel(lambda pod: lab.api.patch(pod, {"metadata": {"labels": {"build": "2"}}}), unwatched)
    agent.process.send_signal(signal.SIGCONT)
    lab.settle()
    rate = len(unwatched) / (cpu_seconds(agent.process) - cpu)
    show(
        f"{size}: pod events a CPU second",
        f"{rate:.0f}, with {agent.metric('transactions_total') - transactions:.0f} transactions",
    )


def _size(pods):
    lab, rng, size = Lab(start=False), inputs.seeded(), f"{pods} pods"
    namespaces, far_pods = populate(lab, pods, rng)
    plugin = install_plugin(lab)
    lab.restart_agents()
    checked_up = time.monotonic() + 35  # The first check-up's CPU time must not count as the events' or as idle.
    local = [
        wired(lab, plugin, f"{rng.choice(namespaces)}/local{number}", labels={"app": f"a{number % 10}"})
        for number in range(pods * 11 // 1000)
    ]
    until_idle(lab.n1.agent.process, lab.api.process)
    with ThreadPoolExecutor(len(local)) as pool:
        show(f"{size}: {len(local)} ADDs at once", f"{timed(lambda: list(pool.map(add, local))):.0f} ms")
    assert len(lab.n1.agent.status()["pods"]) == len(local)
    until_idle(lab.n1.agent.process, lab.api.process)
    _adds(lab, plugin, size)
    for what, times in enforcement_times(lab).items():
        show(f"{size}: {what} write to enforced", spread(times))
    time.sleep(max(0, checked_up - time.monotonic()))
    _events(lab, far_pods, size)
    process = lab.n1.agent.process
    cpu = cpu_seconds(process)
    time.sleep(_IDLE_SECONDS)
    idle_percent = 100 * (cpu_seconds(process) - cpu) / _IDLE_SECONDS
    show(f"{size}: memory; idle CPU", f"{memory(process):.0f} MiB; {idle_percent:.2f}% of a core")
    question = ("explain", *lab.flags, local[0].key, local[1].key, "8080")
    for arguments in (
        ("--version",),
        ("status",),
        question,
        ("matrix", *lab.flags, "-o", "json"),
        ("doctor", *lab.flags),
    ):
        show(f"{size}: nodegate {arguments[0]}", f"{min(timed(lab.command, *arguments) for _ in range(2)):.0f} ms")
    lab.close()


def run():
    for pods in (1000, 10000):
        _size(pods)
