"""Finds misspelt fields in a policy or a pool. Ignoring one would widen it, or put it in another namespace."""

import difflib
from collections.abc import Iterable
from functools import cache
from typing import Any

import msgspec.inspect as types

from nodegate.sources.decoding import wire

_TOP_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")
_METADATA_FIELDS = (
    "name",
    "generateName",
    "namespace",
    "selfLink",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "labels",
    "annotations",
    "ownerReferences",
    "finalizers",
    "managedFields",
)


def check_fields(document: dict[str, Any], spec_type: type[wire.Wire]) -> None:
    _check_keys(document, _TOP_FIELDS, "")
    if isinstance(document.get("metadata"), dict):
        _check_keys(document["metadata"], _METADATA_FIELDS, "metadata.")
    if document.get("spec") is None:
        raise ValueError("it has no spec")
    _check(document["spec"], _describe(spec_type), "spec")


@cache
def _describe(spec_type: type[wire.Wire]) -> types.Type:
    return types.type_info(spec_type)


def _check(value: Any, expected: types.Type, path: str) -> None:
    if isinstance(expected, types.UnionType):
        for alternative in expected.types:
            _check(value, alternative, path)
    elif isinstance(expected, types.ListType) and isinstance(value, list):
        for number, item in enumerate(value):
            _check(item, expected.item_type, f"{path}[{number}]")
    elif isinstance(expected, types.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in expected.fields}
        _check_keys(value, fields, f"{path}.")
        for key, item in value.items():
            _check(item, fields[key], f"{path}.{key}")


def _check_keys(mapping: dict[str, Any], known: Iterable[str], path: str) -> None:
    for key in mapping:
        if key not in known:
            message = f"unknown field {path + key!r}"
            if similar := difflib.get_close_matches(key, list(known), n=1):
                message += f"; did you mean {similar[0]}?"
            raise ValueError(message)
