"""The chart and the kustomize folders make the same objects."""

import subprocess

import pytest

from integration.lab.apiserver import KUBERNETES, ROOT
from tests.deploy.chart import by_name, hook_event, render


@pytest.mark.parametrize(
    ("folder", "values"),
    [
        ("k3s", {}),
        ("k3s-fast-path", {"fastPath": True}),
        ("standard", {"preset": "standard"}),
        ("standard-fast-path", {"preset": "standard", "fastPath": True}),
    ],
)
def test_they_differ_only_in_the_objects_own_labels(folder, values):
    built = subprocess.check_output((KUBERNETES / "kubectl", "kustomize", ROOT / "deploy" / folder), text=True)
    from_kustomize = by_name(built)
    from_chart = {name: body for name, body in render(values).items() if not hook_event(body)}
    for body in (*from_kustomize.values(), *from_chart.values()):
        body["metadata"].pop("labels", None)
    assert from_chart == from_kustomize
