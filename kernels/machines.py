"""The emulated machines. None has a network device, and none can write to this machine outside its results folder."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from . import debian, initramfs, results

# How many times longer the lab waits for anything than it does on real hardware.
_SLOWDOWN = 5
_HOST_PACKAGES = ("busybox-static", "cpio", "kmod", "wireguard-tools")
# The emulator translates code anew for each address at which it finds it, so random addresses would slow every start.
_KERNEL_OPTIONS = "quiet panic=-1 mitigations=off norandmaps"


class Architecture(NamedTuple):
    name: str  # Debian's.
    qemu_package: str
    qemu: str
    console: str


# Newer processors have vector and pointer-signing instructions that are slow to emulate.
AMD64 = Architecture("amd64", "qemu-system-x86", "qemu-system-x86_64 -cpu Westmere", "ttyS0")
# The Raspberry Pi 4 has this processor.
ARM64 = Architecture("arm64", "qemu-system-arm", "qemu-system-aarch64 -machine virt -cpu cortex-a72", "ttyAMA0")


class Machine(NamedTuple):
    name: str
    suite: str  # The Debian release whose kernel it boots.
    architecture: Architecture

    @property
    def is_foreign(self):
        """Whether it needs a root of its own. The others run this machine's programs."""
        return self.architecture is not AMD64

    @property
    def folder(self):
        """Where its last run has left its console and its results."""
        return debian.TOOLS / "results" / self.name


MACHINES = (
    Machine("5.10", "bullseye", AMD64),
    Machine("6.1", "bookworm", AMD64),
    Machine("6.12", "trixie", AMD64),
    Machine("arm64", "trixie", ARM64),
)


def run_tests(machine, tests):
    """Boot the machine, and return once it has run pytest on these node IDs and has stopped."""
    architecture = machine.architecture
    debian.install(*_HOST_PACKAGES, architecture.qemu_package)
    # bcc compiles the fast path against whatever headers the root has.
    kernel = debian.kernel(machine.suite, architecture.name, with_headers=machine.is_foreign)
    root = debian.foreign_root(architecture.name) if machine.is_foreign else Path("/")
    debian.compile_checkout(for_foreign_root=machine.is_foreign)

    shutil.rmtree(machine.folder, ignore_errors=True)
    machine.folder.mkdir(parents=True)
    archive = machine.folder / "initramfs"
    initramfs.write(archive, kernel=kernel, root=root, command=_command(machine, tests))
    qemu = (
        *architecture.qemu.split(),
        *("-accel", "tcg", "-m", "3072", "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
        *("-kernel", kernel / f"boot/vmlinuz-{debian.kernel_release(kernel)}", "-initrd", archive),
        *("-append", f"console={architecture.console} {_KERNEL_OPTIONS}"),
        *("-chardev", f"stdio,id=console,logfile={machine.folder / 'console.log'}", "-serial", "chardev:console"),
        *("-virtfs", "local,path=/,mount_tag=outside,security_model=none,readonly=on,multidevs=remap"),
        *("-virtfs", f"local,path={machine.folder},mount_tag=results,security_model=none"),
        *("-device", "virtio-rng-pci"),
    )
    isolated = (sys.executable, "-m", "integration.lab", sys.executable, "-m", "kernels.boot")
    # What went wrong shows on the console, and as missing results.
    subprocess.run([*isolated, *qemu], stdin=subprocess.DEVNULL, cwd=debian.CHECKOUT, check=False)


def _command(machine, tests):
    python = str(debian.FOREIGN_PYTHON) if machine.is_foreign else sys.executable
    pytest = (python, "-m", "pytest", "-vv", "--tb=short", "--color=no", "-p", "no:cacheprovider", "--timeout=2400")
    return f"""
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8 COLUMNS=200
export LAB_IS_EMULATED=1 LAB_SLOWDOWN={_SLOWDOWN} {results.FOLDER_VARIABLE}=/results
modprobe --all br_netfilter ip_vs
uname -srm
cd {shlex.quote(str(debian.CHECKOUT))}
{shlex.join([python, "-m", "integration.lab", *pytest, "-p", results.__name__, *tests])}
"""
