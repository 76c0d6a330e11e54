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
        droppable = _droppable(delta)
        self.left_out = []
        while True:
            try:
                self.nft.run("\n".join(lines))
            except Rejected as error:
                faulty = droppable.intersection(error.lines).difference(self.left_out)
                if not faulty:
                    raise
                for line in faulty:
                    log.error("nftables refuses this, so it allows nothing: %s", line)
                self.left_out += faulty
                lines = [line for line in lines if line not in faulty]
            else:
                return delta


def _droppable(delta: Delta) -> set[str]:
    """The commands whose absence can only forbid."""
    allowing = Delta(
        chains=[chain for chain in delta.chains if chain.only_allows],
        added={each: pairs for each, pairs in delta.added.items() if each.removing_forbids and not each.adding_forbids},
    )
    return {line for line in script.commands(allowing, one_by_one=True) if line.startswith(("add rule", "add element"))}
