"""One manifest file as objects, with the API server's defaulting."""

import difflib
import functools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from nodegate.model import kinds
from nodegate.model.errors import Problem
from nodegate.model.objects import Labels, Object, Policy
from nodegate.sources.decoding import wire
from nodegate.sources.decoding.readers import READERS
from nodegate.sources.decoding.yaml_values import YamlError, parse_documents

from . import strict

MAX_FILE_BYTES = 16 << 20
SUFFIXES = (".yaml", ".yml", ".json")

_KINDS = {each.name: each for each in kinds.WATCHED}
_TEMPLATE = ("spec", "template")
_WORKLOADS = dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job"), _TEMPLATE) | {
    "ReplicationController": _TEMPLATE,
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
}
_PASTED = {b"\xc2\xa0": "non-breaking spaces", b"\n\t": "lines indented with tabs", b"\n```": "a Markdown fence"}
_NAME = re.compile(r"[^/\s]{1,253}")


class Entry(NamedTuple):
    kind: kinds.Kind
    found: Object
    line: int
    selector: Labels | None = None  # A Service's.
    is_template: bool = False


def read_file(path: Path) -> list[Entry]:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1) or b""
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from error
    return read_bytes(data, str(path))


def read_bytes(data: bytes, name: str) -> list[Entry]:
    if len(data) > MAX_FILE_BYTES:
        raise Problem(f"{name}: larger than {MAX_FILE_BYTES >> 20} MiB; split it")
    if not data:
        raise Problem(f"{name}:1: the file is empty, as a half-written one is; remove it, or put a comment in it")
    entries: list[Entry] = []
    line = 1
    try:
        for line, document in parse_documents(data):
            entries += _entries(document, line, "")
    except ValueError as error:
        line, problem = (error.line, error.problem) if isinstance(error, YamlError) else (line, str(error))
        hints = "".join(f"; the file holds {what}" for mark, what in _PASTED.items() if mark in b"\n" + data)
        raise Problem(f"{name}:{line}: {problem}{hints}") from error
    return entries


@functools.lru_cache(maxsize=256)
def _kind_meant(kind: str) -> str | None:
    """The kind that we read, of which this one is a misspelling."""
    known = {each.lower(): each for each in (*_KINDS, *_WORKLOADS, "List")}
    letters = re.sub(r"\W", "", unicodedata.normalize("NFKC", kind).lower())
    meant = known.get(letters) or (
        difflib.get_close_matches(letters, ["networkpolicy"], cutoff=0.88) and "NetworkPolicy"
    )
    return meant if meant and meant != kind else None


def _entries(document: Any, line: int, implied_kind: str) -> Iterator[Entry]:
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
            yield from _entries(item, line, kind.removesuffix("List"))
    elif kind == "NetworkPolicy" and not group.endswith(("projectcalico.org", "antrea.io")):
        yield _entry(kinds.POLICY, document, line)
    elif kind in _KINDS and group in ("", _KINDS[kind].group):
        yield _entry(_KINDS[kind], document, line)
    elif kind in _WORKLOADS:
        yield _template(document, _WORKLOADS[kind], line)
    elif "." not in group.removesuffix(".k8s.io") and (meant := _kind_meant(kind)):
        raise ValueError(f"unknown kind {kind!r}; did you mean {meant}?")


def _without_nulls(value: Any, name: str = "") -> Any:
    """To the API server a null field is an absent one, and a null label an empty one."""
    if isinstance(value, list):
        return [_without_nulls(each) for each in value]
    if not isinstance(value, dict):
        return value
    if name in ("labels", "matchLabels"):
        return {key: "" if each is None else each for key, each in value.items()}
    return {key: _without_nulls(each, key) for key, each in value.items() if each is not None}


def _entry(kind: kinds.Kind, document: dict[str, Any], line: int) -> Entry:
    metadata = document.get("metadata")
    try:
        if kind is kinds.POLICY:
            strict.check_policy(document)
        source = msgspec.convert(_without_nulls(document), READERS[kind].wire_type)
        _default(kind, source.metadata)
        found = READERS[kind].read(source)
        if isinstance(found, Policy) and found.problem:
            raise ValueError(found.problem)
    except (ValueError, msgspec.ValidationError) as error:
        name = metadata.get("name", "") if isinstance(metadata, dict) else ""
        raise ValueError(f"{kind.name} {name}: {error}") from error
    return Entry(kind, found, line, source.spec.selector if isinstance(source, wire.Service) else None)


def _default(kind: kinds.Kind, metadata: wire.Metadata) -> None:
    metadata.namespace = "" if kind in kinds.CLUSTER_WIDE else metadata.namespace or "default"
    if not _NAME.fullmatch(metadata.name) or not _NAME.fullmatch(metadata.namespace or "-"):
        raise ValueError("metadata needs a name, and no name may hold a slash or a space")
    metadata.uid = metadata.uid or metadata.key


def _template(document: dict[str, Any], path: tuple[str, ...], line: int) -> Entry:
    """A workload stands for one pod, under its own name."""
    template: Any = document
    for step in path:
        template = template.get(step) if isinstance(template, dict) else None
    own, inner = document.get("metadata"), (template.get("metadata") or {}) if isinstance(template, dict) else None
    if not isinstance(own, dict) or not isinstance(inner, dict):
        raise ValueError(f"{document.get('kind')} needs metadata and {'.'.join(path)}")
    metadata = own | {"labels": inner.get("labels"), "annotations": None}
    metadata["name"] = own.get("name") or own.get("generateName")
    metadata["ownerReferences"] = own.get("ownerReferences") or [{"name": metadata["name"], "controller": True}]
    return _entry(kinds.POD, {"metadata": metadata, "spec": template.get("spec")}, line)._replace(is_template=True)
