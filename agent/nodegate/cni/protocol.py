"""CNI requests and results, as the agent reads them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from nodegate.model import nets

from . import plugin

_IDENTIFIER = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")
_INTERFACE = re.compile(r"[A-Za-z0-9_.@-]{1,15}")
_MAC = re.compile(r"([0-9a-f]{2}:){5}[0-9a-f]{2}")
_MAX_ADDRESSES = 4


class CniError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class _Interface(msgspec.Struct):
    name: str = ""
    mac: str = ""
    sandbox: str = ""


class _Ip(msgspec.Struct):
    address: str
    interface: int | None = None


class _Result(msgspec.Struct):
    interfaces: list[_Interface] | None = None
    ips: list[_Ip] | None = None


class _Valid(msgspec.Struct):
    sandbox: str = msgspec.field(name="containerID")
    ifname: str = ""


class _Config(msgspec.Struct, rename="camel"):
    cni_version: str = ""
    name: str = ""
    prev_result: msgspec.Raw = msgspec.Raw(b"null")
    valid: list[_Valid] | None = msgspec.field(name="cni.dev/valid-attachments", default=None)


class _Cached(msgspec.Struct, rename="camel"):
    container_id: str
    if_name: str
    network_name: str
    cni_args: list[tuple[str, str]]
    result: _Result


class Wiring(NamedTuple):
    addresses: tuple[str, ...] = ()
    mac: str = ""
    host_links: tuple[str, ...] = ()


class Request(NamedTuple):
    command: str
    network: str
    sandbox: str
    interface: str
    arguments: dict[str, str]
    wiring: Wiring
    result: bytes = b""
    valid: frozenset[tuple[str, str]] = frozenset()  # For GC: sandboxes and interfaces.

    @property
    def pod_key(self) -> str:
        parts = [self.arguments.get(each, "") for each in ("K8S_POD_NAMESPACE", "K8S_POD_NAME")]
        if not all(map(_IDENTIFIER.fullmatch, parts)):
            raise CniError(plugin.BAD_ENVIRONMENT, "CNI_ARGS needs a valid K8S_POD_NAMESPACE and K8S_POD_NAME")
        return "/".join(parts)

    @property
    def pod_uid(self) -> str:
        return self.arguments.get("K8S_POD_UID", "")


def _wiring(result: _Result | None, interface: str) -> Wiring:
    interfaces = (result and result.interfaces) or []
    own = [number for number, each in enumerate(interfaces) if each.sandbox and each.name == interface]
    ips = (each for each in (result and result.ips) or () if not own or each.interface in (None, *own))
    addresses = tuple(dict.fromkeys(nets.canonical(each.address.partition("/")[0]) for each in ips))
    if len(addresses) > _MAX_ADDRESSES:
        raise ValueError(f"a pod may have at most {_MAX_ADDRESSES} addresses")
    mac = interfaces[own[0]].mac.lower() if own else ""
    host_links = tuple(each.name for each in interfaces if not each.sandbox and _INTERFACE.fullmatch(each.name))
    return Wiring(addresses, mac if _MAC.fullmatch(mac) else "", host_links)


def parse(fields: dict[str, str]) -> Request:
    command, sandbox, interface, arguments = (fields.get(each, "") for each in plugin.VARIABLES)
    try:
        config = msgspec.json.decode(fields.get("config", ""), type=_Config)
        wiring = _wiring(msgspec.json.decode(config.prev_result, type=_Result | None), interface)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise CniError(plugin.BAD_JSON, f"cannot read the configuration: {error}") from error
    if config.cni_version not in plugin.VERSIONS:
        raise CniError(plugin.BAD_VERSION, f"cniVersion must be one of {', '.join(plugin.VERSIONS)}")
    if command not in ("GC", "STATUS") and not (_IDENTIFIER.fullmatch(sandbox) and _INTERFACE.fullmatch(interface)):
        raise CniError(plugin.BAD_ENVIRONMENT, "CNI_CONTAINERID or CNI_IFNAME is missing or malformed")
    if command in ("ADD", "CHECK") and not wiring.addresses:
        raise CniError(plugin.BAD_CONFIG, "prevResult has no address: chain nodegate-cni after the main plugin")
    named = dict(each.partition("=")[::2] for each in arguments.split(";"))
    valid = frozenset((each.sandbox, each.ifname) for each in config.valid or ())
    return Request(command, config.name, sandbox, interface, named, wiring, bytes(config.prev_result), valid)


def answer(fields: dict[str, str], outcome: bytes | CniError) -> bytes:
    """The line that the plugin expects."""
    if isinstance(outcome, bytes):
        return b"0" + outcome.replace(b"\n", b" ") + b"\n"
    try:
        version = msgspec.json.decode(fields.get("config", ""), type=_Config).cni_version
    except msgspec.DecodeError, ValueError, RecursionError:
        version = plugin.VERSIONS[-1]
    error: dict[str, Any] = {"cniVersion": version, "code": outcome.code, "msg": f"nodegate: {outcome}"}
    return b"1" + msgspec.json.encode(error) + b"\n"


def cached_results(folder: Path, known_sandboxes: set[str]) -> Iterator[Request]:
    """The runtime's own record of each ADD, from libcni's cache."""
    for path in sorted(folder.glob("*-eth0")):
        if path.name.split("-")[-2] in known_sandboxes:
            continue
        try:
            found = msgspec.json.decode(path.read_bytes(), type=_Cached)
            wiring = _wiring(found.result, found.if_name)
        except OSError, msgspec.DecodeError, ValueError:
            continue
        if _IDENTIFIER.fullmatch(found.container_id):
            yield Request("ADD", found.network_name, found.container_id, found.if_name, dict(found.cni_args), wiring)


def pass_through(fields: dict[str, str]) -> bytes:
    """The answer while the policy job is off, to a chain that still names the plugin."""
    try:
        request = parse(fields)
    except CniError as error:
        return answer(fields, error)
    return answer(fields, request.result if request.command == "ADD" else b"")
