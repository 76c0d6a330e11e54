"""What an agent tells the leader in its Lease: the ports that it has granted, and the Services that it refuses."""

import msgspec

from .port_claims import CLAIM_ID_LENGTH, PortClaims, claim_id

_MAX_EXPLANATIONS = 200  # An object's annotations hold 256 KiB in all.


class _Wire(msgspec.Struct):
    """A stored format: agents of other releases read it."""

    format: int = 1
    holds: str = ""  # Claim IDs, joined with nothing between them.
    refuses: dict[str, str] = {}


class Report(msgspec.Struct, frozen=True):
    holds: frozenset[str] = frozenset()  # The granted claim IDs.
    # By the claim ID of a refused Service's first port: why, or an empty text where there was no room to say.
    refuses: dict[str, str] = {}

    @property
    def is_empty(self) -> bool:
        return not self.holds and not self.refuses


def encode(port_claims: PortClaims) -> str:
    refuses = {}
    for number, key in enumerate(sorted(port_claims.conflicts)):
        claim = port_claims.claims[key]
        explanation = str(port_claims.conflicts[key]) if number < _MAX_EXPLANATIONS else ""
        refuses[claim_id(claim.service.uid, claim.ports[0])] = explanation
    return msgspec.json.encode(_Wire(holds="".join(port_claims.claim_ids), refuses=refuses)).decode()


def decode(text: str | bytes) -> Report:
    """An unreadable report counts as an empty one."""
    try:
        wire = msgspec.json.decode(text, type=_Wire)
    except msgspec.DecodeError, UnicodeError:
        return Report()
    starts = range(0, len(wire.holds), CLAIM_ID_LENGTH)
    return Report(frozenset(wire.holds[start : start + CLAIM_ID_LENGTH] for start in starts), wire.refuses)
