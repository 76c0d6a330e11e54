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
    """`code` is one of those in `plugin`."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class _Interface(msgspec.Struct):
    name: str = ""
    mac: str = ""
    sandbox: str = ""  # Empty for an interface on the host.


class _Ip(msgspec.Struct):
    address: str
    interface: int | None = None  # An index into the result's interfaces.


class _Result(msgspec.Struct):
    interfaces: list[_Interface] | None = None
    ips: list[_Ip] | None = None


class _ValidAttachment(msgspec.Struct):
    sandbox: str = msgspec.field(name="containerID")
    ifname: str = ""


class _Config(msgspec.Struct, rename="camel"):
    cni_version: str = ""
    name: str = ""
    prev_result: msgspec.Raw = msgspec.Raw(b"null")
    valid: list[_ValidAttachment] | None = msgspec.field(name="cni.dev/valid-attachments", default=None)


class _CachedResult(msgspec.Struct, rename="camel"):
    container_id: str
    if_name: str
    network_name: str
    cni_args: list[tuple[str, str]]
    result: _Result


class Wiring(NamedTuple):
    """What the earlier plugins of the chain have given the sandbox."""

    addresses: tuple[str, ...] = ()
    mac: str = ""
    host_interfaces: tuple[str, ...] = ()


class Request(NamedTuple):
    command: str
    network: str
    sandbox: str
    interface: str
    arguments: dict[str, str]
    wiring: Wiring
    result: bytes = b""  # Of the earlier plugins. ADD must print it unchanged.
    valid_attachments: frozenset[tuple[str, str]] = frozenset()  # For GC: sandboxes and interfaces.

    @property
    def pod_key(self) -> str:
        namespace = self.arguments.get("K8S_POD_NAMESPACE", "")
        name = self.arguments.get("K8S_POD_NAME", "")
        if not (_IDENTIFIER.fullmatch(namespace) and _IDENTIFIER.fullmatch(name)):
            raise CniError(plugin.BAD_ENVIRONMENT, "CNI_ARGS needs a valid K8S_POD_NAMESPACE and K8S_POD_NAME")
        return f"{namespace}/{name}"

    @property
    def pod_uid(self) -> str:
        return self.arguments.get("K8S_POD_UID", "")


def _wiring(result: _Result | None, interface_name: str) -> Wiring:
    if result is None:
        return Wiring()
    interfaces = result.interfaces or []
    own_indexes = [
        index for index, interface in enumerate(interfaces) if interface.sandbox and interface.name == interface_name
    ]
    ips = result.ips or []
    mac = ""
    if own_indexes:
        ips = [ip for ip in ips if ip.interface is None or ip.interface in own_indexes]
        mac = interfaces[own_indexes[0]].mac.lower()
    addresses = tuple(dict.fromkeys(nets.canonical(ip.address.partition("/")[0]) for ip in ips))
    if len(addresses) > _MAX_ADDRESSES:
        raise ValueError(f"a pod may have at most {_MAX_ADDRESSES} addresses")
    on_host = tuple(
        interface.name for interface in interfaces if not interface.sandbox and _INTERFACE.fullmatch(interface.name)
    )
    return Wiring(addresses, mac if _MAC.fullmatch(mac) else "", on_host)


def parse(fields: dict[str, str]) -> Request:
    """`fields` is what the plugin sends: its CNI_ variables, and the text of its configuration."""
    command, sandbox, interface, arguments = (fields.get(name, "") for name in plugin.VARIABLES)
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
    return Request(
        command=command,
        network=config.name,
        sandbox=sandbox,
        interface=interface,
        arguments=_parse_arguments(arguments),
        wiring=wiring,
        result=bytes(config.prev_result),
        valid_attachments=frozenset((attachment.sandbox, attachment.ifname) for attachment in config.valid or ()),
    )


def _parse_arguments(text: str) -> dict[str, str]:
    """CNI_ARGS is NAME=VALUE;NAME=VALUE."""
    arguments = {}
    for pair in text.split(";"):
        name, _, value = pair.partition("=")
        arguments[name] = value
    return arguments


def answer(fields: dict[str, str], outcome: bytes | CniError) -> bytes:
    """The line that the plugin expects: the digit of its exit code, and what it is to print."""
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
        sandbox = path.name.split("-")[-2]  # A file is named NETWORK-SANDBOX-INTERFACE.
        if sandbox in known_sandboxes:
            continue
        try:
            cached = msgspec.json.decode(path.read_bytes(), type=_CachedResult)
            wiring = _wiring(cached.result, cached.if_name)
        except OSError, msgspec.DecodeError, ValueError:
            continue
        if _IDENTIFIER.fullmatch(cached.container_id):
            yield Request(
                "ADD", cached.network_name, cached.container_id, cached.if_name, dict(cached.cni_args), wiring
            )


def pass_through(fields: dict[str, str]) -> bytes:
    """The answer while the policy job is off, to a chain that still names the plugin."""
    try:
        request = parse(fields)
    except CniError as error:
        return answer(fields, error)
    return answer(fields, request.result if request.command == "ADD" else b"")
