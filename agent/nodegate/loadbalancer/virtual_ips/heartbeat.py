"""What an agent broadcasts on a layer-2 network. Agents of other releases read it, so fields may only be appended.

One node's heartbeat stands in for a probe of every address that it holds, so an idle network carries few frames.
"""

from collections.abc import Iterator, Mapping

import msgspec

from nodegate.model.digest import digest

_MOST_HOLDINGS_BYTES = 1100  # With the other fields, a frame then fits IPv6's smallest MTU.
_BYTES_AROUND_A_HOLDING = 3


class Fitness(msgspec.Struct, frozen=True, array_like=True):
    """How well a node is suited to hold addresses."""

    is_in_touch: bool = True  # Whether it reaches the API server, and its rules follow.
    is_excluded: bool = False  # From external load balancers, by its label.
    # The revision up to which it has seen every Service. Of two that disagree on an address, the higher is right.
    revision: int = 0

    @property
    def order(self) -> tuple[bool, bool]:
        """The fitter sorts first."""
        return not self.is_in_touch, self.is_excluded


class Heartbeat(msgspec.Struct, frozen=True, array_like=True):
    cluster: bytes
    node: str  # See `node_id`.
    fitness: Fitness
    was_alone: bool  # Whether it has lately heard no other agent, as when it was cut off.
    clashes_lost: int  # When this rises, the other holders announce their addresses again.
    holdings: dict[str, str]  # Some or all of the addresses that it holds, each with the `identity` of its duty.


_decoder = msgspec.msgpack.Decoder(Heartbeat)


def node_id(name: str) -> str:
    """Every machine on the network hears heartbeats, so they carry no names."""
    return digest("node", name)


def encode(heartbeat: Heartbeat) -> Iterator[bytes]:
    """Yield as many frames as its holdings need. Each is a whole heartbeat."""
    for holdings in _in_parts(heartbeat.holdings):
        yield msgspec.msgpack.encode(msgspec.structs.replace(heartbeat, holdings=holdings))


def decode(payload: bytes) -> Heartbeat | None:
    try:
        return _decoder.decode(payload)
    except msgspec.DecodeError, UnicodeError:
        return None


def _in_parts(holdings: Mapping[str, str]) -> Iterator[dict[str, str]]:
    part: dict[str, str] = {}
    size = 0
    for address, identity in holdings.items():
        if size > _MOST_HOLDINGS_BYTES:
            yield part
            part, size = {}, 0
        part[address] = identity
        size += len(address) + len(identity) + _BYTES_AROUND_A_HOLDING
    yield part
