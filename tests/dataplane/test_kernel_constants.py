"""Every public number in a module that speaks netlink has the name and the value that the kernel gives it."""

import shutil
import subprocess
from pathlib import Path

import pytest

from nodegate_dataplane import netlink
from nodegate_dataplane.firewalls import nftables
from nodegate_dataplane.layer2 import segment
from nodegate_dataplane.netlink import breakers, conntrack, links, listeners, nflog, proxies, routes, tc
from nodegate_dataplane.nft import compatibility, elements, notifications, tables

MODULES = (
    netlink, breakers, conntrack, links, listeners, nflog, proxies, routes, tc,
    compatibility, elements, notifications, tables, nftables, segment,
)  # fmt: skip
HEADERS = """
    sys/socket.h netinet/tcp.h netinet/icmp6.h linux/if.h linux/if_arp.h linux/if_ether.h linux/netfilter.h
    linux/netfilter/nf_conntrack_common.h linux/netfilter/nf_tables.h linux/netfilter/nfnetlink.h
    linux/netfilter/nfnetlink_conntrack.h linux/netfilter/nfnetlink_log.h linux/netlink.h linux/pkt_cls.h
    linux/netfilter/nf_tables_compat.h linux/pkt_sched.h linux/nexthop.h linux/rtnetlink.h linux/sock_diag.h
"""
NOT_IN_THE_HEADERS = (
    *("OUR_TAG", "INGRESS", "EGRESS"),  # Our own.
    "CTA_FILTER_F_",  # Private to the kernel's source.
    *("NFTNL_", "EXPR_VALUE"),  # libnftnl's and nft's.
    "NFT_TABLE_F_PERSIST",  # Newer than Debian 12's headers.
)


@pytest.mark.skipif(not (shutil.which("gcc") and Path("/usr/include/linux").is_dir()), reason="needs gcc and headers")
def test_constants_equal_the_headers():
    lines = [f"#include <{header}>" for header in HEADERS.split()]
    for module in MODULES:
        for name, value in vars(module).items():
            if isinstance(value, int) and not name.startswith(("_", *NOT_IN_THE_HEADERS)):
                cast = "(unsigned short)" if name == "NLA_TYPE_MASK" else ""  # It is defined by `~`.
                lines.append(f'_Static_assert({cast}{name} == {value}, "{module.__name__}.{name}");')
    assert len(lines) > 100
    compiled = subprocess.run(
        ["gcc", "-fsyntax-only", "-xc", "-"], input="\n".join(lines), text=True, capture_output=True
    )
    assert compiled.returncode == 0, compiled.stderr
