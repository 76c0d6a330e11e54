"""Decides which of the objects found MetalLB acts on, and reports those that are not converted."""

from collections.abc import Iterator
from typing import Any

from nodegate.model.errors import Problem

from .findings import Findings, Level
from .objects import CONVERTED_KINDS, GROUP, POOL, USUAL_NAMESPACE, Document

PEER = "BGPPeer"
COMMUNITY = "Community"
BFD_PROFILE = "BFDProfile"
LEGACY_POOL = "AddressPool"
CONFIG_MAP = "ConfigMap"

_STATUS_KINDS = ("ServiceL2Status", "ServiceBGPStatus", "ConfigurationState")
_FOR_THE_ROUTING_DAEMON = {
    PEER: "nodegate speaks no BGP: set this session up in the routing daemon",
    BFD_PROFILE: "nodegate speaks no BFD: set these timers in the routing daemon",
    COMMUNITY: "nodegate speaks no BGP: define these communities in the routing daemon",
}
_HOW_TO_UPGRADE = "rewrite it as IPAddressPools and advertisements, and import those"


def in_force(documents: list[Document], namespace: str | None, findings: Findings) -> list[Document]:
    """MetalLB's objects in its own namespace, once each, sorted by kind and name."""
    ours = [document for document in documents if _is_configuration(document, findings)]
    home = namespace or _home_namespace(ours)
    definitions: dict[tuple[str, str], list[Document]] = {}
    for document in ours:
        # As with kubectl, the flag supplies the namespace of an object that has none.
        if (document.namespace or namespace or "") == home:
            definitions.setdefault((document.kind, document.name), []).append(document)
        else:
            _report_elsewhere(document, home, findings)
    chosen = []
    for key in sorted(definitions):
        first, *repeats = definitions[key]
        places = ", ".join(repeat.origin for repeat in repeats)
        if any(_meaning(repeat) != _meaning(first) for repeat in repeats) and first.kind in CONVERTED_KINDS:
            findings.add(Level.ERROR, first, f"left out, since it is defined differently at {places}")
            continue
        if repeats:
            findings.add(Level.DIFFERS, first, f"it is defined again at {places}, and counts once")
        if first.kind in _FOR_THE_ROUTING_DAEMON:
            findings.add(Level.DIFFERS, first, _FOR_THE_ROUTING_DAEMON[first.kind])
        chosen += [first] if first.kind in CONVERTED_KINDS else [first, *repeats]
    return chosen


def _meaning(document: Document) -> object:
    return document.body.get("spec") or {}, document.section("metadata").get("labels") or {}


def _is_configuration(document: Document, findings: Findings) -> bool:
    api_version = str(document.body.get("apiVersion") or "")
    if document.kind == CONFIG_MAP:
        _report_config_map(document, findings)
    elif api_version.partition("/")[0] != GROUP:
        if document.kind in CONVERTED_KINDS or api_version.lower().startswith("metallb"):
            findings.add(Level.ERROR, document, f"left out, since its apiVersion is not {GROUP}/v1beta1")
    elif document.kind in CONVERTED_KINDS or document.kind in _FOR_THE_ROUTING_DAEMON:
        return True
    elif document.kind == LEGACY_POOL:
        findings.add(Level.ERROR, document, f"MetalLB's old AddressPool is not converted: {_HOW_TO_UPGRADE}")
    elif document.kind not in _STATUS_KINDS:
        findings.add(Level.ERROR, document, f"left out, since the kind is none of {', '.join(CONVERTED_KINDS)}")
    return False


def _report_config_map(document: Document, findings: Findings) -> None:
    data = document.section("data")
    if "address-pools" in str(data.get("config")):
        text = f"the configuration of MetalLB before 0.13 is not converted. If it is still in use, {_HOW_TO_UPGRADE}"
        findings.add(Level.DIFFERS, document, text)
    elif "excludel2.yaml" in data:
        text = "its excluded interfaces are not carried over. If one is on a pool's network, set the pool's interfaces"
        findings.add(Level.DIFFERS, document, text)
    elif document.name == "bgpextras":
        findings.add(Level.DIFFERS, document, "nodegate speaks no BGP: move these settings to the routing daemon")


def _home_namespace(documents: list[Document]) -> str:
    """MetalLB reads only the namespace that it runs in, and no object says which that is."""
    with_pools = {document.namespace for document in documents if document.kind == POOL}
    candidates = with_pools or {document.namespace for document in documents}
    if USUAL_NAMESPACE in candidates or not candidates:
        return USUAL_NAMESPACE
    if len(candidates) == 1:
        return candidates.pop()
    listed = ", ".join(sorted(namespace or "(none)" for namespace in candidates))
    raise Problem(f"MetalLB reads one namespace, and its objects are in {listed}: give the one with --namespace")


def _report_elsewhere(document: Document, home: str, findings: Findings) -> None:
    if document.namespace and home:
        text = f"left out, since MetalLB reads only its own namespace, taken to be {home}. --namespace names another"
        findings.add(Level.NARROWER, document, text)
    else:
        text = f"left out, since only some objects have a namespace. If all go to {home or document.namespace}"
        findings.add(Level.ERROR, document, f"{text}, say so with --namespace")


def community_aliases(documents: list[Document]) -> Iterator[tuple[str, str]]:
    """Yield each name that a Community defines, with its value."""
    for document in documents:
        aliases: Any = document.section("spec").get("communities")
        if document.kind == COMMUNITY and isinstance(aliases, list):
            for alias in aliases:
                if isinstance(alias, dict):
                    yield str(alias.get("name")), str(alias.get("value"))
