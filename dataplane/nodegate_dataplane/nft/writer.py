"""The one writer: each batch of changes reaches the kernel as one transaction.

Whatever happens to this process, one whole copy of the rules is hooked at every moment.
"""

import logging
from dataclasses import dataclass

from nodegate_dataplane import netlink

from . import elements, tables
from .guard import Guard
from .library import Nft, Rejected
from .listing import Listing
from .ruleset import Delta, Name, Ruleset
from .table_copy import COMPLETE, Copy

log = logging.getLogger(__name__)

_OWNED_AND_PERSISTENT = tables.NFT_TABLE_F_OWNER | tables.NFT_TABLE_F_PERSIST


@dataclass(frozen=True)
class Commit:
    delta: Delta
    rebuilt: bool


class Writer:
    def __init__(self, ruleset: Ruleset, guard: Guard = Guard.NONE) -> None:
        self.ruleset = ruleset
        self.guard = guard
        self.nft = Nft()
        self.reader = netlink.Netlink(netlink.NETFILTER)
        self._main = Copy(tables.MAIN, self.nft, self.reader)
        self._twin = Copy(tables.TWIN, self.nft, self.reader)
        self._trusted = False
        self._twin_guards = False  # Whether an owned twin holds what was last committed.
        ruleset.put("writer", [COMPLETE])

    @property
    def left_out(self) -> list[str]:
        return self._main.left_out

    def distrust(self) -> None:
        """Make the next commit compare with the kernel instead of with the last commit."""
        self._trusted = False

    def give_up_ownership(self) -> bool:
        """Make the next commit leave plain tables, and return whether they are not plain already.

        Without their owner, persistent tables have one flag, and nft before 1.1 cannot list that as JSON.
        """
        if self.guard is not Guard.OWNED:
            return False
        self.guard, self._trusted = Guard.NONE, False
        return True

    def make_inherited_tables_plain(self) -> None:
        """Do what `give_up_ownership` does, before anything has been planned: copy the kernel's own listing."""
        found = self._main.look()
        if not any(flags & tables.NFT_TABLE_F_PERSIST for flags in found.values()):
            return
        listings = {family: self.nft.run(f"list table {family} {tables.MAIN}") for family in found}
        if not self._twin.is_complete():
            self._twin.load(listings)
        self._main.load(listings)
        self._twin.remove()

    def commit(self) -> Commit | None:
        """Bring the kernel in line. If this raises, the kernel keeps its old rules whole."""
        trusted, self._trusted = self._trusted, False
        twin_guarded, self._twin_guards = self._twin_guards, False
        planned = self.ruleset.delta()
        # Nothing below may put the twin in doubt: to build it anew is to be without it for a moment.
        self._twin_guards = twin_guarded and _applies(self._twin, planned)
        self.ruleset.committed()
        delta = planned if trusted else self._delta_from_kernel()
        rebuilt = False
        if delta is None or not _applies(self._main, delta):
            delta, rebuilt = self._rebuild(), True
        if self.guard is Guard.TWIN and not self._twin_guards:
            self._twin.build(self._whole(), tables.NFT_TABLE_F_OWNER, predecessor=self._main)
            self._twin_guards = True
        elif self.guard is not Guard.TWIN and (rebuilt or not trusted):
            self._twin.remove()
        self._trusted = True
        return Commit(delta, rebuilt) if delta else None

    def listing(self) -> Listing:
        return self.nft.listing(self._main.look())

    def forget(self, name: Name, keys: list[bytes]) -> None:
        """Delete elements that packets have added to a set."""
        self._main.forget(name, keys)
        if self._twin_guards:
            self._twin.forget(name, keys)

    @property
    def _main_flags(self) -> int:
        return _OWNED_AND_PERSISTENT if self.guard is Guard.OWNED else 0

    def _delta_from_kernel(self) -> Delta | None:
        """None means that only a rebuild will do. The kernel cannot change whether a table is persistent."""
        wanted = self._main_flags
        found = {flags & ~tables.NFT_TABLE_F_OWNER for flags in self._main.look().values()}
        if found != {wanted & ~tables.NFT_TABLE_F_OWNER} or not self._main.is_complete():
            return None
        if wanted:
            self._main.take_over(wanted)
        return self.listing().delta_to(self.ruleset)

    def _whole(self) -> Delta:
        whole = Listing().delta_to(self.ruleset)
        assert whole is not None
        return whole

    def _rebuild(self) -> Delta:
        """Replace the main tables while the twin enforces, and keep what they have learnt and counted."""
        whole = self._whole()
        if self._main.look() and not self._twin.is_complete():
            self._twin.build(whole, 0, predecessor=self._main)
        counts = {
            target.id: {element.key: element.packets for element in elements.read(self.reader, target.id)}
            for target in whole.new_sets
            if "counter" in target.options
        }
        self._main.build(whole, self._main_flags, predecessor=self._twin, counts=counts)
        for line in self._main.left_out:
            log.error("nftables refuses this, so it allows nothing: %s", line)
        return whole


def _applies(copy: Copy, delta: Delta) -> bool:
    try:
        if delta:
            copy.apply(delta)
    except (Rejected, OSError) as error:
        log.warning("a transaction was rejected, so the tables %s are rebuilt: %s", copy.name, error)
        return False
    return True
