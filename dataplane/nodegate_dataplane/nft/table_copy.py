"""One copy of the ruleset in the kernel: the inet and the bridge table of one name."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping

from nodegate_dataplane import netlink

from . import elements, script, tables
from .library import Nft, Rejected
from .ruleset import Chain, Delta, Name

log = logging.getLogger(__name__)

# This empty chain is added together with the hooks, so a copy that has it is fully built.
COMPLETE = Chain("complete", ())
_COPY_ATTEMPTS = 5


class TableCopy:
    """Every write goes through libnftables' own socket, since an owned table takes writes from no other."""

    def __init__(self, name: str, nft: Nft, reader: netlink.Netlink) -> None:
        self.name = name
        self.flags = 0
        self.left_out: list[str] = []  # The allowing commands that nftables refused in the last build.
        self._nft = nft
        self._reader = reader
        self._families: set[str] = set()  # Those in which its table exists.

    def flags_by_family(self) -> dict[str, int]:
        """Return the flags of each of its tables that exists, and remember which do."""
        flags = tables.flags_by_family(self._reader, self.name)
        self._families = set(flags)
        return flags

    def is_complete(self) -> bool:
        return tables.has_chain(self._reader, COMPLETE.family, self.name, COMPLETE.name)

    def take_over(self, flags: int) -> None:
        """Become the owner of persistent tables that an earlier process left."""
        self._nft.socket.transact(tables.creation(family, self.name, flags) for family in self.flags_by_family())
        self.flags = flags

    def remove(self) -> None:
        self._nft.socket.transact(tables.deletion(family, self.name) for family in self.flags_by_family())
        self._families = set()

    def apply(self, delta: Delta) -> None:
        """In one transaction."""
        if elements.can_write(delta):
            self._nft.socket.transact(elements.changes(delta, self.name))
        else:
            self._create_tables(delta)
            self._run(delta)

    def build(self, whole: Delta, flags: int, predecessor: TableCopy, counts: elements.Counts | None = None) -> None:
        """Fill new tables, and hook them only when they hold all that is planned and all that `predecessor` learnt."""
        self.remove()
        self.flags = flags
        deciding = [chain for chain in whole.chains if chain.hook and not chain.hook.only_records]
        other_chains = [chain for chain in whole.chains if chain not in deciding and chain != COMPLETE]
        ranges = {target: pairs for target, pairs in whole.added.items() if not elements.is_hashed(target)}
        hashed = {target: pairs for target, pairs in whole.added.items() if elements.is_hashed(target)}
        try:
            self._create_tables(whole)
            self._run_leaving_out_refused(Delta(new_sets=whole.new_sets, chains=other_chains, added=ranges))
            self._nft.socket.transact(elements.changes(Delta(added=hashed), self.name, counts))
            # From here on packets are recorded in both copies, so no entry falls between them.
            for target in whole.new_sets:
                if target.is_state:
                    self._inherit(target.id, predecessor)
            self._run(Delta(chains=[*deciding, COMPLETE]))
        except Rejected, OSError:
            with contextlib.suppress(OSError):
                self.remove()
            raise

    def load(self, listings: Mapping[str, str]) -> None:
        """Replace the tables with plain ones that hold what `nft list table` has printed for each family."""
        self.remove()
        lines = []
        for family, listing in listings.items():
            _heading, *body = listing.splitlines()
            lines.append(f"table {family} {self.name} {{")
            lines.extend(line for line in body if not line.startswith("\tflags "))
        self._nft.run("\n".join(lines))

    def forget(self, name: Name, keys: list[bytes]) -> None:
        """Delete elements that packets have added."""
        try:
            self._nft.socket.transact(elements.deletions(self.name, name, keys))
        except FileNotFoundError:  # One of them has expired, which undid the whole transaction.
            half = len(keys) // 2
            if half:
                self.forget(name, keys[:half])
                self.forget(name, keys[half:])

    def _create_tables(self, delta: Delta) -> None:
        needed = {target.family for target in delta.new_sets} | {chain.family for chain in delta.chains}
        missing = needed - self._families
        if missing:
            self._nft.socket.transact(tables.creation(family, self.name, self.flags) for family in sorted(missing))
            self._families |= missing

    def _inherit(self, name: Name, predecessor: TableCopy) -> None:
        """Copy the elements that packets have added to the predecessor's set."""
        for attempts_left in reversed(range(_COPY_ATTEMPTS)):
            try:
                self._nft.socket.transact(elements.copies(self._reader, name, predecessor.name, self.name))
                return
            except OSError as error:  # A packet may have added one of the keys meanwhile.
                if not attempts_left:
                    log.warning("the entries of %s could not be kept: %s", name.name, error)

    def _run(self, delta: Delta) -> None:
        self._nft.run("\n".join(self._commands(delta)))

    def _commands(self, delta: Delta, *, one_by_one: bool = False) -> list[str]:
        if self.name == tables.TWIN:
            delta = dataclasses.replace(delta, chains=[_as_twin(chain) for chain in delta.chains])
        return list(script.commands(delta, self.name, one_by_one=one_by_one))

    def _run_leaving_out_refused(self, delta: Delta) -> None:
        """Where nftables refuses only commands that allow traffic, run the rest. That fails closed."""
        self.left_out = []
        try:
            self._run(delta)
        except Rejected:
            lines = self._commands(delta, one_by_one=True)
            droppable = self._droppable(delta)
            essential = [line for line in lines if line not in droppable]
            self._nft.check("\n".join(essential))
            self.left_out = self._refused(essential, [line for line in lines if line in droppable])
            self._nft.run("\n".join(line for line in lines if line not in self.left_out))

    def _droppable(self, delta: Delta) -> set[str]:
        """The commands whose absence can only forbid."""
        allowing = Delta(chains=[chain for chain in delta.chains if chain.only_allows])
        for target, pairs in delta.added.items():
            if target.removing_forbids and not target.adding_forbids:
                allowing.added[target] = pairs
        lines = self._commands(allowing, one_by_one=True)
        return {line for line in lines if line.startswith(("add rule", "add element"))}

    def _refused(self, essential: list[str], suspects: list[str]) -> list[str]:
        """Find the refused suspects by halving, since nft 1.0.6 does not say which line of a script is at fault."""
        try:
            self._nft.check("\n".join(essential + suspects))
        except Rejected:
            half = len(suspects) // 2
            if not half:
                return suspects
            return self._refused(essential, suspects[:half]) + self._refused(essential, suspects[half:])
        return []


def _as_twin(chain: Chain) -> Chain:
    """A twin's chain runs just after the main one, so that the main one translates, counts and reports."""
    if chain.only_reports:
        return dataclasses.replace(chain, rules=())
    if chain.hook:
        return dataclasses.replace(chain, hook=chain.hook._replace(priority=chain.hook.priority + 1))
    return chain
