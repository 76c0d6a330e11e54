"""The demo: the real agent and the real bridge plugin on one throwaway node, and real packets."""

from pathlib import Path

from .agents import AgentProcess
from .network import Network
from .pods import Sandbox
from .traffic import SILENT, Answer, Servers, probe

# The wheel carries a copy of the checkout's examples.
_MANIFESTS = (Path(__file__).parents[1] / "demo_manifests", Path(__file__).parents[3] / "examples/demo")
_PATIENCE = 0.7  # Less than TCP's first retry.


def _first_try(answer: Answer) -> str:
    return f"{answer.server}, on a retry" if answer.resent else answer.server


def trials() -> list[tuple[str, str, str]]:
    """What was tried, what was expected and what was seen."""
    network, servers = Network(), Servers()
    node, client, stranger = network.add_node(), network.add_client(), network.add_client()
    agent = AgentProcess(node, "--manifests", next(filter(Path.is_dir, _MANIFESTS))).start()

    def start(name: str, port: int = 0, protocol: str = "tcp") -> Sandbox:
        pod = Sandbox(node, f"demo/{name}").add()
        if port:
            servers.serve(pod, name, port, protocol)
        return pod

    start("dns-udp", 5353, "udp"), start("dns-tcp", 5353)
    web, db = start("web", 8080), start("db", 5432).addresses[4]
    servers.serve(client, "outside", 9000, "udp")
    own = node.addresses
    results = [
        ("Load balancer, 53/UDP", "dns-udp", probe(client, own[4], 53, "udp").server),
        ("Load balancer, 53/TCP beside it", "dns-tcp", probe(client, own[4], 53).server),
        ("Load balancer over IPv6", "web", probe(client, own[6], 80).server),
        ("The address that a Local pod sees", client.addresses[4], probe(client, own[4], 80).client),
        ("A client outside the source ranges", SILENT, probe(stranger, own[4], 80, seconds=_PATIENCE).server),
        ("An allowed job's first connection", "db", _first_try(probe(start("job"), db, 5432))),
        ("Another pod, to the same database", SILENT, probe(web, db, 5432, seconds=_PATIENCE).server),
        ("An open pod's packet to the outside", "outside", probe(web, client.addresses[4], 9000, "udp").server),
    ]
    servers.heard.clear()
    probe(start("quarantined"), client.addresses[4], 9000, "udp", _PATIENCE)
    results.append(("A denied pod's first packet", "0 arrive", f"{len(servers.heard)} arrive"))
    agent.stop()
    return results
