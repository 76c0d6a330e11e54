"""What an agent tells the leader in its Lease: the ports that it grants and refuses, and how its virtual IPs stand."""

from collections.abc import Mapping

import msgspec

from .port_claims import CLAIM_ID_LENGTH, PortClaims, claim_id
from .virtual_ips.standing import Standing

_MAX_EXPLANATIONS = 200  # An object's annotations hold 256 KiB in all.


class _Wire(msgspec.Struct):
    """A stored format: agents of other releases read it."""

    format: int = 1
    holds: str = ""  # Claim IDs, joined with nothing between them.
    refuses: dict[str, str] = {}
    # Most addresses stand alike, so each standing comes once, with its addresses joined by spaces.
    virtual_ips: list[tuple[Standing, str]] | None = msgspec.field(name="virtualIPs", default=None)


class Report(msgspec.Struct, frozen=True):
    holds: frozenset[str] = frozenset()  # The granted claim IDs.
    # By the claim ID of a refused Service's first port: why, or an empty text where there was no room to say.
    refuses: dict[str, str] = {}
    virtual_ips: dict[str, Standing] | None = None  # By address. An agent of 0.2.0 or earlier reports none.

    @property
    def is_empty(self) -> bool:
        return not self.holds and not self.refuses and not self.virtual_ips


def encode(port_claims: PortClaims | None, standings: Mapping[str, Standing]) -> str:
    addresses_by_standing: dict[Standing, list[str]] = {}
    for address, standing in sorted(standings.items()):
        addresses_by_standing.setdefault(standing, []).append(address)
    wire = _Wire(virtual_ips=[(standing, " ".join(group)) for standing, group in addresses_by_standing.items()])
    if port_claims:
        wire.holds = "".join(port_claims.claim_ids)
        for number, key in enumerate(sorted(port_claims.conflicts)):
            claim = port_claims.claims[key]
            explanation = str(port_claims.conflicts[key]) if number < _MAX_EXPLANATIONS else ""
            wire.refuses[claim_id(claim.service.uid, claim.ports[0])] = explanation
    return msgspec.json.encode(wire).decode()


def decode(text: str | bytes) -> Report:
    """An unreadable report counts as an empty one."""
    try:
        wire = msgspec.json.decode(text, type=_Wire)
    except msgspec.DecodeError, UnicodeError:
        return Report()
    starts = range(0, len(wire.holds), CLAIM_ID_LENGTH)
    holds = frozenset(wire.holds[start : start + CLAIM_ID_LENGTH] for start in starts)
    if wire.virtual_ips is None:
        return Report(holds, wire.refuses)
    standings = {address: standing for standing, group in wire.virtual_ips for address in group.split()}
    return Report(holds, wire.refuses, standings)
