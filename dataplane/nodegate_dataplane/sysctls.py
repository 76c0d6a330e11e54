"""Reads the kernel settings on which forwarding and filtering depend."""

import os

FORWARDING = {4: "net.ipv4.ip_forward", 6: "net.ipv6.conf.all.forwarding"}  # By IP version.


def forwards(version: int) -> bool:
    return _first_digit(FORWARDING[version].replace(".", "/")) == b"1"


def has_ipv6(interface_name: str) -> bool:
    return _first_digit(f"net/ipv6/conf/{interface_name}/disable_ipv6") == b"0"


def has_bridge_netfilter() -> bool:
    """Whether the module br_netfilter is loaded."""
    return os.path.isdir("/proc/sys/net/bridge")


def _first_digit(path: str) -> bytes | None:
    try:
        with open(f"/proc/sys/{path}", "rb") as file:
            return file.read(1)
    except FileNotFoundError:  # A kernel without IPv6.
        return None
