"""After any events, in any order, the deltas add up to the ruleset that is built from nothing."""

import random

import pytest

from nodegate.model import kinds
from nodegate.model.objects import Attachment
from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan
from nodegate_dataplane.nft.listing import Listing
from tests import objects, planning, random_policies

_NAMESPACE_SWITCHES = ({}, {"nodegate.dev/allow-forwarding": "true"}, {"nodegate.dev/audit": "true"})


def address(rng):
    """The third IPv4 range is no node's."""
    return rng.choice((f"10.42.{rng.randint(1, 3)}.{rng.randint(2, 4)}", f"fd42:0:0:1::{rng.randint(2, 4)}"))


def random_object(rng):
    namespace, node = rng.choice("pq"), rng.choice(("n1", "n2"))
    key, labels = f"{namespace}/{rng.choice('abc')}", random_policies.labels(rng)
    pod = objects.pod(key, node, labels, random_policies.named_ports(rng), [address(rng)])
    pod["metadata"]["uid"] = f"{key}-{rng.randrange(2)}"
    pod["status"]["phase"] = rng.choice(("Running", "Running", "Succeeded"))
    if rng.random() < 0.3:
        pod["metadata"]["annotations"] = {
            "nodegate.dev/forwards": rng.choice(("10.0.0.0/8", "192.168.0.0/16, fd00::/8"))
        }
    if rng.random() < 0.3:
        message = f"addresses={address(rng)} sandbox=s order={rng.randrange(5)}"
        pod["status"]["conditions"] = [{"type": "nodegate.dev/addresses", "message": message}]
    service = objects.service(
        key,
        *rng.sample((80, 81, "80/UDP", 443), rng.randint(1, 2)),
        externalTrafficPolicy=rng.choice(("Local", "Cluster")),
        sessionAffinity=rng.choice(("None", "ClientIP")),
        loadBalancerSourceRanges=rng.choice(([], ["10.0.0.0/8"], ["10.1.0.0/16", "fd00::/8"])),
        annotations=rng.choice(({}, {}, {"nodegate.dev/node-addresses": "192.168.50.0/24"})),
    )
    endpoints = [
        (address(rng), rng.choice(("n1", "n2")), {"ready": rng.random() < 0.8}) for _ in range(rng.randrange(6))
    ]
    cidrs = rng.choice(([], [f"10.42.{node[1]}.0/24", f"fd42:0:0:{node[1]}::/64"]))
    node_labels = rng.choice(({}, {}, {}, {"svccontroller.k3s.cattle.io/enablelb": "true"}))
    return rng.choice(
        (
            pod,
            pod,
            service,
            objects.endpoint_slice(service, 4, endpoints, suffix=rng.choice("xy")),
            random_policies.policy(rng, key),
            objects.namespace(namespace, labels | rng.choice(_NAMESPACE_SWITCHES)),
            objects.node(node, cidrs, [f"192.168.50.1{node[1]}"], node_labels),
        )
    )


def random_event(rng, plan):
    body, choice = random_object(rng), rng.random()
    found = planning.read(body)
    if choice < 0.2:
        plan.apply(planning.KINDS[body["kind"]], found.key, None)
    elif choice < 0.4 and body["kind"] == "Pod" and found.uid in plan.directory.attachments:
        plan.directory.forget(found.uid)
    elif choice < 0.6 and body["kind"] == "Pod":
        wiring = {"host_interface": f"veth{found.uid}", "mac": "02:00:00:00:00:01", "bridge": rng.choice(("", "cni0"))}
        sandbox = rng.choice(("s", "s", ""))  # With none, the attachment was made from the pod's status.
        known = {"sandbox": sandbox, "interface": "eth0", "network": "n", "order": rng.randrange(1000)}
        plan.directory.attach(Attachment(pod=found, addresses=(address(rng),), **known, **wiring))
    else:
        planning.apply(plan, body)


def fold(state, delta):
    """Add a delta to the state, refusing what nftables would refuse.

    The keys of the state are ("set", name), ("chain", name), and for an element (its set's name, its key).
    """
    state.update({("set", target.id): target for target in delta.new_sets})
    state.update({("chain", chain.id): chain for chain in delta.chains})
    for target, keys in delta.removed.items():
        for key in keys:
            del state[target.id, key]
    for target, pairs in delta.added.items():
        assert ("set", target.id) in state and not any((target.id, key) in state for key, _ in pairs)
        state.update({(target.id, key): value for key, value in pairs})
    for name, _ in delta.old_sets:
        del state["set", name]
        for key in [key for container, key in state if container == name]:
            del state[name, key]
    for name in delta.old_chains:
        del state["chain", name]


def new_plan():
    plan = NodePlan(Settings("n1"))
    plan.balancer.set_addresses({"192.168.50.11", "fd50::11"})
    return plan


@pytest.mark.parametrize("seed", range(150))
def test_the_incremental_ruleset_equals_one_built_from_nothing(seed):
    rng, plan, state = random.Random(seed), new_plan(), {}
    for _ in range(rng.randint(20, 200)):
        random_event(rng, plan)
        if rng.random() < 0.5:
            fold(state, planning.commit(plan))
    fold(state, planning.commit(plan))
    fresh, rebuilt = new_plan(), {}
    fresh.balancer.port_claims.remembered = set(plan.balancer.port_claims.claim_ids)
    final = [(kind, *item) for kind in kinds.WATCHED for item in plan.cluster.stores[kind.name].items()]
    for attachment in plan.directory.attachments.values():
        fresh.directory.attach(attachment)
    for event in rng.sample(final * 2, len(final) * 2):
        fresh.apply(*event)
    fresh.settle()
    fresh.policy.cache.generation = plan.policy.cache.generation - 1
    fresh.policy.forget_verdicts()
    fresh.ruleset.committed()
    fold(rebuilt, Listing().delta_to(fresh.ruleset))
    assert state == rebuilt


def test_only_what_matters_to_a_local_pod_is_a_change():
    plan = new_plan()
    admit = objects.policy("a/db", {"app": "db"}, ingress=[{"from": [objects.pods(app="job")]}])
    planning.apply(plan, objects.namespace("a"), objects.pod("a/db", "n1", {"app": "db"}, (), ["10.42.1.2"]), admit)
    planning.commit(plan)
    planning.apply(plan, objects.pod("a/x", "n2", {"app": "x"}, (), ["10.42.2.2"]), objects.policy("a/x", {"app": "x"}))
    assert not planning.commit(plan)
    planning.apply(plan, objects.pod("a/job", "n2", {"app": "job"}, (), ["10.42.2.3"]))
    plan.settle()
    assert not plan.ruleset.may_forbid
    assert list(planning.commit(plan).added.values()) == [[("10.42.2.3", "")]]


def test_a_service_adds_no_chain_rule_or_set():
    plan = new_plan()
    planning.apply(plan, objects.node("n1"), objects.service("a/first", 1, loadBalancerSourceRanges=["::/0"]))
    planning.commit(plan)
    service = objects.service("a/second", 2, loadBalancerSourceRanges=["10.0.0.0/8"], externalTrafficPolicy="Local")
    endpoints = [(f"10.42.1.{host}", "n1") for host in range(2, 40)]
    planning.apply(plan, service, objects.endpoint_slice(service, 4, endpoints))
    delta = planning.commit(plan)
    assert delta.added and not delta.changes_structure
