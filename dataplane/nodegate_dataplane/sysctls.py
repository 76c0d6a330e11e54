"""Reads the kernel settings on which forwarding and filtering depend."""

import os

FORWARDING = {4: "net.ipv4.ip_forward", 6: "net.ipv6.conf.all.forwarding"}  # By IP version.


def forwards(version: int) -> bool:
    path = "/proc/sys/" + FORWARDING[version].replace(".", "/")
    try:
        with open(path, "rb") as file:
            return file.read(1) == b"1"
    except FileNotFoundError:  # A kernel without IPv6.
        return False


def has_bridge_netfilter() -> bool:
    """Whether the module br_netfilter is loaded."""
    return os.path.isdir("/proc/sys/net/bridge")
