"""Who gets a port, what status says, and living with other controllers."""

import shutil
import signal
import time

import pytest

from integration.lab import packets
from integration.lab.cluster import answerer, blocked, eventually, reaches
from integration.lab.programs import KEEPS_OWNED_TABLES
from tests import objects

K3S_PREFIX = "svccontroller.k3s.cattle.io"
N1, N2 = "192.168.50.11", "192.168.50.12"
IPV4_ONLY = {"families": ["IPv4"]}


def total(lab, metric):
    return sum(node.agent.metric(metric) for node in lab.nodes)


def label(lab, body, labels):
    lab.api.patch(body, {"metadata": {"labels": labels}})


def set_ready(lab, node, ready):
    lab.api.set_status(node.object, {"conditions": [{"type": "Ready", "status": str(ready)}]})


def test_status_follows_the_order_of_ip_families(lab):
    service = lab.service("web", 80, families=["IPv6", "IPv4"])
    eventually(lambda: lab.published(service), ["fd50::11", "fd50::12", N1, N2])
    found = lab.api.get(service)
    assert {entry["ipMode"] for entry in found["status"]["loadBalancer"]["ingress"]} == {"VIP"}
    assert found["spec"] == service["spec"]
    assert "finalizers" not in found["metadata"]


def test_an_ipv4_service_turns_local_with_and_without_ipv6_on_the_node(lab):
    pod = lab.pod("web", lab.n2)
    service = lab.service("web", 80, backends=[pod], **IPV4_ONLY)
    eventually(lambda: lab.published(service), [N1, N2])
    lab.api.patch(service, {"spec": {"externalTrafficPolicy": "Local"}})
    eventually(lambda: lab.published(service), [N2])
    lab.settle()
    assert reaches(lab.client, N2, 80).client == lab.client.addresses[4]


def test_reordered_ranges_write_nothing_and_a_flap_writes_once_each_way(lab):
    ranges = [f"198.51.{number}.0/24" for number in range(0, 10, 2)]
    backends = [lab.pod("a"), lab.pod("b", lab.n2)]
    options = {"externalTrafficPolicy": "Local", "sessionAffinity": "ClientIP", "loadBalancerSourceRanges": ranges}
    service = lab.service("web", 80, backends=backends, **options, **IPV4_ONLY)
    eventually(lambda: lab.published(service), [N1, N2])
    lab.settle()
    transactions, since = total(lab, "transactions_total"), lab.api.get(service)["metadata"]["resourceVersion"]
    lab.api.patch(service, {"spec": {"loadBalancerSourceRanges": ranges[::-1]}})
    for ready, expected in ((False, [N1]), (True, [N1, N2])):
        set_ready(lab, lab.n2, ready)
        eventually(lambda: lab.published(service), expected)
    watch = f"/api/v1/namespaces/{lab.namespace}/services?watch=1&timeoutSeconds=3&resourceVersion={since}"
    assert len(lab.api.call("GET", watch, raw=True).splitlines()) == 3  # The reordering, and one write each way.
    assert total(lab, "transactions_total") == transactions


# A stopped agent leaves plain tables, so the next one must make them anew to own them. A killed one's are taken over.
@pytest.mark.parametrize(("how", "transactions"), [(signal.SIGKILL, 0), (signal.SIGTERM, int(KEEPS_OWNED_TABLES))])
def test_a_settled_cluster_and_a_restart_change_nothing(lab, how, transactions):
    pod = lab.pod("web")
    options = {"sessionAffinity": "ClientIP", "loadBalancerSourceRanges": ["192.168.50.0/24", "fd50::/64"]}
    service = lab.service("web", 80, "53/UDP", backends=[pod], **options)
    narrow = lab.service(
        "narrow", 81, backends=[pod], annotations={"nodegate.dev/node-addresses": "192.168.50.0/24"}, **options
    )
    peers = [objects.pods(app="x"), objects.block("192.168.0.0/16", "192.168.7.0/25"), objects.block("fd50::/64")]
    ports = [{"port": 8080}, {"port": 90, "endPort": 99}, {"protocol": "UDP"}, {"port": "http"}]
    lab.policy("mixed", ingress=[{"from": peers, "ports": ports}], egress=[{"to": peers, "ports": ports}])
    eventually(lambda: (len(lab.published(service)), lab.published(narrow)), (4, [N1, N2]))
    lab.servers.serve(lab.n1, "host", 5353, "udp")
    with packets.open_stream(lab.client, N1, 53, "udp") as flow, packets.open_stream(lab.client, N1, 5353, "udp"):
        before, version = packets.rules(lab.n1), lab.api.get(service)["metadata"]["resourceVersion"]
        for node in lab.nodes:
            node.agent.stop(how)
        lab.restart_agents()
        time.sleep(2)
        assert packets.echoes(flow)
    for metric in ("status_writes_total", "conntrack_deletions_total"):
        assert total(lab, metric) == 0, metric
    assert total(lab, "transactions_total") == transactions * len(lab.nodes)
    assert packets.rules(lab.n1) == before
    assert lab.api.get(service)["metadata"]["resourceVersion"] == version


def test_a_service_keeps_its_claimed_ports_even_against_an_older_service_after_a_reboot(lab):
    older = lab.service("older", 8443, backends=[lab.pod("older")], **IPV4_ONLY)
    time.sleep(1.1)  # Ages are counted in seconds.
    claimant = lab.service("claimant", 80, 443, backends=[lab.pod("claimant")], **IPV4_ONLY)
    wanted = objects.service("x/x", 443, 8443)["spec"]["ports"]
    older = lab.api.patch(older, {"spec": {"ports": wanted}})
    lab.endpoints(older, lab.sandboxes[0])
    eventually(lambda: (lab.published(older), lab.published(claimant)), ([], [N1, N2]))
    assert lab.condition(older)["reason"] == "PortConflict"
    eventually(lambda: any(lab.key("claimant") in event["message"] for event in lab.api.events(older)))
    lab.settle()
    assert "held by Service" in lab.n1.agent.status()["services"][1]["waiting"]
    lab.n2.agent.stop()
    shutil.rmtree(lab.n2.run_dir)
    lab.n2.run("nft", "delete table inet nodegate")
    lab.restart_agents()
    for address in (N1, N2):
        assert reaches(lab.client, address, 443).server == "claimant"
        assert not reaches(lab.client, address, 8443)
    lab.n1.agent.stop()
    lab.api.delete(claimant)
    lab.restart_agents(nodes=[lab.n1])
    assert [reaches(lab.client, N1, port).server for port in (443, 8443, 80)] == ["older", "older", "refused"]


def test_a_service_that_comes_back_waits_and_shows_no_address(lab):
    first = lab.service("first", 443, **IPV4_ONLY)
    eventually(lambda: lab.published(first), [N1, N2])
    lab.api.patch(first, {"spec": {"type": "ClusterIP"}})
    eventually(lambda: lab.condition(first), {})
    lab.service("second", 443, backends=[lab.pod("second")], **IPV4_ONLY)
    lab.api.patch(first, {"spec": {"type": "LoadBalancer"}})
    eventually(lambda: lab.condition(first).get("reason"), "PortConflict")
    assert lab.published(first) == []
    assert reaches(lab.client, N1, 443).server == "second"


def test_node_ports_and_host_ports_count_as_claims(lab):
    other = lab.service("other", 80, type="NodePort")
    lab.declare("daemon", ports=[{"containerPort": 80, "hostPort": 8088}])
    lab.service("a", other["spec"]["ports"][0]["nodePort"])
    lab.service("b", 8088)
    assert [service["waiting"].partition("held by ")[2] for service in lab.n1.agent.status()["services"]] == [
        f"the nodePort of Service {lab.key('other')}",
        f"the hostPort of pod {lab.key('daemon')}",
    ]


def test_pools_and_enablelb_choose_the_nodes(lab):
    label(lab, lab.n1.object, {f"{K3S_PREFIX}/lbpool": "a", f"{K3S_PREFIX}/enablelb": "true"})
    label(lab, lab.n2.object, {f"lbpool.{K3S_PREFIX}/b": "true"})
    lab.settle()
    in_a = lab.service("a", 443, backends=[lab.pod("a")], labels={f"{K3S_PREFIX}/lbpool": "a"}, **IPV4_ONLY)
    in_b = lab.service("b", 443, backends=[lab.pod("b")], labels={f"{K3S_PREFIX}/lbpool": "b"}, **IPV4_ONLY)
    eventually(lambda: (lab.published(in_a), lab.condition(in_b).get("reason")), ([N1], "NoEligibleNode"))
    label(lab, lab.n1.object, {f"{K3S_PREFIX}/enablelb": None})
    eventually(lambda: lab.published(in_b), [N2])
    assert [reaches(lab.client, address, 443).server for address in (N1, N2)] == ["a", "b"]
    lab.api.delete(in_b)
    label(lab, in_a, {f"{K3S_PREFIX}/lbpool": "b"})
    eventually(lambda: (lab.published(in_a), answerer(lab.client, N1, 443)), ([N2], "refused"))


def test_taints_exclude_a_node_unless_tolerated(lab):
    for node, key in ((lab.n1, "node-role.kubernetes.io/control-plane"), (lab.n2, "gpu")):
        lab.api.patch(node.object, {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})
    lab.settle()
    service = lab.service("web", 80, **IPV4_ONLY)
    eventually(lambda: lab.published(service), [N1])
    assert "taint gpu" in lab.n2.agent.status()["services"][0]["waiting"]
    lab.api.patch(
        service, {"metadata": {"annotations": {f"{K3S_PREFIX}/tolerations": "- {key: gpu, operator: Exists}"}}}
    )
    eventually(lambda: lab.published(service), [N1, N2])


def test_status_and_rules_follow_a_nodes_addresses(lab):
    service = lab.service("web", 80, backends=[lab.pod("web")], **IPV4_ONLY)
    lab.n1.ip("address add 192.168.50.211/24 dev eth0")
    addresses = [{"type": "InternalIP", "address": "192.168.50.211"}]
    lab.api.set_status(lab.n1.object, {"addresses": addresses})
    eventually(
        lambda: (lab.published(service), answerer(lab.client, "192.168.50.211", 80)), ([N2, "192.168.50.211"], "web")
    )
    lab.api.set_status(lab.n1.object, {"addresses": [*addresses, {"type": "ExternalIP", "address": "203.0.113.1"}]})
    eventually(lambda: lab.published(service), ["203.0.113.1"])
    set_ready(lab, lab.n1, False)
    eventually(lambda: lab.published(service), [N2])
    lab.n1.ip("address delete 192.168.50.211/24 dev eth0")


def test_an_unreadable_range_closes_the_service(lab):
    service = lab.service(
        "web", 80, backends=[lab.pod("web")], annotations={"nodegate.dev/node-addresses": '"\n\x1b[2J'}
    )
    eventually(lambda: "InvalidSetting" in lab.reasons(service))
    assert not reaches(lab.client, N1, 80)
    assert "\x1b" not in lab.n1.agent.log + lab.command("status").stdout


def test_ranges_that_kube_proxy_would_miss_make_the_mode_proxy(lab):
    service = lab.service("web", 80, loadBalancerSourceRanges=["198.51.100.0/24"])
    eventually(lambda: lab.published(service))
    assert {entry["ipMode"] for entry in lab.api.get(service)["status"]["loadBalancer"]["ingress"]} == {"Proxy"}
    assert blocked(lab.client, N1, 80)


def test_other_classes_are_left_alone(lab):
    theirs = lab.service("theirs", 80, backends=[lab.pod("web")], loadBalancerClass="example.com/lb")
    ours = lab.service("ours", 81, loadBalancerClass="nodegate.dev/lb")
    eventually(lambda: lab.published(ours))
    assert lab.api.get(theirs) == theirs
    assert not reaches(lab.client, N1, 80)
    lab.restart_agents("--own-class-only", "on", "--policy", "off", nodes=[lab.n1])
    lab.service("plain", 82, backends=lab.sandboxes)
    assert [reaches(lab.client, address, 82).server for address in (N1, N2)] == ["refused", "web"]


def test_it_stands_by_until_servicelb_goes_and_then_inherits_its_port(lab):
    pod = lab.pod("web")
    for node in lab.nodes:
        node.agent.stop()
    lab.service("an-older-rival", 80, **IPV4_ONLY)
    service = lab.service("web", 80, backends=[pod], **IPV4_ONLY)
    lab.api.patch(
        service, {"metadata": {"finalizers": ["service.kubernetes.io/load-balancer-cleanup", "example.com/keep"]}}
    )
    old_status = {"loadBalancer": {"ingress": [{"ip": address, "ipMode": "VIP"} for address in (N1, N2)]}}
    before = lab.api.set_status(service, old_status)
    labels = {f"{K3S_PREFIX}/svcname": "web", f"{K3S_PREFIX}/svcnamespace": lab.namespace}
    svclb = lab.declare("svclb", labels=labels, ports=[{"containerPort": 80, "hostPort": 80}])
    lab.restart_agents()
    eventually(lambda: lab.reasons(service), ["StandingBy"])
    assert lab.api.get(service) == before
    assert "ServiceLB" in lab.n1.agent.status()["services"][1]["waiting"]
    lab.api.delete(svclb.object)
    eventually(lambda: [answerer(lab.client, address, 80) for address in (N1, N2)], ["web", "web"])
    eventually(lambda: lab.api.get(service)["metadata"]["finalizers"], ["example.com/keep"])
    lab.api.set_status(lab.n2.object, {"addresses": [{"type": "InternalIP", "address": "192.168.50.99"}]})
    eventually(lambda: lab.published(service), [N1, "192.168.50.99"])
    lab.api.patch(service, {"metadata": {"finalizers": None}})


def test_a_foreign_address_means_standby_until_an_annotation_asks(lab):
    service = lab.service("web", 80, backends=[lab.pod("web")], **IPV4_ONLY)
    eventually(lambda: lab.published(service), [N1, N2])
    lab.api.set_status(service, {"loadBalancer": {"ingress": [{"ip": "203.0.113.7"}]}})
    eventually(lambda: ("StandingBy" in lab.reasons(service), answerer(lab.client, N1, 80)), (True, "refused"))
    assert lab.published(service) == ["203.0.113.7"]
    lab.api.patch(service, {"metadata": {"annotations": {"nodegate.dev/take-over": "true"}}})
    eventually(lambda: (lab.published(service), answerer(lab.client, N1, 80)), ([N1, N2], "web"))


def test_it_backs_off_from_a_controller_that_rewrites_status(lab):
    service = lab.service("web", 80, **IPV4_ONLY)
    eventually(lambda: lab.published(service), [N1, N2])
    writes, began = total(lab, "status_writes_total"), time.monotonic()
    with packets.Repeating(lambda: lab.api.set_status(service, {"loadBalancer": {"ingress": [{"ip": N1}]}}), 0.05):
        eventually(lambda: "StatusContested" in lab.reasons(service))
        time.sleep(1.5)
        assert total(lab, "status_writes_total") <= writes + 2 + (time.monotonic() - began) / 5
    eventually(lambda: lab.published(service), [N1, N2])
