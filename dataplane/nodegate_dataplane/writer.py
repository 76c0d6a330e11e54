"""The one writer: each batch of changes reaches the kernel as one transaction."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from . import elements, epoch, script
from .libnft import Nft, Rejected
from .listing import Listing
from .ruleset import Chain, Delta, Ruleset

log = logging.getLogger(__name__)

_STAMP = re.compile(rf"ct mark & 0x{epoch.MASK:08x} == (0x[0-9a-f]+)")


@dataclass(frozen=True)
class Commit:
    delta: Delta
    rebuilt: bool
    new_epoch: bool


class Writer:
    """`stamped` gives the chains that depend on the epoch; `clear_lap` removes a lap's stamps from conntrack."""

    def __init__(
        self, ruleset: Ruleset, stamped: Callable[[int], Iterable[Chain]], clear_lap: Callable[[int], None]
    ) -> None:
        self.ruleset = ruleset
        self.nft = Nft()
        self.elements = elements.Elements()
        self.ports = self.nft.ports | {self.elements.port}  # Of the netlink sockets through which we write.
        self.epoch = 0
        self.left_out: list[str] = []
        self._stamped = stamped
        self._clear_lap = clear_lap
        self._trusted = False

    def distrust(self) -> None:
        """Make the next commit compare with the kernel instead of with the last commit."""
        self._trusted = False

    def commit(self) -> Commit | None:
        """Bring the kernel in line. If this raises, the kernel keeps its old rules whole."""
        trusted, self._trusted = self._trusted, False
        before = self.epoch
        delta = self._next_delta() if trusted else self._delta_from_kernel()
        rebuilt = False
        if delta is None or (delta and not self._apply(delta)):
            delta, rebuilt = self._rebuild(), True
        self.ruleset.committed()
        self._trusted = True
        return Commit(delta, rebuilt, self.epoch != before) if delta else None

    def _next_delta(self) -> Delta:
        delta = self.ruleset.delta()
        if delta.may_forbid:
            self._set_epoch(epoch.following(self.epoch))
            return self.ruleset.delta()
        return delta

    def _delta_from_kernel(self) -> Delta | None:
        listing = self.nft.listing()
        if not self.epoch:
            rules = "\n".join(rule for chain in listing.chains.values() for rule in chain.rules)
            stamp = _STAMP.search(rules)
            if not stamp:
                self._clear_lap(epoch.lap(epoch.FIRST))
            self._set_epoch(int(stamp[1], 16) if stamp else epoch.FIRST)
        delta = listing.delta_to(self.ruleset)
        if delta:
            # Flows may have been allowed by rules that were not ours.
            self._set_epoch(epoch.following(self.epoch))
            return listing.delta_to(self.ruleset)
        return delta

    def _set_epoch(self, value: int) -> None:
        self.epoch = value
        self.ruleset.put("epoch", self._stamped(value))

    def _apply(self, delta: Delta) -> bool:
        try:
            if elements.can_carry(delta):
                self.elements.commit(delta)
            else:
                self.nft.run("\n".join(script.commands(delta)))
        except (Rejected, OSError) as error:
            log.warning("a transaction was rejected, so the tables are rebuilt: %s", error)
            return False
        return True

    def _rebuild(self) -> Delta:
        self._set_epoch(epoch.following(self.epoch))
        delta = Listing().delta_to(self.ruleset)
        assert delta is not None
        present = self.nft.run("list tables")
        families = tuple(family for family in script.FAMILIES if f"table {family} " in present)
        lines = [*script.clear(families), *script.commands(delta, one_by_one=True)]
        self.left_out = []
        try:
            self.nft.run("\n".join(lines))
        except Rejected:
            droppable = _droppable(delta)
            essential = [line for line in lines if line not in droppable]
            self.nft.check("\n".join(essential))
            self.left_out = self._refused(essential, [line for line in lines if line in droppable])
            for line in self.left_out:
                log.error("nftables refuses this, so it allows nothing: %s", line)
            self.nft.run("\n".join(line for line in lines if line not in self.left_out))
        return delta

    def _refused(self, essential: list[str], suspects: list[str]) -> list[str]:
        """By halving, since nft 1.0.6 does not say which line of a script is at fault."""
        try:
            self.nft.check("\n".join(essential + suspects))
        except Rejected:
            half = len(suspects) // 2
            return (
                self._refused(essential, suspects[:half]) + self._refused(essential, suspects[half:])
                if half
                else suspects
            )
        return []


def _droppable(delta: Delta) -> set[str]:
    """The commands whose absence can only forbid."""
    allowing = Delta(
        chains=[chain for chain in delta.chains if chain.only_allows],
        added={each: pairs for each, pairs in delta.added.items() if each.removing_forbids and not each.adding_forbids},
    )
    return {line for line in script.commands(allowing, one_by_one=True) if line.startswith(("add rule", "add element"))}
