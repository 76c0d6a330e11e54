"""Names the packets that the kernel reports as denied, for whoever is listening."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from nodegate.kube.events import timestamp
from nodegate.lb.frontends import Place
from nodegate.model import nets
from nodegate.model.errors import Problem
from nodegate.model.objects import Port
from nodegate.plan.node import NodePlan
from nodegate.policy.denial import LOG_GROUP
from nodegate_dataplane import nflog

Drop = dict[str, Any]
_MEANINGS = {
    "unknown": "no known pod holds the address",
    "forged": "the source address is not the sender's",
    "held": "the address is reused, and the other node has not confirmed that",
    "untracked": "it belongs to no tracked connection",
    "not_addressed": "it is broadcast, multicast or link-local, to an isolated pod",
}


class Drops:
    def __init__(self, plan: NodePlan) -> None:
        self._plan = plan
        self._listeners: list[asyncio.Queue[Drop]] = []
        try:
            # Only one socket in a network namespace can hold the group, which keeps a second agent out too.
            self._socket = nflog.subscribe(LOG_GROUP)
        except OSError as error:
            cause = "another agent runs on this node, or this one lacks root's NET_ADMIN capability"
            raise Problem(f"cannot take NFLOG group {LOG_GROUP} ({error.strerror}): {cause}") from error

    @contextlib.contextmanager
    def listen(self) -> Iterator[asyncio.Queue[Drop]]:
        queue, loop = asyncio.Queue[Drop](1000), asyncio.get_running_loop()
        self._read()  # What came while nobody listened is old.
        self._listeners.append(queue)
        loop.add_reader(self._socket, self._read)
        try:
            yield queue
        finally:
            self._listeners.remove(queue)
            if not self._listeners:
                loop.remove_reader(self._socket)

    def _read(self) -> None:
        while True:
            with contextlib.suppress(OSError):  # The buffer overflowed.
                for datagram in self._socket.waiting():
                    for packet in nflog.parse(datagram) if self._listeners else ():
                        drop = self._describe(packet)
                        for queue in (each for each in self._listeners if not each.full()):
                            queue.put_nowait(drop)
                return

    def _describe(self, packet: nflog.Logged) -> Drop:
        cause, _, way = packet.prefix.partition(" ")
        client, server, port = packet.source, packet.destination, packet.destination_port
        if way == "reply":
            client, server, port = server, client, packet.source_port
        audit, cause = cause.startswith("audit_"), cause.removeprefix("audit_")
        holders = [self._plan.directory.holders.get(each) for each in (client, server)]
        own = holders[cause == "ingress"] if cause in ("ingress", "egress") else None
        policies = [each.key for each in self._plan.cluster.isolating(own.pod, cause)] if own else []
        if cause == "source_range":
            detail = f"outside the source ranges of {self._service(server, Port(packet.protocol, port))}"
        else:
            detail = _MEANINGS.get(cause) or f"isolated by {', '.join(policies)}"
        names = [each.pod.key if each else None for each in holders]
        return {
            "time": timestamp("milliseconds"),
            "from": {"address": client, "pod": names[0]},
            "to": {"address": server, "pod": names[1]},
            "protocol": packet.protocol.upper(),
            "port": port,
            "cause": cause,
            "policies": policies,
            "detail": detail,
            "audit": audit,
        }

    def _service(self, address: str, port: Port) -> str:
        at = self._plan.balancer.programmed.at if self._plan.balancer else {}
        places = (Place(nets.version(address), each, port) for each in (address, ""))
        return next((f"Service {at[each].service}" for each in places if each in at), "its Service")
