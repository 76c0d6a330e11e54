"""Finds misspelt fields in a policy. Ignoring one would widen the policy, or put it in another namespace."""

import difflib
from collections.abc import Iterable
from functools import cache
from typing import Any

import msgspec.inspect as types

from nodegate.sources.decoding import wire

_TOP = ("apiVersion", "kind", "metadata", "spec", "status")
_METADATA = (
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


def check_policy(document: dict[str, Any]) -> None:
    _check_keys(document, _TOP, "")
    if isinstance(document.get("metadata"), dict):
        _check_keys(document["metadata"], _METADATA, "metadata.")
    if document.get("spec") is None:
        raise ValueError("it has no spec")
    _check(document["spec"], _spec_type(), "spec")


@cache
def _spec_type() -> types.Type:
    return types.type_info(wire.PolicySpec)


def _check(value: Any, expected: types.Type, path: str) -> None:
    if isinstance(expected, types.UnionType):
        for each in expected.types:
            _check(value, each, path)
    elif isinstance(expected, types.ListType) and isinstance(value, list):
        for number, item in enumerate(value):
            _check(item, expected.item_type, f"{path}[{number}]")
    elif isinstance(expected, types.StructType) and isinstance(value, dict):
        fields = {each.encode_name: each.type for each in expected.fields}
        _check_keys(value, fields, f"{path}.")
        for key, item in value.items():
            _check(item, fields[key], f"{path}.{key}")


def _check_keys(mapping: dict[str, Any], known: Iterable[str], path: str) -> None:
    for key in mapping:
        if key not in known:
            close = difflib.get_close_matches(key, list(known), 1)
            raise ValueError(f"unknown field {path + key!r}" + (f"; did you mean {close[0]}?" if close else ""))
