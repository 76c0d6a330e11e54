"""The images that scripts/e2e-images.sh has built, as folders."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from nodegate import __version__

from .machines import IMAGES


def _buildah(*arguments):
    environment = os.environ | {"CONTAINERS_STORAGE_CONF": str(IMAGES / "storage.conf")}
    return subprocess.run(
        ["buildah", *arguments], env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


def _tag(image):
    return f"localhost/{image}:{__version__}"


def configuration(image):
    return json.loads(_buildah("inspect", "--type", "image", _tag(image)))["OCIv1"]["config"]


@contextlib.contextmanager
def root_of(image):
    """A writable copy of the image's files."""
    container = _buildah("from", "--pull-never", _tag(image))
    try:
        yield Path(_buildah("mount", container))
    finally:
        _buildah("rm", container)
