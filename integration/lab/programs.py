"""The two generations of nft, and the agents built on them, as `make lab` leaves them."""

from pathlib import Path
from typing import NamedTuple

from .apiserver import ROOT


class Generation(NamedTuple):
    name: str
    nft: Path
    nodegate: Path  # This checkout, on that generation's libnftables and Python.


def _generation(name):
    folder = ROOT / ".tools" / name
    return Generation(name, folder / "usr/sbin/nft", folder / "venv/bin/nodegate")


NFT_1_0 = _generation("nft-1.0")  # Debian 12's 1.0.6.
NFT_1_1 = _generation("nft-1.1")  # Debian 13's, which is later than 1.1.2.
GENERATIONS = (NFT_1_0, NFT_1_1)
OLD_RELEASE = ROOT / ".tools/old-release/venv/bin/nodegate"  # On nft 1.0.6, as its image was.


def name_of(generation):
    """For pytest's test ids."""
    return generation.name
