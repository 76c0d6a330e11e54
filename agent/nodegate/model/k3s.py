"""What k3s's servers say of themselves: each writes its command line, with its configuration files, into its Node."""

import functools
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import msgspec

from . import names
from .objects import MAX_PORT, Node

_DEFAULT_API_PORT = 6443


class Server(NamedTuple):
    """The flags of `k3s server` that concern nodegate."""

    disables_network_policy: bool
    disables_servicelb: bool
    disables_cloud_controller: bool
    api_port: int


def servers(nodes: Iterable[Node]) -> dict[str, Server]:
    """By the node's name."""
    return {node.key: server for node in nodes if (server := read_server(node.k3s_arguments))}


def has_abandoned_servicelb(nodes: Iterable[Node]) -> bool:
    """k3s's cloud controller deletes ServiceLB's DaemonSets, and with both flags that controller does not start."""
    found = servers(nodes).values()
    return bool(found) and all(server.disables_servicelb and server.disables_cloud_controller for server in found)


def servicelb_removal(namespace: str) -> str:
    """The command that deletes ServiceLB's DaemonSets."""
    return f"kubectl -n {namespace} delete daemonset -l {names.SERVICELB}/svcname"


@functools.lru_cache(maxsize=64)
def read_server(annotation: str) -> Server | None:
    """None for a node that runs `k3s agent`, or no k3s."""
    try:
        arguments = msgspec.json.decode(annotation, type=list[str])
    except msgspec.DecodeError:
        return None
    if arguments[:1] != ["server"]:
        return None
    disabled = {part.strip() for value in _values(arguments, "disable") for part in value.split(",")}
    ports = [int(value) for value in _values(arguments, "https-listen-port") if value.isdecimal() and len(value) <= 5]
    return Server(
        disables_network_policy=_is_set(arguments, "disable-network-policy"),
        disables_servicelb="servicelb" in disabled,
        disables_cloud_controller=_is_set(arguments, "disable-cloud-controller"),
        api_port=ports[-1] if ports and ports[-1] <= MAX_PORT else _DEFAULT_API_PORT,
    )


def _values(arguments: list[str], flag: str) -> list[str]:
    """The word after each use of a flag. k3s takes one dash too, and records `--flag=value` as two words."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    return [next_word for word, next_word in pairwise([*words, ""]) if word in (f"--{flag}", f"-{flag}")]


def _is_set(arguments: list[str], flag: str) -> bool:
    """The last use wins."""
    values = _values(arguments, flag)
    return bool(values) and values[-1].lower() not in ("false", "f", "0")
