"""Compiles and loads the programs, and hands their descriptors to its parent. LLVM ends with this process."""

import os
import socket
import sys
from pathlib import Path

from nodegate_dataplane.distribution import import_binding
from nodegate_dataplane.errors import KernelError

_INCLUDE_FOLDERS = ("include", "include/generated/uapi", "arch/*/include/generated", "arch/*/include/generated/uapi")


def _header_flags() -> list[str]:
    """Point bcc at some kernel's headers, if the running one has none. The source uses only UAPI structs."""
    if "BCC_KERNEL_SOURCE" in os.environ or Path("/lib/modules", os.uname().release, "build").exists():
        return []
    generated = max(_trees_with_generated_headers(), default=None)
    if not generated:
        raise KernelError(
            "no kernel headers are installed: use the fast-path image, or install any linux-headers package"
        )
    # Debian keeps the generated headers apart from the rest.
    common = max(Path("/usr/src").glob("linux-headers-*-common"), default=generated)
    is_whole_tree = (generated / "include/linux/kconfig.h").exists()
    os.environ["BCC_KERNEL_SOURCE"] = str(generated if is_whole_tree else common)
    flags: list[str] = []
    for pattern in _INCLUDE_FOLDERS:
        flags.extend(f"-I{folder}" for folder in generated.glob(pattern))
    return flags


def _trees_with_generated_headers() -> list[Path]:
    return [tree for tree in Path("/usr/src").glob("*") if (tree / "include/generated/autoconf.h").exists()]


def main(parent_socket: str, *defines: str) -> None:
    bcc = import_binding("bcc", "python3-bpfcc")
    source = Path(__file__).with_name("fast_path.c").read_text()
    module = bcc.BPF(text=source, cflags=[*_header_flags(), *defines, "-w"])
    programs = [module.load_func(name, bcc.BPF.SCHED_CLS).fd for name in ("ingress", "egress")]
    shared_map = bcc.lib.bpf_table_fd(module.module, b"shared")
    socket.send_fds(socket.socket(fileno=int(parent_socket)), [b"."], [*programs, shared_map])


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:  # bcc raises the base class.
        sys.exit(str(error))
