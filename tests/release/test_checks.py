"""What a release refuses before it builds anything."""

import os
import subprocess
from pathlib import Path

import pytest

from nodegate import __version__

ROOT = Path(__file__).parents[2]


def run(*command, **variables):
    return subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)


def test_the_versions_tag_is_accepted():
    assert run("make", "check-tag", TAG=f"v{__version__}").returncode == 0


@pytest.mark.parametrize("tag", ["", __version__, f"v{__version__}-rc1", "v0.0.0", "v*"])
def test_another_tag_is_refused(tag):
    done = run("make", "check-tag", TAG=tag)
    assert done.returncode != 0
    assert f"must be v{__version__}" in done.stderr


def test_a_tag_stays_text(tmp_path):
    marker = tmp_path / "ran"
    assert run("make", "check-tag", TAG=f"v$(shell touch {marker})`touch {marker}`").returncode != 0
    assert not marker.exists()


@pytest.mark.parametrize(
    "repository", ["registry.example/team/node-gate_2", "registry:5000/nodegate", "localhost/a", "192.0.2.1:443/a/b.c"]
)
def test_an_images_name_is_accepted(repository):
    assert run("scripts/release/check-repository.sh", REPOSITORY=repository).returncode == 0


@pytest.mark.parametrize(
    "repository",
    [
        "",
        "team/nodegate",
        "registry.example",
        "registry.example/Team/nodegate",
        "registry.example/nodegate:1",
        "registry.example/nodegate/",
        "https://registry.example/nodegate",
        "registry.example/a|b",
        "registry.example/a\nregistry.example/b",
        "registry.example/a\n",
    ],
)
def test_anything_else_is_refused_as_a_repository(repository):
    done = run("scripts/release/check-repository.sh", REPOSITORY=repository)
    assert done.returncode == 1
    assert "Set REPOSITORY" in done.stderr
