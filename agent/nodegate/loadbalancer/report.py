"""What an agent tells the leader in its Lease: the ports that it holds, and those that it refuses."""

import msgspec

from .port_claims import TOKEN_LENGTH, PortClaims, token

_MAX_REASONS = 200  # An object's annotations hold 256 KiB in all.


class _Wire(msgspec.Struct):
    format: int = 1
    holds: str = ""  # Tokens, joined.
    refuses: dict[str, str] = {}  # The token of a Service's first port, and why.


class Report(msgspec.Struct, frozen=True):
    holds: frozenset[str] = frozenset()
    refuses: dict[str, str] = {}


def encode(port_claims: PortClaims) -> str:
    refuses = {
        token(claim.service.uid, claim.slots[0]): reason if number < _MAX_REASONS else ""
        for number, (key, reason) in enumerate(sorted(port_claims.refused.items()))
        for claim in [port_claims.claims[key]]
    }
    return msgspec.json.encode(_Wire(holds="".join(port_claims.tokens), refuses=refuses)).decode()


def decode(text: str | bytes) -> Report:
    """An unreadable report says nothing."""
    try:
        found = msgspec.json.decode(text, type=_Wire)
    except msgspec.DecodeError, UnicodeError:
        return Report()
    starts = range(0, len(found.holds), TOKEN_LENGTH)
    return Report(frozenset(found.holds[each : each + TOKEN_LENGTH] for each in starts), found.refuses)
