"""The steps of docs/metallb.md, there and back, beside kube-proxy and under traffic."""

import contextlib
import itertools
import json
import time

from integration.lab import metallb, packets
from integration.lab.cluster import answerer, eventually, reaches
from integration.lab.virtual_ips import answering_macs, holders_of_all
from tests.metallb.manifests import layer2, pool

LAB = {"flags": ("--load-balancer=off",)}
CONFIGURATION = (
    pool("lan", "192.168.50.200 - 192.168.50.209", "fd50::200/124"),
    pool("extra", "192.168.50.71-192.168.50.75", autoAssign=False),
    layer2(),
)


def asking_for(lab, addresses):
    """Keeps asking for the addresses. The results are the times at which every one was answered."""
    return packets.Repeating(lambda: all(answering_macs(lab.stranger, addresses).values()) and time.monotonic())


def test_every_service_keeps_its_address_and_its_clients_on_the_way_there_and_back(lab, tmp_path):
    for node in lab.nodes:
        lab.start_kube_proxy(node, "nftables")
    others = metallb.install(lab, CONFIGURATION)
    from_extra = {"annotations": {"metallb.io/address-pool": "extra"}, "families": ["IPv4"]}
    web = lab.service("web", 80, backends=[lab.pod("web", lab.n2)])
    private = lab.service("private", 80, backends=[lab.pod("private")], **from_extra)
    given = [(web, ["192.168.50.200", "fd50::200"]), (private, ["192.168.50.71"])]
    names = {address: service["metadata"]["name"] for service, addresses in given for address in addresses}

    def statuses():
        return [(service, lab.published(service)) for service, _ in given]

    def call_all():
        return {address: reaches(lab.client, address, 80).server for address in names}

    with contextlib.ExitStack() as speakers:
        with others.controller(given):
            eventually(statuses, given, 60)
            speakers.enter_context(others.speakers(list(names)))
            eventually(lambda: {address: answerer(lab.client, address, 80) for address in names}, names, 60)
        # A node takes over from its own speaker with no gap. So one Service may be served only by the other node.
        under_metallb = holders_of_all(lab, names)
        other_node = next(node for node in lab.nodes if [node] != under_metallb["192.168.50.71"])
        for body in (other_node.object, private):
            lab.api.patch(body, {"metadata": {"labels": {"svccontroller.k3s.cattle.io/lbpool": "other"}}})
        with (
            packets.Repeating(call_all, 0.02) as calls,
            packets.Repeating(statuses, 0.1) as seen_statuses,
            asking_for(lab, list(names)) as answered,
        ):
            source = tmp_path / "metallb.json"
            source.write_text(json.dumps({"kind": "List", "items": CONFIGURATION}))
            imported = lab.command("import", "metallb", "--manifests", source)
            assert imported.returncode == 0, imported.stderr
            lab.api.kubectl("apply", "-f", "-", input=imported.stdout)
            lab.restart_agents("--load-balancer=on")
            eventually(
                lambda: [lab.condition(service).get("reason") for service, _ in given], ["Serving", "AddressInUse"]
            )
            assert holders_of_all(lab, names) == under_metallb

            speakers.close()
            for service, _ in given:
                eventually(lambda service=service: lab.condition(service)["reason"], "Serving")
            assert [len(found) for found in holders_of_all(lab, names).values()] == [1, 1, 1]

            # The way back.
            speakers.enter_context(others.speakers(list(names)))
            lab.restart_agents("--load-balancer=on", "--own-class-only=on")
            eventually(lambda: [node.run("nft", "list tables netdev") for node in lab.nodes], ["", ""])
            eventually(
                lambda: [lab.condition(service)["type"] for service, _ in given], ["nodegate.dev/AddressPool"] * 2
            )
            with others.controller(given):
                time.sleep(2)
                assert [len(found) for found in holders_of_all(lab, names).values()] == [1, 1, 1]

    assert [answers for answers in calls.results if answers != names] == [] and len(calls.results) > 20
    assert [found for found in seen_statuses.results if found != given] == []
    times = list(filter(None, answered.results))
    longest = max(later - earlier for earlier, later in itertools.pairwise(times))
    print(f"The longest time between two rounds of ARP that were answered: {longest:.1f} s")
