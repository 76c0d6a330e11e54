"""Names the packets that the kernel reports as denied, for whoever is listening."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from nodegate.model import nets
from nodegate.model.errors import Problem
from nodegate.model.objects import Pod, Port
from nodegate.plan.node import NodePlan
from nodegate.rules.denial import LOG_GROUP
from nodegate.services.frontends import FrontendKey
from nodegate.sources.api.events import timestamp
from nodegate_dataplane.netlink import nflog

Drop = dict[str, Any]
_MEANINGS = {
    "unknown": "no known pod holds the address",
    "forged": "the source address is not the sender's",
    "held": "the address is reused, and the other node has not confirmed that",
    "untracked": "conntrack finds it invalid, or cannot tell which end opened its connection",
    "not_addressed": "it is broadcast, multicast or link-local, and no rule of an isolated pod admits it",
}


class Drops:
    def __init__(self, plan: NodePlan, forged_packet_dropped: Callable[[nflog.Logged], None]) -> None:
        self._plan, self._forged_packet_dropped = plan, forged_packet_dropped
        self._listeners: list[asyncio.Queue[Drop]] = []
        try:
            # Only one socket in a network namespace can hold the group, which keeps a second agent out too.
            self._socket = nflog.subscribe(LOG_GROUP)
        except OSError as error:
            cause = "another agent runs on this node, or this one lacks root's NET_ADMIN capability"
            raise Problem(f"cannot take NFLOG group {LOG_GROUP} ({error.strerror}): {cause}") from error
        asyncio.get_running_loop().add_reader(self._socket, self._read)

    @contextlib.contextmanager
    def listen(self) -> Iterator[asyncio.Queue[Drop]]:
        queue = asyncio.Queue[Drop](1000)
        self._listeners.append(queue)
        try:
            yield queue
        finally:
            self._listeners.remove(queue)

    def _read(self) -> None:
        while True:
            with contextlib.suppress(OSError):  # The buffer overflowed.
                for datagram in self._socket.waiting():
                    if self._listeners or b"forged\0" in datagram:
                        for packet in nflog.parse(datagram):
                            self._report(packet)
                return

    def _report(self, packet: nflog.Logged) -> None:
        if packet.prefix == "forged":
            self._forged_packet_dropped(packet)
        if listening := [queue for queue in self._listeners if not queue.full()]:
            drop = self._describe(packet)
            for queue in listening:
                queue.put_nowait(drop)

    def _describe(self, packet: nflog.Logged) -> Drop:
        cause, _, way = packet.prefix.partition(" ")
        client, server, port = packet.source, packet.destination, packet.destination_port
        if way == "reply":
            client, server, port = server, client, packet.source_port
        audit, cause = cause.startswith("audit_"), cause.removeprefix("audit_")
        owners = [self._plan.directory.owners.get(each) for each in (client, server)]
        isolated = self._pod_at(server if cause == "ingress" else client) if cause in ("ingress", "egress") else None
        policies = [policy.key for policy in self._plan.cluster.isolating(isolated, cause)] if isolated else []
        if cause == "source_range":
            detail = f"outside the source ranges of {self._service(server, Port(packet.protocol, port))}"
        else:
            detail = _MEANINGS.get(cause) or f"isolated by {', '.join(policies)}"
        names = [each.pod.key if each else None for each in owners]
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

    def _pod_at(self, address: str) -> Pod | None:
        """The pod whose policies apply at an address: its owner, or the one that routes for it."""
        if owner := self._plan.directory.owners.get(address):
            return owner.pod
        return self._plan.policy.forwarders.pod_routing(address) if self._plan.policy else None

    def _service(self, address: str, port: Port) -> str:
        at = self._plan.balancer.frontends.by_key if self._plan.balancer else {}
        places = (FrontendKey(nets.version(address), each, port) for each in (address, ""))
        return next((f"Service {at[each].service}" for each in places if each in at), "its Service")
