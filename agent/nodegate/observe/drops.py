"""Names the packets that the kernel reports as denied, for whoever is listening."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from nodegate.model import nets
from nodegate.model.errors import Problem
from nodegate.model.objects import Pod, Port
from nodegate.model.policy import Direction
from nodegate.plan.node import NodePlan
from nodegate.rules.denial import LOG_GROUP, POLICY_CAUSES, Cause, Report
from nodegate.services.frontends import ANY_NODE_ADDRESS, FrontendKey
from nodegate.sources.api.events import timestamp
from nodegate_dataplane.netlink import nflog

Drop = dict[str, Any]

_MAX_QUEUED_DROPS = 1000  # For each listener. One that falls behind misses the rest.
_FORGED_PREFIX = f"{Cause.FORGED}\0".encode()  # As it stands in a netlink message.
_MEANINGS: dict[str, str] = {
    Cause.UNKNOWN: "no known pod holds the address",
    Cause.FORGED: "the source address is not the sender's",
    Cause.QUARANTINE: "the address is reused, and the other node has not confirmed that",
    Cause.UNTRACKED: "conntrack finds it invalid, or cannot tell which end opened its connection",
    Cause.NOT_ADDRESSED: "it is broadcast, multicast or link-local, and no rule of an isolated pod admits it",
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
        queue = asyncio.Queue[Drop](_MAX_QUEUED_DROPS)
        self._listeners.append(queue)
        try:
            yield queue
        finally:
            self._listeners.remove(queue)

    def _read(self) -> None:
        while True:
            try:
                for datagram in self._socket.waiting():
                    # With nobody listening only forgeries matter, and this test costs less than parsing.
                    if self._listeners or _FORGED_PREFIX in datagram:
                        for packet in nflog.parse(datagram):
                            self._report(packet)
            except OSError:  # The socket's buffer overflowed. It still has the reports that did fit.
                continue
            return

    def _report(self, packet: nflog.Logged) -> None:
        if packet.prefix == Cause.FORGED:
            self._forged_packet_dropped(packet)
        if listening := [queue for queue in self._listeners if not queue.full()]:
            drop = self._describe(packet)
            for queue in listening:
                queue.put_nowait(drop)

    def _describe(self, packet: nflog.Logged) -> Drop:
        report = Report.parse(packet.prefix)
        if report.is_reply:
            client, server, port = packet.destination, packet.source, packet.source_port
        else:
            client, server, port = packet.source, packet.destination, packet.destination_port
        policies = self._policies(Direction(report.cause), client, server) if report.cause in POLICY_CAUSES else []
        if report.cause == Cause.SOURCE_RANGE:
            detail = f"outside the source ranges of {self._service(server, Port(packet.protocol, port))}"
        else:
            detail = _MEANINGS.get(report.cause) or f"isolated by {', '.join(policies)}"
        return {
            "time": timestamp("milliseconds"),
            "from": self._describe_end(client),
            "to": self._describe_end(server),
            "protocol": packet.protocol.upper(),
            "port": port,
            "cause": report.cause,
            "policies": policies,
            "detail": detail,
            "audit": report.is_audit,
        }

    def _describe_end(self, address: str) -> dict[str, str | None]:
        owner = self._plan.directory.owners.get(address)
        return {"address": address, "pod": owner.pod.key if owner else None}

    def _policies(self, direction: Direction, client: str, server: str) -> list[str]:
        pod = self._pod_at(direction.own(client, server))
        return [policy.key for policy in self._plan.cluster.policies_selecting(pod, direction)] if pod else []

    def _pod_at(self, address: str) -> Pod | None:
        """The pod whose policies apply at an address: its owner, or the one that routes for it."""
        if owner := self._plan.directory.owners.get(address):
            return owner.pod
        return self._plan.policy.forwarders.pod_routing(address) if self._plan.policy else None

    def _service(self, address: str, port: Port) -> str:
        frontends = self._plan.balancer.frontends.by_key if self._plan.balancer else {}
        for frontend_address in (address, ANY_NODE_ADDRESS):
            key = FrontendKey(nets.version(address), frontend_address, port)
            if key in frontends:
                return f"Service {frontends[key].service}"
        return "its Service"
