"""A Service's assignments as JSON, in the message of its condition nodegate.dev/AddressPool. It is a stored format."""

from collections.abc import Iterable

import msgspec

from nodegate.model import nets
from nodegate.model.assignment import Announcement, Assignment, Mode

from . import selectors, wire


class _Entry(wire.Wire, omit_defaults=True):
    address: str
    pool: str
    modes: tuple[Mode, ...]
    interfaces: tuple[str, ...] = ()
    node_selectors: list[wire.Selector] | None = None
    retained: bool = False
    on_link: bool = False
    holder: str = ""
    interface: str = ""
    routers: tuple[str, ...] = ()
    sharing_key: str = ""


def encode(assignments: Iterable[Assignment]) -> str:
    return msgspec.json.encode([_entry(assignment) for assignment in assignments]).decode()


def decode(text: str) -> tuple[Assignment, ...]:
    """An unreadable record counts as an empty one, which still keeps its Service off the nodes' addresses."""
    try:
        return tuple(map(_assignment, msgspec.json.decode(text, type=list[_Entry])))
    except ValueError, msgspec.DecodeError:
        return ()


def _entry(assignment: Assignment) -> _Entry:
    announcement = assignment.announcement
    return _Entry(
        address=assignment.address,
        pool=assignment.pool,
        modes=announcement.modes,
        interfaces=announcement.interfaces,
        node_selectors=[selectors.write(selector) for selector in announcement.node_selectors] or None,
        retained=assignment.is_retained,
        on_link=assignment.is_on_link,
        holder=assignment.holder,
        interface=assignment.interface,
        routers=assignment.routers,
        sharing_key=assignment.sharing_key,
    )


def _assignment(entry: _Entry) -> Assignment:
    return Assignment(
        address=nets.canonical(entry.address),
        pool=entry.pool,
        announcement=Announcement(entry.modes, entry.interfaces, selectors.read_list(entry.node_selectors)),
        is_retained=entry.retained,
        is_on_link=entry.on_link,
        holder=entry.holder,
        interface=entry.interface,
        routers=entry.routers,
        sharing_key=entry.sharing_key,
    )
