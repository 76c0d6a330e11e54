"""When an agent may take the leader's Lease, and when it must stop leading. No I/O: the time is passed in.

Clocks of different machines are never compared. The others count LEASE_SECONDS from when they saw the last renewal,
and the leader counts the shorter TERM_SECONDS from before it sent that renewal. So it stops before another starts.
"""

from nodegate.model.objects import Lease, Object

LEASE_SECONDS = 15
TERM_SECONDS = 10
RENEWAL_SECONDS = 4
RETRY_SECONDS = 1


class Candidacy:
    """One agent's view of the leader's Lease."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._lease: Lease | None = None
        self._expires_at = 0.0

    @property
    def leader(self) -> str:
        """The node that the Lease names, even if it has expired. As in the Lease itself, empty means none."""
        return self._lease.holder if self._lease else ""

    @property
    def names_another_node(self) -> bool:
        return bool(self.leader) and self.leader != self._node

    def lease_seen(self, seen: Object | None, now: float) -> bool:
        """Take the Lease, or None where it is gone. Return whether it has changed."""
        lease = seen if isinstance(seen, Lease) else None
        if lease == self._lease:
            return False  # Listing a Lease again does not renew it.
        self._lease = lease
        self._expires_at = now + lease.seconds if lease else now
        return True

    def seconds_until_vacant(self, now: float) -> float:
        """Zero means that this agent may try to take the Lease."""
        return max(self._expires_at - now, 0) if self.names_another_node else 0


class Term:
    """The time for which an agent leads. It starts when the agent has taken the Lease."""

    def __init__(self, now: float) -> None:
        self.ends_at = now + TERM_SECONDS
        self.seconds_to_next_renewal = RENEWAL_SECONDS

    def renewed(self, sent_at: float) -> None:
        self.ends_at = sent_at + TERM_SECONDS
        self.seconds_to_next_renewal = RENEWAL_SECONDS

    def renewal_failed(self) -> None:
        self.seconds_to_next_renewal = RETRY_SECONDS
