"""The one writer: each batch of changes reaches the kernel as one transaction.

Whatever happens to this process, one whole copy of the rules is hooked at every moment. So the main tables are
replaced only while a second copy, the twin, enforces in their place.
"""

import logging
from dataclasses import dataclass

from nodegate_dataplane import netlink

from . import elements, features, tables
from .guard import Guard
from .library import Nft, Rejected
from .listing import Listing
from .ruleset import Delta, Name, Ruleset
from .table_copy import COMPLETE, TableCopy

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
        self.reader = netlink.Netlink(netlink.NETLINK_NETFILTER)
        self._main = TableCopy(tables.MAIN, self.nft, self.reader)
        self._twin = TableCopy(tables.TWIN, self.nft, self.reader)
        self._trusted = False  # Whether the main tables are known to hold what was last committed.
        self._twin_guards = False  # Whether an owned twin holds what was last committed.
        self._diagnoses: dict[str, str] = {}  # By the error of a rebuild, until one succeeds.
        ruleset.put("writer", [COMPLETE])

    @property
    def left_out(self) -> list[str]:
        """The allowing commands that nftables refused in the last rebuild."""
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
        self.guard = Guard.NONE
        self._trusted = False
        return True

    def make_inherited_tables_plain(self) -> None:
        """Do what `give_up_ownership` does, before anything has been planned: copy the kernel's own listing."""
        flags_by_family = self._main.flags_by_family()
        if not any(flags & tables.NFT_TABLE_F_PERSIST for flags in flags_by_family.values()):
            return
        listings = {family: self.nft.list_main_table(family) for family in flags_by_family}
        if not self._twin.is_complete():
            self._twin.load(listings)
        self._main.load(listings)
        self._twin.remove()

    def commit(self) -> Commit | None:
        """Bring the kernel in line, and return what changed, if anything did.

        If this raises, the kernel keeps its old rules whole.
        """
        was_trusted = self._trusted
        twin_was_guarding = self._twin_guards
        # Each stays false if its copy's write raises, so that the next commit does not rely on that copy.
        self._trusted = False
        self._twin_guards = False

        planned = self.ruleset.delta()
        # The twin goes first, so that a failure of the main tables does not force its rebuild, which leaves a gap.
        if twin_was_guarding:
            self._twin_guards = _try_to_apply(self._twin, planned)
        self.ruleset.committed()

        delta = planned if was_trusted else self._delta_from_kernel()
        rebuilt = False
        if delta is None or not _try_to_apply(self._main, delta):
            delta = self._rebuild_or_explain()
            rebuilt = True

        if self.guard is Guard.TWIN:
            if not self._twin_guards:
                self._twin.build(self._whole_ruleset(), tables.NFT_TABLE_F_OWNER, predecessor=self._main)
                self._twin_guards = True
        elif rebuilt or not was_trusted:  # This rebuild, or one that was interrupted, may have left a twin.
            self._twin.remove()
        self._trusted = True
        return Commit(delta, rebuilt) if delta else None

    def listing(self) -> Listing:
        return self.nft.listing(self._main.flags_by_family())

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
        # The owner flag is left out of the comparison, since a table loses it when its process ends.
        wanted_flags = self._main_flags & ~tables.NFT_TABLE_F_OWNER
        found_flags = {flags & ~tables.NFT_TABLE_F_OWNER for flags in self._main.flags_by_family().values()}
        if found_flags != {wanted_flags} or not self._main.is_complete():
            return None
        if self.guard is Guard.OWNED:
            self._main.take_over(self._main_flags)
        return self.listing().delta_to(self.ruleset)

    def _whole_ruleset(self) -> Delta:
        """The delta from empty tables."""
        whole = Listing().delta_to(self.ruleset)
        assert whole is not None
        return whole

    def _rebuild_or_explain(self) -> Delta:
        """nft reports a missing module as "No such file or directory", so add what the kernel lacks."""
        try:
            whole = self._rebuild()
        except (Rejected, OSError) as error:
            # The trials take a while, and a failed commit is repeated every second.
            if str(error) not in self._diagnoses:
                self._diagnoses[str(error)] = self._what_the_kernel_lacks()
            if diagnosis := self._diagnoses[str(error)]:
                raise Rejected(f"{diagnosis}; nftables says: {error}") from error
            raise
        self._diagnoses.clear()
        return whole

    def _what_the_kernel_lacks(self) -> str:
        try:
            lacking = features.missing(self.nft)
        except Rejected:
            return ""
        return features.describe(lacking) if lacking else ""

    def _rebuild(self) -> Delta:
        """Replace the main tables while the twin enforces, and keep what they have learnt and counted."""
        whole = self._whole_ruleset()
        if self._main.flags_by_family() and not self._twin.is_complete():
            self._twin.build(whole, flags=0, predecessor=self._main)
        counts = {target.id: self._packet_counts(target.id) for target in whole.new_sets if "counter" in target.options}
        self._main.build(whole, self._main_flags, predecessor=self._twin, counts=counts)
        for line in self._main.left_out:
            log.error("nftables refuses this, so it allows nothing: %s", line)
        return whole

    def _packet_counts(self, name: Name) -> dict[bytes, int]:
        return {element.key: element.packets for element in elements.read(self.reader, name)}


def _try_to_apply(copy: TableCopy, delta: Delta) -> bool:
    try:
        if delta:
            copy.apply(delta)
    except (Rejected, OSError) as error:
        log.warning("a transaction was rejected, so the tables %s are rebuilt: %s", copy.name, error)
        return False
    return True
