"""A Service never takes a daemon's port, also where the kernel lacks socket diagnostics, as on a Raspberry Pi."""

import socket

import pytest

from integration.lab.cluster import reaches
from nodegate.demo.netns import Netns
from nodegate_dataplane.netlink.listeners import listeners

LAB = {"nodes": 1}


def test_a_service_is_refused_the_port_of_a_udp_daemon(lab):
    lab.servers.serve(lab.n1, "daemon", 5353, "udp")
    lab.service("dns", "5353/UDP", backends=[lab.pod("dns")])
    assert reaches(lab.client, lab.n1.addresses[4], 5353, "udp").server == "daemon"


@pytest.mark.parametrize("has_diagnostics", [True, False])
def test_listening_sockets_are_found_and_connected_ones_are_not(monkeypatch, has_diagnostics):
    if not has_diagnostics:
        # The kernel answers a question about a protocol that it has no diagnostics for as it does this one.
        unassigned = {"tcp": 253, "udp": 253, "sctp": 253}
        monkeypatch.setattr("nodegate_dataplane.netlink.listeners.PROTOCOL_NUMBERS", unassigned)
    netns, sockets = Netns(), []
    netns.ip("link set lo up", "address add 192.0.2.1/32 dev lo", "address add 2001:db8::1/128 dev lo nodad")
    with netns.entered():
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            for port, address in enumerate(("0.0.0.0", "192.0.2.1", "2001:db8::1", "::ffff:127.0.0.53"), start=1):
                sockets.append(socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind))
                sockets[-1].bind((address, port))
                if kind is socket.SOCK_STREAM:
                    sockets[-1].listen()
            sockets.append(socket.socket(type=kind))
            sockets[-1].connect(("192.0.2.1", 2))
        found = listeners()
    for sock in sockets:
        sock.close()
    netns.close()
    assert found == {
        (protocol, port): {address}
        for protocol in ("tcp", "udp")
        for port, address in enumerate(("0.0.0.0", "192.0.2.1", "2001:db8::1", "127.0.0.53"), start=1)
    }
