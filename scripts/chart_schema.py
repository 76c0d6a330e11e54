"""The chart's values schema. Its agent's flags come from the command itself, and its pools from their CRD."""

import click

from nodegate.cli.agent import agent

# The flags that are not under `agent` in the values, and what sets each.
FLAGS_SET_BY_THE_CHART = {
    "node_name": "the pod's node",
    "kubeconfig": "the pod's service account",
    "manifests": "the pod's service account",
    "host_root": "the image",
    "lease_namespace": "the release's namespace",
    "fast_path": "the value fastPath",
}
_NAME = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"
_WORD = {"type": "string", "pattern": r"^\S+$"}
_TEXT = {"type": "string"}
_BOOLEAN = {"type": "boolean"}
_OBJECT = {"type": "object"}
_TEXTS_BY_KEY = {"type": "object", "additionalProperties": _TEXT}
# What the agent checks in its own code, and what the chart needs.
_NARROWER_FLAGS = {
    "peer_wait": {"type": ["number", "string"], "minimum": 0.1, "maximum": 20, "pattern": r"^[0-9]*\.?[0-9]+$"},
    # The kubelet probes 127.0.0.1, and no other address is the same on every node.
    "http_address": {"type": "string", "pattern": r"^(0\.0\.0\.0|127\.0\.0\.1)?:[0-9]{1,5}$"},
    "node_addresses": {"type": ["array", "string"], "items": _WORD},
}


def _only(properties, required=()):
    """An object that takes these keys and no others."""
    schema = {"type": "object", "additionalProperties": False, "properties": properties}
    return schema | {"required": list(required)} if required else schema


def _list_of(item):
    return {"type": "array", "items": item}


def _one_of(*choices):
    return {"enum": list(choices)}


def camel_case(name):
    first, *others = name.split("_")
    return first + "".join(word.capitalize() for word in others)


def _flag(option):
    if option.name in _NARROWER_FLAGS:
        return _NARROWER_FLAGS[option.name]
    if option.multiple:
        return _list_of(_WORD)
    if isinstance(option.type, click.Path):
        return {"type": "string", "pattern": "^/."}
    # YAML reads a bare `on` or `off` as a boolean, and the chart turns it back.
    if option.default in ("on", "off"):
        return _one_of(True, False, "on", "off")
    if isinstance(option.type, click.Choice):
        choices = option.type.choices
        return _one_of(*choices, False) if "off" in choices else _one_of(*choices)
    if option.type is click.STRING:
        return _TEXT
    raise NotImplementedError(f"{__file__} has no schema for the type of {option.opts[0]}")


def _agent_flags():
    options = [option for option in agent.params if option.name not in FLAGS_SET_BY_THE_CHART]
    return _only({camel_case(option.name): {"description": option.help, **_flag(option)} for option in options})


def _from_crd(schema):
    """The API server drops or refuses a field that a CRD does not list. JSON Schema must be told to refuse it."""
    plain = {key: value for key, value in schema.items() if not key.startswith("x-kubernetes-") and key != "format"}
    if "items" in schema:
        plain["items"] = _from_crd(schema["items"])
    if "properties" in schema:
        plain |= _only({name: _from_crd(field) for name, field in schema["properties"].items()})
    return plain


def _pools(crd):
    spec = _from_crd(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"])
    # With null, a later values file or --set removes a pool.
    spec["type"] = ["object", "null"]
    return {"type": "object", "propertyNames": {"pattern": _NAME}, "additionalProperties": spec}


def _pod_settings():
    quantities = {"type": "object", "additionalProperties": {"type": ["string", "number"]}}
    toleration = dict.fromkeys(("key", "operator", "value", "effect"), _TEXT)
    # Two agents cannot run on one node, so there is no maxSurge.
    rolling_update = _only({"maxUnavailable": {"type": ["integer", "string"]}})
    return {
        "imagePullSecrets": _list_of(_only({"name": _TEXT}, required=["name"])),
        "resources": _only({"requests": quantities, "limits": quantities}),
        "nodeSelector": _TEXTS_BY_KEY,
        "affinity": _only({"nodeAffinity": _OBJECT}),
        "tolerations": _list_of(_only(toleration | {"tolerationSeconds": {"type": "integer"}})),
        "priorityClassName": _TEXT,
        "updateStrategy": _only({"type": _one_of("RollingUpdate", "OnDelete"), "rollingUpdate": rolling_update}),
        "seLinuxOptions": _only(dict.fromkeys(("user", "role", "type", "level"), _TEXT)),
        "extraEnv": _list_of(_only({"name": _TEXT, "value": _TEXT, "valueFrom": _OBJECT}, required=["name"])),
        "labels": _TEXTS_BY_KEY,
        "podLabels": _TEXTS_BY_KEY,
        "podAnnotations": _TEXTS_BY_KEY,
    }


def values_schema(pool_crd):
    image = {"repository": _WORD, "tag": _TEXT, "pullPolicy": _one_of("Always", "IfNotPresent", "Never")}
    optional_object = {"enabled": _BOOLEAN, "labels": _TEXTS_BY_KEY}
    wait = {"waitSeconds": {"type": "integer", "minimum": 1}}
    values = {
        "preset": _one_of("k3s", "k3d", "rke2", "standard"),
        "image": _only(image, required=["repository", "pullPolicy"]),
        "fastPath": _BOOLEAN,
        "agent": _agent_flags(),
        "pools": _pools(pool_crd),
        "apiServer": _only({"host": _TEXT, "port": {"type": "integer", "minimum": 1, "maximum": 65535}}, ["port"]),
        **_pod_settings(),
        "podMonitor": _only(optional_object | {"interval": _TEXT}),
        "prometheusRule": _only(optional_object),
        "dashboard": _only(optional_object | {"namespace": _TEXT}),
        "uninstall": _only(wait, required=wait),
        # Helm adds this where the chart is another chart's dependency, and RKE2 adds it to a HelmChart.
        "global": _OBJECT,
    }
    required = ["preset", "image", "fastPath", "apiServer", "uninstall"]
    return {"$schema": "http://json-schema.org/draft-07/schema#", **_only(values, required)}
