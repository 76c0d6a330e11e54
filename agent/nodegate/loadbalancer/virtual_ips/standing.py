"""How one virtual IP stands on one node, as its agent tells the leader. It is part of a stored format."""

import enum

import msgspec


class Layer2(enum.StrEnum):
    NONE = ""  # The node has no part in it.
    HOLDING = "holding"
    STANDING_BY = "standingBy"  # It would take the address if that fell silent.
    PROBING = "probing"  # The address is an offer, and the node has not finished its check.
    VACANT = "vacant"  # The address is an offer, and nothing answers for it.
    TAKEN = "taken"  # A machine with no live agent answers for it. `detail` is its MAC.
    LOCAL = "local"  # Another program has put it on this node.
    NO_INTERFACE = "noInterface"  # `detail` says why.


class Cause(enum.StrEnum):
    """What had become of the last holder when this node took the address."""

    SILENT = "silent"
    RELEASED = "released"
    AGENT_DOWN = "agentDown"
    OUT_OF_TOUCH = "outOfTouch"
    EXCLUDED = "excluded"


class Standing(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    layer2: Layer2 = Layer2.NONE
    detail: str = ""
    interface: str = ""
    is_on_link: bool = False  # Whether that interface is on the address's own network.
    since: float = 0  # When the node took the address, by its own wall clock.
    cause: Cause | None = None
    is_cut_off: bool = False  # Whether it holds the address while it hears none of the agents that it used to hear.
    is_routed: bool = False
    breaker: int = 0  # The one that would withdraw its route, if any would.

    @property
    def is_announcing(self) -> bool:
        return self.layer2 is Layer2.HOLDING or self.is_routed
