"""Reads the environment variables that ServiceLB gives to a klipper-lb container."""

from collections.abc import Mapping

from nodegate.model import nets
from nodegate.model.errors import Problem
from nodegate.model.objects import Port
from nodegate.services.backends import Backend
from nodegate.services.frontends import ANY_NODE_ADDRESS, Frontend, FrontendKey
from nodegate.sources.decoding import read_core

_HIGHEST_PORT = 65535


def read_frontends(environment: Mapping[str, str]) -> list[Frontend]:
    """One frontend for each IP family that has a destination."""
    try:
        protocol = read_core.protocol(environment.get("DEST_PROTO", "").upper())
        port = Port(protocol, _port_number(environment, "SRC_PORT"))
        source_ranges = nets.parse_list(_words(environment, "SRC_RANGES")) or None
        addresses = _words(environment, "DEST_IPS") or _words(environment, "DEST_IP")
        backends = {Backend(nets.canonical(address), _port_number(environment, "DEST_PORT")) for address in addresses}
    except ValueError as error:
        raise Problem(str(error)) from error
    if not backends:
        raise Problem("DEST_IPS names no address")
    frontends = []
    for version in nets.VERSIONS:
        if in_family := sorted(backend for backend in backends if nets.version(backend.address) == version):
            key = FrontendKey(version, ANY_NODE_ADDRESS, port)
            frontends.append(Frontend("klipper", key, tuple(in_family), source_ranges=source_ranges))
    return frontends


def _words(environment: Mapping[str, str], name: str) -> list[str]:
    return environment.get(name, "").replace(",", " ").split()


def _port_number(environment: Mapping[str, str], name: str) -> int:
    text = environment.get(name, "").strip()
    if not (text.isdecimal() and 0 < int(text) <= _HIGHEST_PORT):
        raise ValueError(f"{name} must be a port number, not {text!r}")
    return int(text)
