"""The archive from which a machine boots: busybox, the modules that reach the root outside, and what to run."""

import lzma
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import debian

_MODULES = ("virtio_pci", "virtio_console", "virtio_rng", "9pnet_virtio", "9p", "overlay")


def write(archive, *, kernel, root, command):
    """`command` is a shell script, which runs inside `root`."""
    settings = {"root": root, "kernel": kernel, "checkout": debian.CHECKOUT}
    with tempfile.TemporaryDirectory() as name:
        tree = Path(name)
        for folder in ("bin", "modules"):
            (tree / folder).mkdir()
        shutil.copy(root / "bin/busybox", tree / "bin")
        shutil.copy(Path(__file__).with_name("init.sh"), tree / "init")
        (tree / "settings").write_text("".join(f"{key}={shlex.quote(str(path))}\n" for key, path in settings.items()))
        (tree / "command").write_text(command)
        for position, module in enumerate(_module_files(kernel)):
            content = lzma.decompress(module.read_bytes()) if module.suffix == ".xz" else module.read_bytes()
            (tree / f"modules/{position:02}.ko").write_bytes(content)
        names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
        with open(archive, "wb") as output:
            cpio = ("cpio", "--quiet", "--create", "--format=newc")
            subprocess.run(cpio, input=names.encode(), stdout=output, cwd=tree, check=True)


def _module_files(kernel):
    """In the order in which they must be loaded. Those that are built in have no file."""
    where = ("--dirname", kernel, "--set-version", debian.kernel_release(kernel))
    lines = debian.run("modprobe", *where, "--all", "--show-depends", *_MODULES).splitlines()
    return dict.fromkeys(Path(line.split()[1]) for line in lines if line.startswith("insmod"))
