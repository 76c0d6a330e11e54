"""AddressPools as YAML."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from nodegate.model.label_selector import Operator, Selector

from . import selectors
from .objects import AddressPool

# PyYAML leaves `1e3`, `0o7` and `y` bare, and kubectl reads those as numbers and a boolean.
_SURELY_TEXT = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)\Z)[a-z][-a-z0-9_./]*", re.IGNORECASE | re.ASCII)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if _SURELY_TEXT.fullmatch(text) else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(pools: Iterable[AddressPool]) -> str:
    return yaml.dump_all(map(manifest, pools), Dumper=_Dumper, sort_keys=False, explicit_start=True)


def manifest(result: AddressPool) -> dict[str, Any]:
    pool, announcement = result
    spec: dict[str, Any] = {"addresses": list(map(str, pool.ranges)), "autoAssign": pool.auto_assign}
    node_selectors = () if announcement.nodes == selectors.EVERYTHING else announcement.nodes
    optional = {
        "avoidBuggyIPs": pool.avoid_buggy_ips,
        "priority": pool.priority,
        "modes": [mode.value for mode in announcement.modes],
        "interfaces": list(announcement.interfaces),
        "nodeSelectors": list(map(_selector, node_selectors)),
        "namespaceSelectors": list(map(_selector, pool.namespace_selectors)),
        "serviceSelectors": list(map(_selector, pool.service_selectors)),
    }
    spec |= {key: value for key, value in optional.items() if value}
    return {"apiVersion": "nodegate.dev/v1alpha1", "kind": "AddressPool", "metadata": {"name": pool.name}, "spec": spec}


def _selector(selector: Selector) -> dict[str, Any]:
    labels: dict[str, str] = {}
    expressions: list[dict[str, Any]] = []
    for key, operator, values in selector.requirements:
        if operator is Operator.IN and len(values) == 1 and key not in labels:
            labels[key] = values[0]
        elif values:
            expressions.append({"key": key, "operator": operator.value, "values": list(values)})
        else:
            expressions.append({"key": key, "operator": operator.value})
    parts = {"matchLabels": labels, "matchExpressions": expressions}
    return {name: part for name, part in parts.items() if part}
