"""Remembers allowing verdicts, for pods whose policies are too long to go through for every packet.

A verdict depends only on client, server, protocol and port. The key also holds a generation, which is a constant in
the rules: a transaction that can forbid something raises it, and every older entry stops matching at once.
A full set only means judging again.
"""

import random
from collections.abc import Collection, Iterator

from nodegate.model.nets import VERSIONS
from nodegate.model.policy import Direction
from nodegate.rules.sets import ADDRESS, CLIENT, SERVER, address_sets, constant
from nodegate_dataplane.nft.ruleset import Chain, Part, Set

# A lookup in the cache costs about as much as this many of a policy's comparisons.
WORTHWHILE_ABOVE = 8
_GENERATIONS = 1 << 31
_OPTIONS = ("size 65535", "flags dynamic,timeout", "timeout 1m")

# The addresses of isolated pods whose policies are short. Their verdicts are never looked up, so they are not added.
UNCACHED = {direction: address_sets(f"uncached_{direction}") for direction in Direction}


class VerdictCache:
    def __init__(self) -> None:
        # The sets can outlive the process, so a new one must not count from where the last one did.
        self.generation = random.randrange(_GENERATIONS)

    def forget(self) -> None:
        self.generation = (self.generation + 1) % _GENERATIONS

    def parts(self, cached_directions: Collection[Direction]) -> Iterator[Part]:
        for direction in Direction:
            yield from UNCACHED[direction].values()
            if direction in cached_directions:
                yield from self._cached(direction)
            else:
                yield Chain(f"allow_{direction}", ("accept",))

    def _cached(self, direction: Direction) -> Iterator[Part]:
        lookups, additions = [], []
        for protocol in ("tcp", "udp"):
            for version in VERSIONS:
                fields = ("integer", ADDRESS[version], ADDRESS[version], "inet_service")
                target = Set(f"allowed_{direction}_{protocol}{version}", fields, options=_OPTIONS)
                yield target
                key = f"{constant(self.generation)} . {CLIENT[version]} . {SERVER[version]} . ct reply proto-src"
                lookups.append(f"meta l4proto {protocol} {key} @{target.name} accept")
                additions.append(f"meta l4proto {protocol} add @{target.name} {{ {key} }}")
        yield Chain(f"accept_cached_{direction}", tuple(lookups))
        own_end = direction.own(CLIENT, SERVER)
        skips = (f"{own_end[version]} @{UNCACHED[direction][version].name} accept" for version in VERSIONS)
        yield Chain(f"allow_{direction}", (*skips, *additions, "accept"))
