#!/usr/bin/env python3
"""Writes the files under deploy/ that follow from other files. Run it with the project's virtual environment.

With --check it writes nothing, and fails if any of them is stale.
"""

import argparse
import json
import re
import sys
from pathlib import Path

import yaml
from chart_schema import values_schema

from nodegate import __version__

DEPLOY = Path(__file__).resolve().parents[1] / "deploy"
CHART = DEPLOY / "chart"

_NAME = '{{ include "nodegate.name" . }}'
# How a kustomize manifest's fixed names become the release's.
_TEMPLATED_NAMES = {
    "metadata: {name: nodegate, namespace: kube-system}": 'metadata: {{ include "nodegate.metadata" . }}',
    "metadata: {name: nodegate}": 'metadata: {{ include "nodegate.clusterMetadata" . }}',
    "name: nodegate, namespace: kube-system}": f"name: {_NAME}, namespace: {{{{ quote .Release.Namespace }}}}}}",
    "name: nodegate}": f"name: {_NAME}}}",
    "policyName: nodegate": f"policyName: {_NAME}",
    ":kube-system:nodegate'": f":{{{{ .Release.Namespace }}}}:{_NAME}'",
}


def _notice(source):
    return f"scripts/generate-manifests.py makes this from deploy/{source.relative_to(DEPLOY)}. Edit that file."


def _copy(source):
    return f"# {_notice(source)}\n{source.read_text()}"


def _template(source):
    text = source.read_text()
    for fixed, templated in _TEMPLATED_NAMES.items():
        text = text.replace(fixed, templated)
    return f"{{{{/* {_notice(source)} */}}}}\n{text}"


def _with_version(path, *patterns):
    """Each pattern matches what comes before a version."""
    text = path.read_text()
    for pattern in patterns:
        text, count = re.subn(rf'({pattern})[^\s"]+', rf"\g<1>{__version__}", text, flags=re.MULTILINE)
        if count != 1:
            sys.exit(f"{path} should match {pattern} once")
    return text


def generated_files():
    """Return the text that each file should have, by its path."""
    daemonset = DEPLOY / "base/daemonset.yaml"
    pool_crd = yaml.safe_load((DEPLOY / "crds/addresspools.yaml").read_text())
    files = {
        daemonset: _with_version(daemonset, "image: localhost/nodegate:"),
        CHART / "Chart.yaml": _with_version(CHART / "Chart.yaml", "^version: ", '^appVersion: "'),
        CHART / "values.schema.json": json.dumps(values_schema(pool_crd), indent=2) + "\n",
        CHART / "files/alerts.yaml": _copy(DEPLOY / "monitoring/alerts.yaml"),
        CHART / "files/dashboard.json": (DEPLOY / "monitoring/dashboard.json").read_text(),
    }
    for source in _resources_of(DEPLOY / "crds"):
        files[CHART / "crds" / source.name] = _copy(source)
    for source in _resources_of(DEPLOY / "rbac"):
        files[CHART / "templates" / source.name] = _template(source)
    return files


def _resources_of(folder):
    return [folder / name for name in yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    only_check = parser.parse_args().check

    stale = {path: text for path, text in generated_files().items() if not path.exists() or path.read_text() != text}
    if only_check and stale:
        names = ", ".join(str(path.relative_to(DEPLOY.parent)) for path in stale)
        sys.exit(f"Stale: {names}. Run make manifests.")
    for path, text in stale.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        print(f"Wrote {path.relative_to(DEPLOY.parent)}")


if __name__ == "__main__":
    main()
