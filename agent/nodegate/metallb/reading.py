"""Reads one IPAddressPool or advertisement. A faulty one raises ValueError."""

import dataclasses
import re
from collections.abc import Iterable

import msgspec

from nodegate.model import names, nets
from nodegate.model.assignment import Mode
from nodegate.model.label_selector import Selector
from nodegate.model.pools import parse_range
from nodegate.sources.decoding import selectors as wire_selectors
from nodegate.sources.decoding import wire as core_wire
from nodegate.sources.files import strict
from nodegate.sources.files.entries import without_nulls

from . import selectors, wire
from .findings import Findings, Level
from .objects import L2_ADVERTISEMENT, Advertisement, Document, Pool
from .selectors import Selectors

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_LABEL_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_OBJECT_NAME = re.compile(rf"(?=.{{1,253}}\Z){_DNS_NAME}")
_LABEL_KEY = re.compile(rf"((?=[^/]{{1,253}}/){_DNS_NAME}/)?{_LABEL_WORD}", re.ASCII)
_LABEL_VALUE = re.compile(rf"({_LABEL_WORD})?", re.ASCII)
_INTERFACE_NAME = re.compile(r"[^\s/:]{1,15}")
_KUBECTL_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"


def read_pool(document: Document, findings: Findings) -> Pool:
    source = _decode(document, wire.Pool)
    spec = source.spec
    if not spec.addresses:
        raise ValueError("spec.addresses is empty")
    allocation = spec.service_allocation or wire.ServiceAllocation()
    namespace_selectors = _selectors(allocation.namespace_selectors)
    if allocation.namespaces:
        namespace_selectors = (
            _checked(selectors.having(names.NAMESPACE_NAME, *allocation.namespaces)),
            *namespace_selectors,
        )
    service_selectors = _selectors(allocation.service_selectors)
    priority = allocation.priority if allocation.priority > 0 else None
    if spec.service_allocation and not (priority or namespace_selectors or service_selectors):
        # MetalLB tries a pool with any serviceAllocation before those with none. A selector has that effect here.
        service_selectors = selectors.EVERYTHING
    ranges = tuple(dict.fromkeys(map(_range, spec.addresses)))

    if allocation.priority < 0:
        text = f"MetalLB gives the negative priority {allocation.priority} no definite place, so it is left unset"
        findings.add(Level.DIFFERS, document, text)
    metadata = source.metadata
    if uncopied := sorted({*(metadata.labels or ()), *(metadata.annotations or ())} - {_KUBECTL_ANNOTATION}):
        findings.add(Level.DIFFERS, document, f"its labels and annotations are not copied: {', '.join(uncopied)}")
    return Pool(
        document=document,
        labels=metadata.labels or {},
        ranges=ranges,
        auto_assign=spec.auto_assign,
        avoid_buggy_ips=spec.avoid_buggy_ips,
        priority=priority,
        namespace_selectors=namespace_selectors,
        service_selectors=service_selectors,
        has_unknown_field=_reports_unknown_field(document, findings),
    )


def _reports_unknown_field(pool: Document, findings: Findings) -> bool:
    try:
        strict.check_fields(pool.body, wire.PoolSpec)
    except ValueError as error:
        findings.add(Level.ERROR, pool, f"announced nowhere, since this may be a restriction: {error}")
        return True
    return False


def _range(text: str) -> nets.Range:
    try:
        return parse_range(text)
    except ValueError as error:
        hint = "" if text.isascii() else "; it holds a character outside ASCII, such as a long dash"
        raise ValueError(f"spec.addresses: {error}{hint}") from error


def read_advertisement(document: Document, findings: Findings) -> Advertisement:
    """An unknown field is a fault: without a misspelt restriction, an advertisement would apply to everything."""
    body = document.body | {"spec": document.body.get("spec") or {}}  # It needs no spec.
    if document.kind == L2_ADVERTISEMENT:
        strict.check_fields(body, wire.L2Spec)
        return _layer2(document, _decode(document, wire.L2Advertisement).spec, findings)
    strict.check_fields(body, wire.BgpSpec)
    return _bgp(document, _decode(document, wire.BgpAdvertisement).spec, findings)


def _layer2(document: Document, spec: wire.L2Spec, findings: Findings) -> Advertisement:
    advertisement = _common_part(document, spec, Mode.LAYER2)
    if spec.preferred_node_selectors:
        text = "preferredNodeSelectors is not carried over, so any node that it permits may be the one that answers"
        findings.add(Level.DIFFERS, document, text)
    if not spec.interfaces:
        return advertisement
    possible = frozenset(filter(_INTERFACE_NAME.fullmatch, spec.interfaces))
    for name in set(spec.interfaces) - possible:
        findings.add(Level.DIFFERS, document, f"the interface {name!r} is left out, since Linux allows no such name")
    return dataclasses.replace(advertisement, interfaces=possible)


def _bgp(document: Document, spec: wire.BgpSpec, findings: Findings) -> Advertisement:
    advertisement = _common_part(document, spec, Mode.ROUTED)
    defaults = wire.BgpSpec()
    attributes = {
        "aggregationLength": (spec.aggregation_length, defaults.aggregation_length),
        "aggregationLengthV6": (spec.aggregation_length_v6, defaults.aggregation_length_v6),
        "localPref": (spec.local_pref, defaults.local_pref),
        "asPathPrepend": (spec.as_path_prepend, defaults.as_path_prepend),
        "communities": (" ".join(spec.communities), ""),
        "peers": (" ".join(spec.peers), ""),
    }
    if in_use := [f"{name} {value}" for name, (value, default) in attributes.items() if value != default]:
        findings.add(Level.DIFFERS, document, f"set these in the routing daemon's export filter: {', '.join(in_use)}")
    return dataclasses.replace(advertisement, peers=spec.peers, communities=spec.communities)


def _common_part(document: Document, spec: wire.AdvertisementSpec, mode: Mode) -> Advertisement:
    return Advertisement(
        document=document,
        mode=mode,
        pool_names=spec.ip_address_pools,
        pool_selectors=_selectors(spec.ip_address_pool_selectors),
        nodes=selectors.or_all(_selectors(spec.node_selectors)),
        selects_services=bool(_selectors(spec.service_selectors)),
    )


def _decode[Source](document: Document, wire_type: type[Source]) -> Source:
    try:
        source = msgspec.convert(without_nulls(document.body), wire_type)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error
    if not _OBJECT_NAME.fullmatch(document.name):
        raise ValueError("metadata.name must be a DNS name in lower case")
    return source


def _selectors(sources: Iterable[core_wire.Selector]) -> Selectors:
    return tuple(_checked(wire_selectors.read(source)) for source in sources)


def _checked(selector: Selector) -> Selector:
    """MetalLB refuses a malformed label. Under NotIn or DoesNotExist, one would match everything."""
    for requirement in selector.requirements:
        if not _LABEL_KEY.fullmatch(requirement.key):
            raise ValueError(f"{requirement.key!r} is not a label's key")
        for value in requirement.values:
            if not _LABEL_VALUE.fullmatch(value):
                raise ValueError(f"{value!r} is not a value that the label {requirement.key} can have")
    return selector
