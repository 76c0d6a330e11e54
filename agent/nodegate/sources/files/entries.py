"""Turns one parsed document into objects, with the API server's defaulting. A faulty one raises ValueError."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from nodegate.model import kinds
from nodegate.model.objects import Labels, Object
from nodegate.model.policy import Policy
from nodegate.model.pools import Pool
from nodegate.sources.decoding import wire
from nodegate.sources.decoding.readers import READERS

from . import strict

_KINDS = {kind.name: kind for kind in kinds.WATCHED}
_STRICT_SPECS: dict[kinds.Kind, type[wire.Wire]] = {kinds.POLICY: wire.PolicySpec, kinds.POOL: wire.PoolSpec}
# For each kind of workload, the fields that lead to its pod template.
_TEMPLATE_PATHS = {
    "Deployment": ("spec", "template"),
    "ReplicaSet": ("spec", "template"),
    "ReplicationController": ("spec", "template"),
    "StatefulSet": ("spec", "template"),
    "DaemonSet": ("spec", "template"),
    "Job": ("spec", "template"),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
}
_GROUPS_WITH_OWN_NETWORK_POLICY = ("projectcalico.org", "antrea.io")
_MISSPELLING_SIMILARITY = 0.88
_NAME = re.compile(r"[^/\s]{1,253}")


class Entry(NamedTuple):
    """An object, and what only its file says of it."""

    kind: kinds.Kind
    found: Object
    line: int
    selector: Labels | None = None  # A Service's.
    is_template: bool = False  # Whether it is a pod that stands for a workload.


def entries_in(document: Any, line: int, implied_kind: str = "") -> Iterator[Entry]:
    """Kinds that nodegate does not read are skipped. The items of a PodList have the `implied_kind` Pod."""
    if not isinstance(document, dict):
        raise ValueError("a document must be a Kubernetes object, with apiVersion and kind")
    kind = document.get("kind") or implied_kind
    if not isinstance(kind, str) or not kind:
        if document.keys() & {"spec", "metadata", "items"}:
            raise ValueError("the object has no kind")
        return  # Such as a chart's values.
    group = str(document.get("apiVersion") or "").rpartition("/")[0]
    if kind.endswith("List") and isinstance(document.get("items"), list):
        for item in document["items"]:
            yield from entries_in(item, line, kind.removesuffix("List"))
    elif kind == "NetworkPolicy" and not group.endswith(_GROUPS_WITH_OWN_NETWORK_POLICY):
        yield _entry(kinds.POLICY, document, line)
    elif kind in _KINDS and group in ("", _KINDS[kind].group):
        yield _entry(_KINDS[kind], document, line)
    elif kind in _TEMPLATE_PATHS:
        yield _template_entry(document, _TEMPLATE_PATHS[kind], line)
    elif _is_built_in(group) or group == kinds.POOL.group:
        meant = _kind_meant(kind)
        if meant and meant != kind:
            raise ValueError(f"unknown kind {kind!r}; did you mean {meant}?")


def _is_built_in(group: str) -> bool:
    return "." not in group.removesuffix(".k8s.io")


@functools.lru_cache(maxsize=256)
def _kind_meant(kind: str) -> str | None:
    """The kind that we read, of which this may be a misspelling. A skipped policy does most harm, so it gets leeway."""
    letters = re.sub(r"\W", "", unicodedata.normalize("NFKC", kind).lower())
    for known in (*_KINDS, *_TEMPLATE_PATHS, "List"):
        if letters == known.lower():
            return known
    if difflib.get_close_matches(letters, ["networkpolicy"], cutoff=_MISSPELLING_SIMILARITY):
        return "NetworkPolicy"
    return None


def _entry(kind: kinds.Kind, document: dict[str, Any], line: int) -> Entry:
    try:
        if kind in _STRICT_SPECS:
            strict.check_fields(document, _STRICT_SPECS[kind])
        source = msgspec.convert(without_nulls(document), READERS[kind].wire_type)
        _complete_metadata(kind, source.metadata)
        value = READERS[kind].read(source)
        if isinstance(value, Policy | Pool) and value.problem:
            raise ValueError(value.problem)
        if isinstance(value, Pool) and value.bad_ranges:
            raise ValueError(value.bad_ranges[0])
    except (ValueError, msgspec.ValidationError) as error:
        metadata = document.get("metadata")
        name = metadata.get("name", "") if isinstance(metadata, dict) else ""
        raise ValueError(f"{kind.name} {name}: {error}") from error
    selector = source.spec.selector if isinstance(source, wire.Service) else None
    return Entry(kind, value, line, selector)


def without_nulls(value: Any, field_name: str = "") -> Any:
    """To the API server a null field is an absent one, and a null label an empty one."""
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    if field_name in ("labels", "matchLabels"):
        return {key: "" if label is None else label for key, label in value.items()}
    return {key: without_nulls(field, key) for key, field in value.items() if field is not None}


def _complete_metadata(kind: kinds.Kind, metadata: wire.Metadata) -> None:
    if kind in kinds.CLUSTER_WIDE:
        metadata.namespace = ""
    elif not metadata.namespace:
        metadata.namespace = "default"
    if not _NAME.fullmatch(metadata.name) or (metadata.namespace and not _NAME.fullmatch(metadata.namespace)):
        raise ValueError("metadata needs a name, and no name may hold a slash or a space")
    metadata.uid = metadata.uid or metadata.key


def _template_entry(workload: dict[str, Any], path: tuple[str, ...], line: int) -> Entry:
    """A workload stands for one pod, under its own name."""
    template: Any = workload
    for field in path:
        template = template.get(field) if isinstance(template, dict) else None
    metadata = workload.get("metadata")
    template_metadata = (template.get("metadata") or {}) if isinstance(template, dict) else None
    if not isinstance(metadata, dict) or not isinstance(template_metadata, dict):
        raise ValueError(f"{workload.get('kind')} needs metadata and {'.'.join(path)}")
    name = metadata.get("name") or metadata.get("generateName")
    pod_metadata = metadata | {
        "name": name,
        "labels": template_metadata.get("labels"),
        "annotations": None,
        "ownerReferences": metadata.get("ownerReferences") or [{"name": name, "controller": True}],
    }
    pod = {"metadata": pod_metadata, "spec": template.get("spec")}
    return _entry(kinds.POD, pod, line)._replace(is_template=True)
