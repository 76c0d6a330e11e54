"""The reasons that users see on a Service or a pool. Their values are documented, so they must not change."""

import enum


class Reason(enum.StrEnum):
    """Of our condition in a Service's status, and of the event that reports it."""

    SERVING = "Serving"
    INVALID_SETTING = "InvalidSetting"
    # On the nodes' addresses.
    PORT_CONFLICT = "PortConflict"
    NO_LOCAL_ENDPOINT = "NoLocalEndpoint"
    AGENT_DOWN = "AgentDown"
    NODE_NOT_READY = "NodeNotReady"
    NO_ELIGIBLE_NODE = "NoEligibleNode"
    NO_NODE_ADDRESS = "NoNodeAddress"
    # On addresses from a pool.
    UNKNOWN_POOL = "UnknownPool"
    INVALID_ADDRESS = "InvalidAddress"
    ADDRESS_NOT_IN_POOL = "AddressNotInPool"
    ADDRESS_IN_USE = "AddressInUse"
    POOL_EXHAUSTED = "PoolExhausted"
    POOL_NOT_ALLOWED = "PoolNotAllowed"
    NO_INTERFACE = "NoInterface"
    PENDING = "Pending"


class EventReason(enum.StrEnum):
    """Of the events that have no condition."""

    STANDING_BY = "StandingBy"
    NODE_POOL_IGNORED = "NodePoolIgnored"
    STATUS_CONTESTED = "StatusContested"
    ANNOUNCED = "Announced"
    ADDRESS_MOVED = "AddressMoved"
    ADDRESS_SKIPPED = "AddressSkipped"
    ADDRESS_RETAINED = "AddressRetained"
    ADDRESS_RELEASED = "AddressReleased"


class PoolReason(enum.StrEnum):
    """Of an AddressPool's Ready condition."""

    READY = "Ready"
    INVALID_RANGE = "InvalidRange"
    INVALID_SELECTOR = "InvalidSelector"
    OVERLAP = "Overlap"
