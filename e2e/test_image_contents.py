"""What the images hold, and that it all loads. These tests need no network, so they also run under qemu-user."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from integration.lab.apiserver import ROOT
from nodegate import __version__

from . import images

MIB = 1024 * 1024
_PACKAGE_MANAGER_OR_COMPILER = re.compile(
    r"apt(-.*)?|dpkg(-.*)?|rpm|apk|(micro)?mamba|conda|uv|pip[\d.]*|pip-.*|ensurepip|setuptools|easy_install"
    r"|(.*-)?(gcc|g\+\+|cc|c\+\+|cpp|clang|as|ld)(-\d+)?|cc1|make"
)
_IMPORT_EVERYTHING = """
import ctypes, importlib, pathlib, pkgutil, sys, sysconfig
import nodegate, nodegate_bpf, nodegate_dataplane
if sys.version_info >= (3, 15):
    sys.set_lazy_imports_filter(lambda *_: False)
for package in (nodegate, nodegate_bpf, nodegate_dataplane):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
for extension in pathlib.Path(sysconfig.get_path("stdlib"), "lib-dynload").iterdir():
    importlib.import_module(extension.name.partition(".")[0])

# The agent imports these only when it needs them.
import pyroute2.ipset, pyroute2.iproute, kubernetes.config
from nodegate_dataplane.distribution import import_binding
from nodegate_dataplane.firewalls.iptables_legacy import _import_iptc
_import_iptc()
# Making an Nftables would open a netfilter socket, which qemu-user does not emulate.
import_binding("nftables", "python3-nftables")
ctypes.CDLL("libnftables.so.1")

sources = [module.__spec__ for module in list(sys.modules.values()) if getattr(module, "__spec__", None)]
print([spec.name for spec in sources if spec.cached and not pathlib.Path(spec.cached).exists()])
"""


@pytest.fixture
def image():
    return images.unpacked("nodegate")


@pytest.mark.parametrize("name", ["nodegate", "nodegate-klipper"])
def test_an_image_is_at_most_150_mib_uncompressed(name):
    assert images.unpacked(name).tarball.stat().st_size <= 150 * MIB


@pytest.mark.parametrize("name", ["nodegate", "nodegate-fast-path"])
def test_an_image_has_no_package_manager_or_compiler_program(name):
    root = images.unpacked(name).root
    programs = [path for path in root.rglob("*") if path.is_file() and path.stat().st_mode & 0o111]
    python_packages = [*root.glob("**/lib/python3*/*"), *root.glob("**/*-packages/*")]
    assert {"nft", "nodegate", "asyncio", "aiohttp"} <= {path.name for path in programs + python_packages}
    assert [path for path in programs + python_packages if _PACKAGE_MANAGER_OR_COMPILER.fullmatch(path.name)] == []


def test_only_the_fast_path_image_has_a_compiler_library(image):
    def compiler_libraries(root):
        return [path for path in root.rglob("lib*.so*") if re.match("libLLVM|libclang|libbcc", path.name)]

    assert compiler_libraries(images.unpacked("nodegate-fast-path").root)
    assert not compiler_libraries(image.root)


def test_the_entry_point_is_this_version_for_the_declared_architecture(image):
    assert __version__ in image.run(*image.entry_point, "--version").split()
    machine = image.run("python", "-c", "import os; print(os.uname().machine)").strip()
    assert image.description["architecture"] == {"x86_64": "amd64", "aarch64": "arm64"}[machine]


def test_every_module_loads_and_has_its_bytecode(image):
    assert image.run("python", "-c", _IMPORT_EVERYTHING) == "[]\n"


def test_bcc_loads_in_the_fast_path_image():
    script = "from nodegate_dataplane.distribution import import_binding; print(import_binding('bcc', '').BPF.__name__)"
    assert images.unpacked("nodegate-fast-path").run("python", "-c", script) == "BPF\n"


def test_names_and_certificate_authorities_are_known(image):
    script = """
import pwd, socket, ssl
print(socket.getprotobyname("sctp"), socket.getservbyname("https"), pwd.getpwuid(0).pw_name)
print(ssl.create_default_context().cert_store_stats()["x509_ca"] > 50)
"""
    assert image.run("python", "-c", script) == "132 443 root\nTrue\n"


def test_a_kubeconfig_is_read_without_the_generated_classes(image, tmp_path):
    kubeconfig = {
        "clusters": [{"name": "own", "cluster": {"server": "https://api.invalid"}}],
        "users": [{"name": "own", "user": {"token": "secret"}}],
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
        "current-context": "own",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    command = ("python", "-m", "nodegate.sources.api.credentials", "/run/kubeconfig")
    credentials = json.loads(image.run(*command, mounts={"/run": tmp_path}))
    assert (credentials["server"], credentials["authorization"]) == ("https://api.invalid", "Bearer secret")


def test_policies_in_files_are_judged_as_on_a_host(image):
    demo = ROOT / "examples/demo"
    on_host = subprocess.run(
        [ROOT / ".venv/bin/nodegate", "matrix", "--manifests", demo], check=True, stdout=subprocess.PIPE, text=True
    )
    assert image.run("nodegate", "matrix", "--manifests", "/run", mounts={"/run": demo}) == on_host.stdout != ""


def test_the_plugin_that_it_installs_runs_without_the_image(image, tmp_path):
    script = """
from pathlib import Path
from nodegate.cni import bundle, removal
bundle.install(removal.Folders(run=Path("/run/nodegate"), cni_conf=None, cni_bin=Path("/run"), lib=None))
"""
    image.run("python", "-c", script, mounts={"/run": tmp_path})
    done = subprocess.run(
        [shutil.which("unshare"), "--net", tmp_path / "nodegate-cni"],
        env={"CNI_COMMAND": "VERSION"},
        input='{"cniVersion": "1.0.0"}',
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    assert "1.0.0" in json.loads(done.stdout)["supportedVersions"]


def test_scanners_find_the_debian_packages_and_each_has_its_licence(image):
    status = image.run("cat", "/var/lib/dpkg/status")
    packages = re.findall(r"^Package: (.+)", status, re.MULTILINE)
    assert {"libc6", "libnftables1", "iptables", "dash", "coreutils", "ca-certificates"} <= set(packages)
    assert not {"apt", "dpkg", "gcc", "perl-base"} & set(packages)
    assert len(re.findall(r"^Version: ", status, re.MULTILINE)) == len(packages)
    assert "ID=debian" in image.run("cat", "/etc/os-release").splitlines()

    stdlib = image.run("python", "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))").strip()
    licences = [Path(stdlib, "LICENSE.txt"), *(f"/usr/share/doc/{package}/copyright" for package in packages)]
    assert len(image.run("ls", "-L", *licences).splitlines()) == len(licences)
    assert list(image.root.glob("opt/nodegate/**/kubernetes-*.dist-info/**/LICENSE*"))
