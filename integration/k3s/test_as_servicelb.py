"""Where ServiceLB's source says what happens to a Service, the same must happen under nodegate."""

import shutil

import pytest

from integration.lab import k3s
from integration.lab.cluster import answerer, blocked, eventually, reaches
from integration.lab.virtual_ips import from_pool, holder
from tests import objects

K3S = "svccontroller.k3s.cattle.io"
N1, N2 = "192.168.50.11", "192.168.50.12"
IPV4_ONLY = {"families": ["IPv4"]}


def taint(lab, node, key, effect):
    lab.api.patch(node.object, {"spec": {"taints": [{"key": key, "effect": effect}]}})
    lab.settle()


def label(lab, body, labels):
    lab.api.patch(body, {"metadata": {"labels": labels}})


def messages(lab, body, reason):
    return [event["message"] for event in lab.api.events(body) if event["reason"] == reason]


def test_noschedule_keeps_new_services_off_a_node_and_only_noexecute_stops_one(lab):
    pod = lab.pod("web")
    old = lab.service("old", 80, backends=[pod], **IPV4_ONLY)
    # No status lists n2 for this one, since its endpoint is on n1.
    local = lab.service("local", 81, backends=[pod], externalTrafficPolicy="Local", **IPV4_ONLY)
    eventually(lambda: (lab.published(old), lab.published(local)), ([N1, N2], [N1]))
    taint(lab, lab.n2, "maintenance", "NoSchedule")
    new = lab.service("new", 82, backends=[pod], **IPV4_ONLY)
    eventually(lambda: lab.published(new), [N1])
    assert [reaches(lab.client, N2, port).server for port in (80, 82)] == ["web", "refused"]

    lab.n2.agent.stop()
    shutil.rmtree(lab.n2.run_dir)  # As at a reboot.
    lab.restart_agents(nodes=[lab.n2])
    lab.endpoints(local, lab.pod("moved", lab.n2))
    eventually(lambda: (lab.published(old), lab.published(local)), ([N1, N2], [N2]))
    assert [reaches(lab.client, N2, port).server for port in (80, 81, 82)] == ["web", "moved", "refused"]

    taint(lab, lab.n2, "maintenance", "NoExecute")
    eventually(lambda: (lab.published(old), answerer(lab.client, N2, 80)), ([N1], "refused"))


def test_noschedule_on_every_node_leaves_a_virtual_ip_served(lab):
    address = "192.168.50.200"
    lab.pool("lan", address)
    service = lab.service("web", 80, backends=[lab.pod("web")], **from_pool("lan"), **IPV4_ONLY)
    eventually(lambda: lab.condition(service).get("reason"), "Serving")
    first = holder(lab, address)
    (other,) = set(lab.nodes) - {first}
    for node in lab.nodes:
        taint(lab, node, "maintenance", "NoSchedule")
    assert holder(lab, address) is first and reaches(lab.client, address, 80)
    taint(lab, first, "maintenance", "NoExecute")
    eventually(lambda: f"node {other.name}" in lab.condition(service)["message"])
    assert holder(lab, address) is other and reaches(lab.client, address, 80)


@pytest.mark.parametrize(
    ("key", "addresses"), [("node-role.kubernetes.io/control-plane", [N1]), ("CriticalAddonsOnly", [N1, N2])]
)
def test_the_control_planes_taint_is_tolerated_for_noschedule_alone(lab, key, addresses):
    taint(lab, lab.n1, key, "NoSchedule")
    taint(lab, lab.n2, key, "NoExecute")
    service = lab.service("web", 80, backends=[lab.pod("web")], **IPV4_ONLY)
    assert [address for address in (N1, N2) if reaches(lab.client, address, 80)] == addresses
    eventually(lambda: lab.published(service), addresses)


def test_a_node_pool_binds_only_once_it_has_a_node_or_enablelb_is_in_use(lab):
    service = lab.service("web", 80, backends=[lab.pod("web")], labels={f"{K3S}/lbpool": "edge"}, **IPV4_ONLY)

    def served_at():
        answering = [address for address in (N1, N2) if answerer(lab.client, address, 80) == "web"]
        return answering if answering == lab.published(service) else None

    eventually(served_at, [N1, N2])
    assert "edge" in eventually(lambda: messages(lab, service, "NodePoolIgnored"))[0]
    label(lab, lab.n2.object, {f"lbpool.{K3S}/edge": "true"})
    eventually(served_at, [N2])
    label(lab, lab.n2.object, {f"lbpool.{K3S}/edge": None})
    eventually(served_at, [N1, N2])
    label(lab, lab.n2.object, {f"{K3S}/enablelb": "true"})
    eventually(served_at, [])


def test_all_of_ipv4_as_the_only_source_range_leaves_ipv6_open(lab):
    pod = lab.pod("web")
    annotation = {"service.beta.kubernetes.io/load-balancer-source-ranges": " 0.0.0.0/0, 0.0.0.0/0"}
    lab.service("field", 80, backends=[pod], loadBalancerSourceRanges=["0.0.0.0/0"])
    lab.service("annotation", 81, backends=[pod], annotations=annotation)
    lab.service("halves", 82, backends=[pod], loadBalancerSourceRanges=["0.0.0.0/1", "128.0.0.0/1"])
    assert all(reaches(lab.client, address, port) for address in lab.n1.addresses.values() for port in (80, 81))
    assert reaches(lab.client, N1, 82) and blocked(lab.client, lab.n1.addresses[6], 82)


def test_servicelb_pods_that_k3s_will_never_delete_are_named_with_the_command(lab):
    k3s.start_server(lab, lab.n1, "--disable-cloud-controller")
    labels = {f"{K3S}/svcname": "web", f"{K3S}/svcnamespace": lab.namespace}
    template = {"metadata": {"labels": labels}, "spec": objects.pod("a/b")["spec"]}
    daemonset = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"namespace": lab.namespace, "name": "svclb-web", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }
    lab.api.create(daemonset)
    lab.pod("svclb", labels=labels)
    service = lab.service("web", 80)
    assert "kubectl" not in eventually(lambda: messages(lab, service, "StandingBy"))[0]

    k3s.start_server(lab, lab.n1, "--disable-cloud-controller", "--disable", "traefik,servicelb")
    (message,) = eventually(lambda: [text for text in messages(lab, service, "StandingBy") if "kubectl" in text])
    arguments = message.partition("kubectl ")[2]
    assert f"kubectl {arguments}" in lab.command("doctor", "-o", "json", *lab.flags).stdout
    assert '"svclb-web" deleted' in lab.api.kubectl(*arguments.split())


def test_a_service_with_no_address_shows_in_the_leaders_metrics(lab):
    def pending():
        return sum(node.agent.metric(f'service_pending{{reason="PortConflict",service="{key}"}}') for node in lab.nodes)

    key, first = lab.key("second"), lab.service("first", 80)
    eventually(lambda: lab.published(first))
    lab.service("second", 80)
    eventually(pending, 1)
    lab.api.delete(first)
    eventually(lambda: sum(node.agent.metric("service_pending") for node in lab.nodes), 0)
