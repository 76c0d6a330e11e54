"""Unpacks Debian's kernels, and a root for another architecture. Each folder is made once, and kept in .tools."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
TOOLS = CHECKOUT / ".tools/kernels"
FOREIGN_PYTHON = Path("/opt/python/bin/python")  # Inside a foreign root.

_ROOT_SUITE = "trixie"
_PYTHON_VERSION = "3.14"  # It comes from conda-forge, since that suite's is too old.
_ROOT_PACKAGES = """
    base-files bash busybox-static coreutils dash grep kmod mount netbase procps sed util-linux
    conntrack containernetworking-plugins ethtool iproute2 nftables wireguard-tools
    python3-bpfcc python3-nftables
"""
_TEST_LIBRARIES = ("hypothesis", "pytest", "pytest-timeout", "scapy")
_PROCESSORS = {"arm64": "aarch64"}  # What conda and pip call each architecture.
_SOURCE_FOLDERS = ("agent", "dataplane", "bpf")
_DONE = ".unpacked"


def run(*command, **options):
    """Return the output of a command that must succeed."""
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def install(*packages):
    """On this machine."""
    subprocess.run([CHECKOUT / "scripts/apt-install.sh", *packages], check=True)


def kernel(suite, architecture, *, with_headers):
    """Return a folder that has the suite's kernel in boot, and its modules in lib/modules."""
    folder = TOOLS / f"linux-{suite}-{architecture}"
    if not (folder / _DONE).exists():
        headers = [f"linux-headers-{architecture}"] if with_headers else []
        _unpack(folder, suite, architecture, [f"linux-image-{architecture}", *headers])
        if not (folder / "lib").exists():
            (folder / "lib").symlink_to("usr/lib")
        run("depmod", "--basedir", folder, kernel_release(folder))
        (folder / _DONE).touch()
    return folder


def kernel_release(folder):
    (image,) = folder.glob("boot/vmlinuz-*")
    return image.name.removeprefix("vmlinuz-")


def foreign_root(architecture):
    """Return a root for another architecture, with a Python that runs this checkout."""
    root = TOOLS / f"root-{architecture}"
    requirements = (CHECKOUT / "requirements/dev.txt").read_text()
    inputs = f"{_ROOT_SUITE} {_PYTHON_VERSION}\n{_ROOT_PACKAGES}\n{_TEST_LIBRARIES}\n{CHECKOUT}\n{requirements}"
    if not (root / _DONE).exists() or (root / _DONE).read_text() != inputs:
        _unpack(root, _ROOT_SUITE, architecture, _ROOT_PACKAGES.split())
        # The packages' own scripts would have made these.
        (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
        (root / "etc/group").write_text("root:x:0:\n")
        prefix = _add_python(root, _PROCESSORS[architecture])
        _compile([prefix / "lib", root / "usr/lib/python3"], _same_python_for_this_machine())
        (root / _DONE).write_text(inputs)
    return root


def compile_checkout(*, for_foreign_root):
    """Under emulation, a module without bytecode takes seconds to import."""
    sources = [CHECKOUT / name for name in (*_SOURCE_FOLDERS, "integration", "kernels", "tests")]
    if for_foreign_root:
        _compile(sources, _same_python_for_this_machine())
    else:
        _compile([*sources, Path(sys.prefix, "lib")], sys.executable)


def _unpack(folder, suite, architecture, packages):
    print(f"Unpacking {folder.name} from Debian {suite}", flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    options = (f"--architectures={architecture}", f"--include={','.join(packages)}", '--aptopt=Acquire::Retries "3"')
    run("mmdebstrap", "--quiet", "--variant=extract", *options, suite, folder)


def _add_python(root, processor):
    """Return its prefix. A plain `pip install` would have to run the foreign interpreter."""
    prefix_inside = FOREIGN_PYTHON.parents[1]
    prefix = root / prefix_inside.relative_to("/")
    _create_conda_python(prefix, f"--platform=linux-{processor}", f"--relocate-prefix={prefix_inside}")
    site_packages = prefix / f"lib/python{_PYTHON_VERSION}/site-packages"
    run(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"),
        *(f"--platform=manylinux2014_{processor}", f"--platform=manylinux_2_28_{processor}"),
        *(f"--python-version={_PYTHON_VERSION}", "--only-binary=:all:", "--root-user-action=ignore"),
        *("--requirement", CHECKOUT / "requirements/runtime.txt", *_TEST_LIBRARIES),
        *("--constraint", CHECKOUT / "requirements/dev.txt", "--target", site_packages),
    )
    (site_packages / "nodegate.pth").write_text("".join(f"{CHECKOUT / name}\n" for name in _SOURCE_FOLDERS))
    for name in ("nodegate", "nodegate-cni"):
        _shebang, script = Path(sys.executable).with_name(name).read_text().split("\n", 1)
        (prefix / "bin" / name).write_text(f"#!{FOREIGN_PYTHON}\n{script}")
        (prefix / "bin" / name).chmod(0o755)
    return prefix


def _same_python_for_this_machine():
    """Bytecode depends on Python's version, but not on the architecture."""
    if sys.version.startswith(f"{_PYTHON_VERSION}."):
        return sys.executable
    python = TOOLS / f"python-{_PYTHON_VERSION}/bin/python"
    if not python.exists():
        _create_conda_python(python.parents[1])
    return python


def _create_conda_python(prefix, *options):
    # micromamba cannot look at a foreign root's C library. This is the version that the wheels need.
    environment = os.environ | {"CONDA_OVERRIDE_GLIBC": "2.28"}
    create = ("micromamba", "create", "--quiet", "--yes", "--always-copy", "--no-pyc", "--prefix", prefix, *options)
    run(*create, "--override-channels", "--channel=conda-forge", f"python={_PYTHON_VERSION}", env=environment)


def _compile(folders, python):
    # Some packages ship files that are not meant to compile, so the exit code says nothing.
    subprocess.run([python, "-W", "ignore", "-m", "compileall", "-qq", *folders], check=False)
