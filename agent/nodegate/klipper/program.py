"""Stands in for the klipper-lb image: one port of one Service, programmed into this pod's own namespace.

An svclb pod has a container for each port, and they share one table. So each writes under a lock, and keeps the
elements that the others have written.
"""

import logging
import signal
import socket
import time
from collections.abc import Iterator, Mapping

from nodegate.model import nets
from nodegate.model.errors import Problem
from nodegate.model.settings import Settings
from nodegate.plan import hooks
from nodegate.services import chains, maps
from nodegate.services.frontends import Frontend, FrontendKey, elements_of
from nodegate_dataplane import sysctls
from nodegate_dataplane.netlink import links
from nodegate_dataplane.nft.listing import Listing
from nodegate_dataplane.nft.ruleset import Element, Part, Ruleset
from nodegate_dataplane.nft.writer import Writer

from .environment import read_frontends

log = logging.getLogger(__name__)

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_LOCK_NAME = "\0nodegate-klipper"  # An abstract socket's name belongs to the network namespace, as the table does.
_LOCK_WAIT_SECONDS, _LOCK_TRIES_PER_SECOND = 30, 20
# Both families, whatever this container serves: another container may serve the other.
_GROUPS = [maps.service_maps(version, False) for version in nets.VERSIONS]


def run(environment: Mapping[str, str]) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    frontends = _in_forwarded_families(read_frontends(environment))
    ruleset = Ruleset()
    ruleset.put("shared", _shared_parts())
    ruleset.put("this container", elements_of(frontends))
    with _lock_table():
        writer = Writer(ruleset)
        ruleset.put("other containers", _elements_of_other_ports(writer.listing(), frontends[0].key))
        writer.commit()
    log.info("the rules are in place")
    signal.sigwait(_STOP_SIGNALS)


def _in_forwarded_families(frontends: list[Frontend]) -> list[Frontend]:
    forwarded = []
    for frontend in frontends:
        port, version = frontend.key.port, frontend.key.version
        if sysctls.forwards(version):
            log.info("%s over IPv%d is forwarded", port, version)
            forwarded.append(frontend)
        else:
            log.info("%s over IPv%d is skipped, because this namespace does not forward that family", port, version)
    if not forwarded:
        raise Problem("this namespace forwards no family of DEST_IPS: set the sysctl net.ipv4.ip_forward in the pod")
    return forwarded


def _shared_parts() -> Iterator[Part]:
    """What every container of the pod writes alike."""
    yield from hooks.parts(Settings("", policy=False), hooks.InUse(source_ranges=True))
    yield from chains.hooks()
    yield from chains.for_groups(_GROUPS, with_source_ranges=_GROUPS, affinity_timeouts=())
    for own in links.addresses():
        if not nets.within(own.address, maps.NEVER_ANSWERED):
            yield Element(maps.NODE_ADDRESS_SETS[nets.version(own.address)].id, own.address)


def _elements_of_other_ports(listing: Listing, own_key: FrontendKey) -> Iterator[Element]:
    own_prefix = f"{own_key.as_text} "  # The space keeps port 80 from matching port 8080.
    names = [target.id for group in _GROUPS for target in group.frontend_sets() if target.id in listing.sets]
    for name in names:
        for key, value in listing.sets[name].elements.items():
            if not f"{key} ".startswith(own_prefix):
                yield Element(name, key, value)


def _lock_table() -> socket.socket:
    """Closing the socket releases the lock."""
    lock = socket.socket(socket.AF_UNIX)
    for _ in range(_LOCK_WAIT_SECONDS * _LOCK_TRIES_PER_SECOND):
        try:
            lock.bind(_LOCK_NAME)
        except OSError:
            time.sleep(1 / _LOCK_TRIES_PER_SECOND)
        else:
            return lock
    raise Problem(f"another container of this pod has been writing the rules for {_LOCK_WAIT_SECONDS} s")
