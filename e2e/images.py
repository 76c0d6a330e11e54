"""The images that scripts/e2e-images.sh has built. IMAGE_FOLDER names another folder of such tarballs."""

import atexit
import contextlib
import functools
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from nodegate import __version__

from .machines import IMAGES

FOLDER = Path(os.environ.get("IMAGE_FOLDER", IMAGES)).absolute()
# Its arguments are the root, pairs of a folder and its place in the root, `--`, and the command.
_MOUNT = """
root=$1; shift
mount --bind "$root" "$root"
mount -o remount,bind,ro "$root"
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
while [ "$1" != -- ]; do mount --bind "$1" "$root$2"; shift 2; done; shift
exec "$@"
"""


class Image:
    """An image's tarball, with its layers unpacked into the folder `root`."""

    def __init__(self, tarball, root):
        self.tarball, self.root = tarball, root
        with tarfile.open(tarball) as archive:
            (manifest,) = json.load(archive.extractfile("manifest.json"))
            self.description = json.load(archive.extractfile(manifest["Config"]))
            for layer in manifest["Layers"]:
                # On a pipe, tar refuses a compressed layer. So the tarball's size is the uncompressed size.
                subprocess.run(["tar", "-x", "-C", root], input=archive.extractfile(layer).read(), check=True)
        self.entry_point = self.description["config"]["Entrypoint"]

    def command(self, *program, variables=None, mounts=None):
        """Return the command that runs `program` as a container with a read-only root would.

        It stays in the caller's network namespace. `mounts` has, for a place in the root, the folder to put there.
        """
        environment = [*self.description["config"]["Env"], *(f"{n}={v}" for n, v in (variables or {}).items())]
        bindings = [str(path) for place, folder in (mounts or {}).items() for path in (folder, place)]
        return (
            *("unshare", "--mount", "--pid", "--fork", "--kill-child"),
            *("sh", "-ec", _MOUNT, "sh", str(self.root), *bindings, "--"),
            *("env", "-i", *environment, shutil.which("chroot"), str(self.root), *map(str, program)),
        )

    def run(self, *program, **options):
        """Run it with no network, and return what it prints."""
        command = ("unshare", "--net", *self.command(*program, **options))
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@functools.cache
def unpacked(name):
    """Return the image, which all tests share."""
    root = Path(tempfile.mkdtemp(prefix="nodegate-image-"))
    atexit.register(shutil.rmtree, root)
    return Image(FOLDER / f"{name}.tar", root)


def _buildah(*arguments):
    environment = os.environ | {"CONTAINERS_STORAGE_CONF": str(IMAGES / "storage.conf")}
    return subprocess.run(
        ["buildah", *arguments], env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


@contextlib.contextmanager
def root_of_host(suite):
    """A writable copy of a whole Debian, with systemd, nft and the images' Python."""
    container = _buildah("from", "--pull-never", f"localhost/host-{suite}:{__version__}")
    try:
        yield Path(_buildah("mount", container))
    finally:
        _buildah("rm", container)
