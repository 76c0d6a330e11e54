"""The two generations of nft, and the agents built on them, as `make lab` leaves them."""

from pathlib import Path
from typing import NamedTuple

import pytest

from nodegate_dataplane.nft import tables

from .apiserver import ROOT


class Generation(NamedTuple):
    """One version of nft."""

    name: str
    nft: Path
    nodegate: Path  # This checkout, on that generation's libnftables.


def _generation(name):
    folder = ROOT / ".tools" / name
    return Generation(name, folder / "usr/sbin/nft", folder / "venv/bin/nodegate")


NFT_1_0 = _generation("nft-1.0")  # Debian 12's 1.0.6.
NFT_1_1 = _generation("nft-1.1")  # Debian 13's, which is later than 1.1.2.
GENERATIONS = (NFT_1_0, NFT_1_1)
OLD_RELEASE = ROOT / ".tools/old-release/venv/bin/nodegate"  # On nft 1.0.6, as its image was.


# Linux 6.9 or later. On an older kernel, `--flush-guard auto` gives a twin or nothing.
KEEPS_OWNED_TABLES = tables.kernel_knows(tables.NFT_TABLE_F_OWNER | tables.NFT_TABLE_F_PERSIST)
needs_owned_tables = pytest.mark.skipif(not KEEPS_OWNED_TABLES, reason="the kernel is older than Linux 6.9")
needs_twin = pytest.mark.skipif(
    not tables.kernel_knows(tables.NFT_TABLE_F_OWNER), reason="the kernel is older than Linux 5.13"
)


def name_of(generation):
    """For pytest's test ids."""
    return generation.name


def replace_agent(lab, node, nodegate):
    """Stop the node's agent and start another program in its place, as a rolling update does."""
    node.agent.program = nodegate
    lab.restart_agents(nodes=[node])


def our_tables(node):
    return sorted(line for line in node.run(NFT_1_1.nft, "list tables").splitlines() if " nodegate" in line)


def start_without_tables(lab, node, nodegate):
    node.agent.stop()
    for table in our_tables(node):
        node.run(NFT_1_1.nft, f"delete {table}")
    replace_agent(lab, node, nodegate)
