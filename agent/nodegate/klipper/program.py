"""Stands in for the klipper-lb image: one port of one Service, programmed into this pod's own namespace."""

import logging
import signal
import socket
import time
from collections.abc import Mapping

from nodegate.model import nets
from nodegate.model.errors import Problem
from nodegate.model.objects import Port
from nodegate.model.settings import Settings
from nodegate.plan import hooks
from nodegate.services import maps
from nodegate.services.frontends import Frontend, FrontendKey
from nodegate.sources.decoding import read_core
from nodegate_dataplane.netlink import links
from nodegate_dataplane.nft.ruleset import Element, Ruleset
from nodegate_dataplane.nft.writer import Writer

log = logging.getLogger(__name__)


def frontends(environment: Mapping[str, str]) -> list[Frontend]:
    def words(name: str) -> list[str]:
        return environment.get(name, "").replace(",", " ").split()

    def number(name: str) -> int:
        text = environment.get(name, "").strip()
        if not (text.isdecimal() and 0 < int(text) <= 65535):
            raise ValueError(f"{name} must be a port number, not {text!r}")
        return int(text)

    try:
        port = Port(read_core.protocol(environment.get("DEST_PROTO", "").upper()), number("SRC_PORT"))
        ranges = nets.parse_list(words("SRC_RANGES")) or None
        backends = sorted(
            {(nets.canonical(each), number("DEST_PORT")) for each in words("DEST_IPS") or words("DEST_IP")}
        )
    except ValueError as error:
        raise Problem(str(error)) from error
    if not backends:
        raise Problem("DEST_IPS names no address")
    by_family = {v: tuple(each for each in backends if nets.version(each[0]) == v) for v in nets.VERSIONS}
    return [
        Frontend("klipper", FrontendKey(v, "", port), found, None, ranges) for v, found in by_family.items() if found
    ]


def _take_turn() -> socket.socket:
    """An svclb pod has a container for each port, and they share the one table."""
    lock = socket.socket(socket.AF_UNIX)
    for _ in range(600):
        try:
            lock.bind("\0nodegate-klipper")
        except OSError:
            time.sleep(0.05)
        else:
            return lock
    raise Problem("another container of this pod has been writing the rules for 30 s")


def run(environment: Mapping[str, str]) -> None:
    stopping = {signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, stopping)
    wanted = frontends(environment)
    served = [each for each in wanted if links.forwards(each.key.version)]
    for each in wanted:
        state = "is forwarded" if each in served else "is skipped, because this namespace does not forward that family"
        log.info("%s over IPv%d %s", each.key.port, each.key.version, state)
    if not served:
        raise Problem("this namespace forwards no family of DEST_IPS: set the sysctl net.ipv4.ip_forward in the pod")
    settings, ruleset = Settings("", policy=False), Ruleset()
    both = [maps.service_maps(version, False) for version in nets.VERSIONS]
    fixed = (
        *hooks.parts(settings, hooks.InUse(source_ranges=True)),
        *maps.hooks(),
        *maps.entries(both, both, ()),
        *(p for each in both for p in each.parts()),
    )
    own = (each.address for each in links.addresses() if not nets.within(each.address, maps.NEVER_ANSWERED))
    ruleset.put("fixed", (*fixed, *(Element(maps.ANSWERING[nets.version(each)].id, each) for each in own)))
    ruleset.put("ours", (element for each in served for element in each.elements()))
    with _take_turn():
        writer = Writer(ruleset)
        listed, prefix = writer.listing().sets, f"{wanted[0].key.as_text} "
        for name in (name for name in listed.keys() & ruleset.sets.values.keys() if "_node" in name.name):
            others = (each for each in listed[name].elements.items() if not f"{each[0]} ".startswith(prefix))
            ruleset.put(name, (Element(name, *each) for each in others))
        writer.commit()
    log.info("the rules are in place")
    signal.sigwait(stopping)
