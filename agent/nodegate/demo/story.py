"""The demo: the real agent and the real bridge plugin on one throwaway node, and real packets."""

from pathlib import Path
from typing import NamedTuple

from .agents import AgentProcess
from .network import Network
from .pods import Sandbox
from .traffic import Answer, Failure, Servers, probe

_MANIFESTS_IN_THE_WHEEL = Path(__file__).parents[1] / "demo_manifests"
_MANIFESTS_IN_A_CHECKOUT = Path(__file__).parents[3] / "examples/demo"
_DENIED_SECONDS = 0.7  # How long to wait for an answer that should not come. TCP's first retry would be at 1 s.


class Trial(NamedTuple):
    tried: str
    expected: str
    seen: str


def _manifests() -> Path:
    return _MANIFESTS_IN_THE_WHEEL if _MANIFESTS_IN_THE_WHEEL.is_dir() else _MANIFESTS_IN_A_CHECKOUT


def _server_noting_retries(answer: Answer) -> str:
    return f"{answer.server}, on a retry" if answer.resent else answer.server


def trials() -> list[Trial]:
    network = Network()
    node = network.add_node()
    client = network.add_client()
    stranger = network.add_client()  # It is outside the source ranges of the Service `web`.
    servers = Servers()
    agent = AgentProcess(node, "--manifests", _manifests()).start()

    def start_pod(name: str) -> Sandbox:
        return Sandbox(node, f"demo/{name}").add()

    def start_server(name: str, port: int, protocol: str = "tcp") -> Sandbox:
        pod = start_pod(name)
        servers.serve(pod, name, port, protocol)
        return pod

    start_server("dns-udp", 5353, "udp")
    start_server("dns-tcp", 5353)
    web = start_server("web", 8080)
    db_address = start_server("db", 5432).addresses[4]
    servers.serve(client, "outside", 9000, "udp")
    node_ipv4, node_ipv6, client_ipv4 = node.addresses[4], node.addresses[6], client.addresses[4]

    results = [
        Trial("Load balancer, 53/UDP", "dns-udp", probe(client, node_ipv4, 53, "udp").server),
        Trial("Load balancer, 53/TCP beside it", "dns-tcp", probe(client, node_ipv4, 53).server),
        Trial("Load balancer over IPv6", "web", probe(client, node_ipv6, 80).server),
        Trial("The address that a Local pod sees", client_ipv4, probe(client, node_ipv4, 80).client),
        Trial(
            "A client outside the source ranges",
            Failure.SILENT,
            probe(stranger, node_ipv4, 80, seconds=_DENIED_SECONDS).server,
        ),
        Trial(
            "An allowed job's first connection", "db", _server_noting_retries(probe(start_pod("job"), db_address, 5432))
        ),
        Trial(
            "Another pod, to the same database",
            Failure.SILENT,
            probe(web, db_address, 5432, seconds=_DENIED_SECONDS).server,
        ),
        Trial("An open pod's packet to the outside", "outside", probe(web, client_ipv4, 9000, "udp").server),
    ]
    servers.heard.clear()
    probe(start_pod("quarantined"), client_ipv4, 9000, "udp", _DENIED_SECONDS)
    results.append(Trial("A denied pod's first packet", "0 arrive", f"{len(servers.heard)} arrive"))
    agent.stop()
    return results
