"""Compiles and loads the programs, and hands their descriptors to its parent. LLVM ends with this process."""

import os
import socket
import sys
from pathlib import Path

from nodegate_dataplane.distribution import import_binding
from nodegate_dataplane.errors import KernelError


def _header_flags() -> list[str]:
    """The source uses UAPI structs only, so any kernel's headers serve."""
    if "BCC_KERNEL_SOURCE" in os.environ or Path("/lib/modules", os.uname().release, "build").exists():
        return []
    generated = max((each.parents[2] for each in Path("/usr/src").glob("*/include/generated/autoconf.h")), default=None)
    if not generated:
        raise KernelError(
            "no kernel headers are installed: use the fast-path image, or install any linux-headers package"
        )
    # Debian keeps the generated headers apart from the rest.
    common = max(Path("/usr/src").glob("linux-headers-*-common"), default=generated)
    os.environ["BCC_KERNEL_SOURCE"] = str(generated if (generated / "include/linux/kconfig.h").exists() else common)
    folders = ("include", "include/generated/uapi", "arch/*/include/generated", "arch/*/include/generated/uapi")
    return [f"-I{each}" for pattern in folders for each in generated.glob(pattern)]


def main(descriptor: str, *defines: str) -> None:
    bcc = import_binding("bcc", "python3-bpfcc")
    source = Path(__file__).with_name("fast_path.c").read_text()
    module = bcc.BPF(text=source, cflags=[*_header_flags(), *defines, "-w"])
    programs = [module.load_func(name, bcc.BPF.SCHED_CLS).fd for name in ("ingress", "egress")]
    shared = bcc.lib.bpf_table_fd(module.module, b"shared")
    socket.send_fds(socket.socket(fileno=int(descriptor)), [b"."], [*programs, shared])


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:  # bcc raises the base class.
        sys.exit(str(error))
