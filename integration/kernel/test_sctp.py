"""Real SCTP associations, through Services and under policies."""

import contextlib
import socket

import pytest

from integration.lab import packets
from integration.lab.emulation import SLOWDOWN
from integration.lab.kernel import needs_sctp
from nodegate.demo.traffic import FAMILIES
from tests.objects import pods

pytestmark = needs_sctp
_PATIENCE_SECONDS = 10 * SLOWDOWN
_DENIED_SECONDS = 0.2 * SLOWDOWN


@pytest.fixture
def sctp_socket():
    """Returns a function that makes one, bound to a single address: SCTP would offer its peer every other one too."""
    with contextlib.ExitStack() as stack:

        def make(netns, version, port=0):
            sock = stack.enter_context(netns.socket(FAMILIES[version], socket.SOCK_STREAM, socket.IPPROTO_SCTP))
            sock.settimeout(_PATIENCE_SECONDS)
            sock.bind((netns.addresses[version], port))
            if port:
                sock.listen()
            return sock

        yield make


def exchange(client, listener, address, port):
    """Open an association, and pass a message of several packets each way. Return the server's end."""
    client.connect((address, port))
    server, _ = listener.accept()
    server.settimeout(_PATIENCE_SECONDS)
    for sender, receiver in ((client, server), (server, client)):
        message = bytes(range(256)) * 20
        sender.sendall(message)
        assert receiver.makefile("rb").read(len(message)) == message
    return server


def assert_no_answer(client, address, port):
    client.settimeout(_DENIED_SECONDS)
    with pytest.raises(TimeoutError):
        client.connect((address, port))


def test_a_service_carries_associations_from_the_clients_that_it_admits(lab, sctp_socket):
    pod = lab.pod("diameter", serves=())
    ranges = [f"{lab.client.addresses[4]}/32", f"{lab.client.addresses[6]}/128"]
    lab.service("cluster", "3868/SCTP", backends=[pod], loadBalancerSourceRanges=ranges)
    lab.service("local", "3869/SCTP", backends=[pod], externalTrafficPolicy="Local")
    for version in (4, 6):
        listener, own_address = sctp_socket(pod, version, 8080), lab.client.addresses[version]
        with exchange(sctp_socket(lab.client, version), listener, lab.n2.addresses[version], 3868) as server:
            assert server.getpeername()[0] == lab.n2.networks[version]
        with exchange(sctp_socket(lab.client, version), listener, lab.n1.addresses[version], 3869) as server:
            assert server.getpeername()[0] == own_address
        assert_no_answer(sctp_socket(lab.stranger, version), lab.n2.addresses[version], 3868)


def test_a_policy_admits_its_peer_and_port_and_cuts_an_open_association(lab, sctp_socket):
    db, good, bad = lab.pod("db", serves=()), lab.pod("good", lab.n2, serves=()), lab.pod("bad", serves=())
    ports = [{"port": 3301, "protocol": "SCTP"}, {"port": 3302, "protocol": "TCP"}]
    for version, address in db.addresses.items():
        lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(app="good")], "ports": ports}])
        listener, client = sctp_socket(db, version, 3301), sctp_socket(good, version)
        sctp_socket(db, version, 3302)
        with exchange(client, listener, address, 3301):
            assert_no_answer(sctp_socket(bad, version), address, 3301)
            assert_no_answer(sctp_socket(good, version), address, 3302)
            with packets.Capture(db) as capture:
                lab.policy("db", {"app": "db"}, ingress=[])
                client.send(b"secret")
                assert_no_answer(sctp_socket(good, version), address, 3301)
                assert not capture.containing(b"secret")
