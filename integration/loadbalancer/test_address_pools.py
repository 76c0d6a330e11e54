"""AddressPool objects: who may draw, who announces, and what becomes of an address whose pool changes."""

import time

import pytest

from integration.lab import packets
from integration.lab.apiserver import ROOT, Refused
from integration.lab.cluster import answerer, eventually, reaches
from integration.lab.virtual_ips import at_address, event_messages, from_pool, holder, holders, routers, served
from tests import objects

IPV4_ONLY = {"families": ["IPv4"]}
LAN = "192.168.50.200-192.168.50.203"
EXTRA = "192.168.50.70-192.168.50.73"


def pool_status(lab, pool):
    status = lab.api.get(pool).get("status", {})
    ready = status.get("conditions", [{}])[0]
    return status.get("used"), status.get("free"), ready.get("reason")


def node_addresses(lab):
    return [node.addresses[4] for node in lab.nodes]


def annotate(lab, service, key, value):
    lab.api.patch(service, {"metadata": {"annotations": {key: value}}})


def test_a_new_pool_serves_new_services_moves_no_old_one_and_shows_its_holders(lab):
    old, _ = served(lab, "old", 81, **IPV4_ONLY)
    eventually(lambda: lab.published(old), node_addresses(lab))
    pool = lab.pool("lan", LAN)
    new, (address,) = served(lab, "new", **IPV4_ONLY)
    eventually(lambda: answerer(lab.client, address, 80), "new")
    eventually(lambda: pool_status(lab, pool), (1, 3, "Ready"))
    assert lab.published(old) == node_addresses(lab)
    assert not reaches(lab.client, lab.n1.addresses[4], 80)

    node = holder(lab, address)
    describe = ("describe", "service", "new", "--namespace", lab.namespace)
    eventually(lambda: f"{address} is held by node {node.name} on interface eth0" in lab.api.kubectl(*describe))
    assert lab.api.kubectl("get", "addresspools").splitlines()[1].split()[3:8] == ["true", "1", "3", "3", "Ready"]
    rows = [line.split() for line in lab.command("status").stdout.splitlines()]
    assert ["lan", "192.168.50.200/30", "Layer2", "1", "3"] in rows
    assert [address, lab.key("new"), "lan", node.name, "on", "eth0"] in rows
    assert sum(node.agent.metric('pool_free{family="IPv4",pool="lan"}') for node in lab.nodes) == 3

    # Each owner can ask for the other kind of address.
    annotate(lab, old, "nodegate.dev/address-pool", "lan")
    annotate(lab, new, "nodegate.dev/use-node-addresses", "true")
    eventually(lambda: (len(lab.published(old)), lab.published(new)), (1, node_addresses(lab)))
    assert [condition["type"] for condition in lab.api.get(new)["status"]["conditions"]] == ["nodegate.dev/Serving"]


@pytest.mark.parametrize(
    "spec",
    [
        {"addresses": []},
        {"addresses": ["lan"]},
        {"modes": ["BGP"]},
        {"interfaces": ["eth 0"]},
        {"nodeSelectors": [{"matchExpressions": [{"key": "rack", "operator": "In"}]}]},
    ],
)
def test_the_api_server_refuses_a_malformed_pool(shared_lab, spec):
    with pytest.raises(Refused) as refusal:
        shared_lab.api.create(objects.address_pool("bad", LAN, **spec))
    assert refusal.value.status == 422


def test_a_bad_range_and_an_overlap_get_a_condition_and_stop_nothing_else(lab):
    good = lab.pool("a-good", LAN)
    backwards = lab.pool("backwards", "192.168.50.99-192.168.50.90", "192.168.50.80 - 192.168.50.81")
    overlapping = lab.pool("overlapping", "192.168.50.202-192.168.50.205")
    eventually(
        lambda: [pool_status(lab, pool) for pool in (good, backwards, overlapping)],
        [(0, 4, "Ready"), (0, 2, "InvalidRange"), (0, 2, "Overlap")],
    )
    assert served(lab, **from_pool("overlapping"), **IPV4_ONLY)[1] == ["192.168.50.204"]
    lab.pool("backwards", "192.168.50.90-192.168.50.99")
    eventually(lambda: pool_status(lab, backwards), (0, 10, "Ready"))


def test_selectors_and_priority_decide_who_draws_and_which_nodes_announce(lab):
    team = lab.add_namespace({"team": "blue"})
    lab.api.patch(lab.n2.object, {"metadata": {"labels": {"edge": "true"}}})
    lab.pool("lan", LAN)
    lab.pool(
        "blue",
        EXTRA,
        priority=5,
        namespaceSelectors=[{"matchLabels": {"team": "blue"}}],
        nodeSelectors=[{"matchLabels": {"edge": "never"}}, {"matchLabels": {"edge": "true"}}],
    )
    lab.pool("gold", "192.168.50.90", priority=1, serviceSelectors=[{"matchLabels": {"tier": "gold"}}])
    pod = [lab.pod("web")]
    assert served(lab, "plain", backends=pod, **IPV4_ONLY)[1] == ["192.168.50.200"]
    assert served(lab, f"{team}/gold", backends=pod, labels={"tier": "gold"}, **IPV4_ONLY)[1] == ["192.168.50.90"]
    blue, (address,) = served(lab, f"{team}/blue", backends=pod, **IPV4_ONLY)
    assert (address, holder(lab, address)) == ("192.168.50.70", lab.n2)

    for name, wish in (("by-name", from_pool("blue") | IPV4_ONLY), ("by-address", at_address("192.168.50.71"))):
        outsider = lab.service(name, 80, backends=pod, **wish)
        eventually(lambda outsider=outsider: lab.condition(outsider).get("reason"), "PoolNotAllowed")
        assert lab.published(outsider) == []

    lab.api.patch(lab.n2.object, {"metadata": {"labels": {"edge": None}}})
    eventually(lambda: (holders(lab, address), lab.condition(blue)["reason"]), ([], "NoEligibleNode"))
    lab.pool("blue", EXTRA, modes=["Layer2", "Routed"], nodeSelectors=[{"matchLabels": {"kubernetes.io/none": ""}}, {}])
    eventually(lambda: (len(holders(lab, address)), routers(lab, address)), (1, lab.nodes))
    eventually(lambda: lab.published(outsider), ["192.168.50.71"])


def test_an_address_outlives_its_pool_as_narrowly_as_before_until_it_is_taken_back(lab):
    lab.api.patch(lab.n2.object, {"metadata": {"labels": {"edge": "true"}}})
    narrow = {"nodeSelectors": [{"matchLabels": {"edge": "true"}}], "interfaces": ["eth0"]}
    private = lab.pool("private", EXTRA, **narrow)
    service, (address,) = served(lab, **IPV4_ONLY)
    holder(lab, address)

    def observe():
        return (
            lab.published(service),
            holders(lab, address),
            routers(lab, address),
            reaches(lab.client, address, 80).server,
        )

    with packets.Repeating(observe) as watch:
        lab.pool("private", "192.168.50.73", modes=["Layer2", "Routed"])
        eventually(lambda: event_messages(lab, service, "AddressRetained"))
        lab.api.delete(private)
        lab.restart_agents()
        lab.pool("wide", EXTRA, modes=["Layer2", "Routed"], autoAssign=False)
        time.sleep(2)
    assert [found for found in watch.results if found != ([address], [lab.n2], [], "web")] == []
    assert lab.condition(service)["reason"] == "Serving"

    # The record still restricts which node announces it.
    lab.api.patch(lab.n2.object, {"metadata": {"labels": {"edge": None}}})
    eventually(lambda: (holders(lab, address), lab.condition(service)["reason"]), ([], "NoEligibleNode"))

    lab.api.delete(objects.address_pool("wide"))
    eventually(lambda: [node.agent.status()["pools"] for node in lab.nodes], [[], []])
    lab.api.kubectl("annotate", "service", "web", "--namespace", lab.namespace, "nodegate.dev/retain-address=false")
    eventually(lambda: (lab.published(service), lab.condition(service)["reason"]), ([], "UnknownPool"))
    assert not reaches(lab.client, lab.n1.addresses[4], 80)
    lab.pool("lan", LAN)
    eventually(lambda: answerer(lab.client, "192.168.50.200", 80), "web")


def test_agents_that_start_without_their_pools_put_no_pooled_service_on_the_nodes(lab):
    lab.restart_agents(f"--address-pool=lan={LAN}", "--default-pool=lan")
    service, (address,) = served(lab, **IPV4_ONLY)
    holder(lab, address)
    lab.restart_agents()
    asking = lab.service("asking", 81, backends=lab.sandboxes, **from_pool("lan"))
    eventually(lambda: lab.condition(asking).get("reason"), "UnknownPool")
    assert (lab.published(service), lab.published(asking)) == ([address], [])
    assert reaches(lab.client, address, 80)
    assert not any(reaches(lab.client, node, port) for node in node_addresses(lab) for port in (80, 81))


def test_a_service_keeps_the_address_that_metallb_gave_it_from_another_pool(lab):
    service = lab.service("web", 80, backends=[lab.pod("web")], loadBalancerClass="nodegate.dev/lb", **IPV4_ONLY)
    for node in lab.nodes:
        node.agent.stop()
    status = {"loadBalancer": {"ingress": [{"ip": "192.168.50.71"}]}, "conditions": None}
    lab.api.set_status(service, status, query="?fieldManager=metallb-controller")
    lab.restart_agents(f"--address-pool=lan={LAN}", f"--address-pool=extra={EXTRA}", "--default-pool=lan")
    eventually(lambda: lab.condition(service).get("reason"), "Serving")
    assert lab.published(service) == ["192.168.50.71"]
    eventually(lambda: answerer(lab.client, "192.168.50.71", 80), "web")


def test_a_service_that_only_prefers_two_families_gets_the_one_that_the_pool_has(lab):
    lab.restart_agents(f"--address-pool=lan={LAN}", "--default-pool=lan")
    preferring = lab.service("preferring", 80, backends=[lab.pod("web")], ipFamilyPolicy="PreferDualStack")
    requiring = lab.service("requiring", 80)
    eventually(lambda: lab.published(preferring), ["192.168.50.200"])
    eventually(lambda: lab.condition(requiring).get("reason"), "PoolExhausted")
    eventually(lambda: answerer(lab.client, "192.168.50.200", 80), "web")


def test_a_service_keeps_serving_on_its_address_until_the_one_that_it_asks_for_is_free(lab):
    lab.pool("lan", LAN)
    service, (old,) = served(lab, **IPV4_ONLY)
    other, (wanted,) = served(lab, "other", **IPV4_ONLY)
    eventually(lambda: answerer(lab.client, old, 80), "web")
    annotate(lab, service, "nodegate.dev/loadBalancerIPs", wanted)
    eventually(lambda: lab.condition(service)["reason"], "AddressInUse")
    assert reaches(lab.client, old, 80).server == "web"
    with packets.Repeating(lambda: lab.published(service)) as seen:
        lab.api.delete(other)
        eventually(lambda: answerer(lab.client, wanted, 80), "web")
    assert {tuple(addresses) for addresses in seen.results} <= {(old,), (wanted,)}
    eventually(lambda: holders(lab, old), [])


def test_agents_that_may_not_read_the_pools_put_no_new_service_on_the_nodes(lab):
    lab.pool("lan", LAN)
    old, (address,) = served(lab, "old", **IPV4_ONLY)
    role = lab.api.call("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/nodegate-host")
    lab.api.patch(role, {"rules": [rule for rule in role["rules"] if rule["apiGroups"] != ["nodegate.dev"]]})
    try:
        lab.restart_agents()
        new = lab.service("new", 81, backends=lab.sandboxes, **IPV4_ONLY)
        eventually(lambda: lab.reasons(new), ["StandingBy"])
        assert not reaches(lab.client, lab.n1.addresses[4], 81) and reaches(lab.client, address, 80)
        assert any("RBAC" in problem for problem in lab.n1.agent.status()["problems"])
    finally:
        lab.api.patch(role, {"rules": role["rules"]})
    eventually(lambda: lab.published(new), ["192.168.50.201"])
    assert "AddressRetained" not in lab.reasons(old)


def test_the_agent_runs_without_the_crd_and_follows_it_when_it_comes(lab):
    crds = ("--kustomize", ROOT / "deploy/crds")
    lab.pool("lan", LAN)
    first, (address,) = served(lab, "first", **IPV4_ONLY)
    # With no controller to finish the deletion, the API server itself removes the pools and then the CRD.
    lab.api.kubectl("delete", *crds)
    try:
        eventually(lambda: event_messages(lab, first, "AddressRetained"))
        lab.restart_agents()
        assert [(node.agent.status()["synced"], node.agent.status()["problems"]) for node in lab.nodes] == [
            (True, [])
        ] * 2
        assert reaches(lab.client, address, 80)
    finally:
        lab.api.kubectl("apply", *crds)
        lab.api.kubectl("wait", "--for=condition=Established", "crd/addresspools.nodegate.dev")
    eventually(lambda: lab.condition(first)["reason"], "Serving")
    lab.api.create(objects.address_pool("extra", EXTRA))
    assert served(lab, "second", **IPV4_ONLY)[1] == ["192.168.50.70"]
