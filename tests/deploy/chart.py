"""Renders the chart with no cluster."""

import json
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/chart"
HELM = ROOT / ".tools/helm/bin/helm"


class HelmFailed(Exception):
    """The text is Helm's."""


def render(values=None, *flags, release="nodegate", namespace="kube-system", chart=CHART):
    """Return the objects, hooks and CRDs too, by `Kind/name`."""
    command = (HELM, "template", release, chart, "--namespace", namespace, "--include-crds", "--values", "-", *flags)
    done = subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)
    if done.returncode:
        raise HelmFailed(done.stderr)
    return by_name(done.stdout)


def by_name(manifests):
    bodies = filter(None, yaml.load_all(manifests, yaml.CSafeLoader))
    return {f"{body['kind']}/{body['metadata']['name']}": body for body in bodies}


def hook_event(body):
    """Return when Helm makes the object, such as `post-delete`, or None if it is no hook."""
    return body["metadata"].get("annotations", {}).get("helm.sh/hook")


def pod_spec(body):
    return body["spec"]["template"]["spec"]


def environment(body):
    """Return the variables of the first container that have a fixed value."""
    variables = pod_spec(body)["containers"][0].get("env", ())
    return {variable["name"]: variable["value"] for variable in variables if "value" in variable}
