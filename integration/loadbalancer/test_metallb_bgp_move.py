"""The steps of docs/metallb.md for BGP, there and back, with real speakers and a real router."""

import contextlib
import os

import pytest

from integration.lab import bgp, metallb, packets
from integration.lab.cluster import answerer, eventually
from integration.lab.virtual_ips import routers
from tests.metallb import manifests

pytestmark = pytest.mark.skipif("METALLB_BIN" not in os.environ, reason="make metallb runs it")
LAB = {"flags": ("--load-balancer=off",)}
ADDRESS = "198.51.100.1"  # MetalLB's own BGP has no IPv6.


def configuration(lab):
    session = {"myASN": bgp.NODE_AS, "peerASN": bgp.ROUTER_AS, "peerAddress": lab.client.addresses[4]}
    peer = manifests.metallb("BGPPeer", "router", **session) | {"apiVersion": "metallb.io/v1beta2"}
    return manifests.pool("routed", f"{ADDRESS}/32"), manifests.bgp(), peer


def test_the_router_always_has_a_node_that_serves_the_address(lab):
    for node in lab.nodes:
        lab.start_kube_proxy(node, "nftables")
    others = metallb.install(lab, configuration(lab))
    web = lab.service("web", 80, backends=[lab.pod("web", lab.n2)], families=["IPv4"])
    announcers = {node: contextlib.ExitStack() for node in lab.nodes}

    def announce_node_by_node(with_program):
        for node, announcer in announcers.items():
            announcer.close()
            eventually(lambda node=node: node not in bgp.next_hops(lab, ADDRESS))
            announcer.enter_context(with_program(node))
            eventually(lambda node=node: node in bgp.next_hops(lab, ADDRESS), seconds=90)

    with bgp.router(lab), announcers[lab.n1], announcers[lab.n2]:
        with others.controller([]):
            eventually(lambda: lab.published(web), [ADDRESS], 60)
            announce_node_by_node(others.speaker)
            eventually(lambda: answerer(lab.client, ADDRESS, 80), "web", 60)
        with packets.Repeating(lambda: (answerer(lab.client, ADDRESS, 80), lab.published(web)), 0.02) as calls:
            imported = lab.command("import", "metallb", "--kubeconfig", lab.api.admin)
            assert imported.returncode == 0, imported.stderr
            lab.api.kubectl("apply", "-f", "-", input=imported.stdout)
            lab.restart_agents("--load-balancer=on")
            eventually(lambda: routers(lab, ADDRESS), lab.nodes)
            announce_node_by_node(lambda node: bgp.on_node(lab, node))

            # The way back.
            announce_node_by_node(others.speaker)
            lab.restart_agents("--load-balancer=on", "--own-class-only=on")
            eventually(lambda: routers(lab, ADDRESS), [])
            with others.controller([]):
                assert bgp.next_hops(lab, ADDRESS) == lab.nodes

    assert [call for call in calls.results if call != ("web", [ADDRESS])] == [] and len(calls.results) > 20
