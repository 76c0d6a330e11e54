"""Format 1 of what an agent stores. Every later release must read these very bytes."""

import pytest

from nodegate.daemon.store import Store
from nodegate.loadbalancer import report
from nodegate.loadbalancer.port_claims import ClaimedPort, claim_id
from nodegate.loadbalancer.virtual_ips import heartbeat
from nodegate.loadbalancer.virtual_ips.heartbeat import Fitness, Heartbeat
from nodegate.loadbalancer.virtual_ips.standing import Cause, Layer2, Standing
from nodegate.model.assignment import Announcement, Assignment, Mode
from nodegate.model.label_selector import Operator, Requirement, Selector
from nodegate.model.nets import parse_list
from nodegate.model.objects import Attachment, Pod, Port, Published
from nodegate.pods.records import AttachmentRecords, ConfirmationRecords
from nodegate.sources.decoding import assignments
from tests import objects, planning

POD = b"""{"format":1,"value":{"sandbox":"s","interface":"eth0","network":"cbr0","addresses":["10.42.1.2"],"order":7,
"pod":{"key":"a/b","uid":"u","labels":{"x":"y"},"named_ports":[["http",["tcp",80]]]},"former":[],
"port":"veth1","mac":"02:00:00:00:00:01","bridge":"cni0","bridge_is_private":true,"dependents":["n2"]}}"""
# Its file is creditors.json.
UNCONFIRMED_NODES = b'{"format":1,"value":{"10.42.1.2":["n2"]}}'
TRACKED_NODES = b'{"format":1,"value":{"nodes":["n2","n3"],"ranges":["10.42.1.0/24","fd42:0:0:1::/64"]}}'


def test_the_run_directory(tmp_path):
    store = Store(tmp_path)
    (tmp_path / "state/pod-1.json").write_bytes(POD)
    pod = Pod(key="a/b", uid="u", labels={"x": "y"}, named_ports=(("http", Port("tcp", 80)),))
    wiring = {"host_interface": "veth1", "mac": "02:00:00:00:00:01", "bridge": "cni0", "bridge_is_private": True}
    known = {"sandbox": "s", "interface": "eth0", "network": "cbr0", "order": 7, "dependents": ("n2",)}
    assert AttachmentRecords(store).load() == [Attachment(pod=pod, addresses=("10.42.1.2",), **wiring, **known)]


def load_confirmations(run_dir, records):
    store = Store(run_dir)
    for name, content in records.items():
        (run_dir / f"state/{name}.json").write_bytes(content)
    return ConfirmationRecords(store).load()


def test_the_confirmations(tmp_path):
    confirmations = load_confirmations(tmp_path, {"creditors": UNCONFIRMED_NODES, "tracked-nodes": TRACKED_NODES})
    assert confirmations.by_address() == {"10.42.1.2": {"n2"}}
    assert confirmations.tracked_nodes == {"n2", "n3"}
    assert confirmations.tracked_ranges == parse_list(["10.42.1.0/24", "fd42:0:0:1::/64"])


@pytest.mark.parametrize(
    ("records", "unconfirmed"),
    [
        ({"creditors": UNCONFIRMED_NODES}, {"10.42.1.2": {"n2"}}),
        (
            {"creditors": UNCONFIRMED_NODES, "tracked-nodes": TRACKED_NODES.replace(b"/24", b"/99")},
            {"10.42.1.2": {"n2"}},
        ),
        ({"creditors": UNCONFIRMED_NODES[:-1], "tracked-nodes": TRACKED_NODES}, {}),
        ({"tracked-nodes": TRACKED_NODES}, {}),
    ],
)
def test_with_a_record_missing_or_damaged_no_node_is_tracked(tmp_path, records, unconfirmed):
    confirmations = load_confirmations(tmp_path, records)
    assert confirmations.by_address() == unconfirmed
    assert confirmations.tracked_nodes == set()


def test_the_lease_report():
    found = report.decode('{"format":1,"holds":"zebMcUt3AAAAAAAA","refuses":{"BBBBBBBB":"why"}}')
    assert claim_id("u", ClaimedPort("", Port("tcp", 80))) in found.holds and found.refuses == {"BBBBBBBB": "why"}


def test_the_pod_condition():
    body = objects.pod("a/b")
    message = "addresses=10.42.1.2,fd42::2 sandbox=s order=7"
    body["status"] = {"conditions": [{"type": "nodegate.dev/addresses", "message": message}]}
    assert planning.read(body).published == Published(("10.42.1.2", "fd42::2"), "s", 7)


def test_the_virtual_ips_in_the_lease_report():
    holding = '{"layer2":"holding","interface":"eth0","isOnLink":true,"since":7.5,"cause":"agentDown"}'
    found = report.decode(
        f'{{"virtualIPs":[[{holding},"10.0.0.1 fd00::1"],[{{"isRouted":true,"breaker":2}},"10.0.0.2"]]}}'
    )
    held = Standing(Layer2.HOLDING, interface="eth0", is_on_link=True, since=7.5, cause=Cause.AGENT_DOWN)
    assert found.virtual_ips == {"10.0.0.1": held, "fd00::1": held, "10.0.0.2": Standing(is_routed=True, breaker=2)}


def test_the_service_condition():
    message = (
        '[{"address":"10.0.0.1","pool":"lan","modes":["Layer2","Routed"],"interfaces":["eth1"],'
        '"nodeSelectors":[{"matchExpressions":[{"key":"edge","operator":"Exists"}]},{}],'
        '"retained":true,"onLink":true,"holder":"n1","interface":"eth1","routers":["n1","n2"]}]'
    )
    body = objects.service("a/b", 80) | {
        "status": {"conditions": [{"type": "nodegate.dev/AddressPool", "message": message}]}
    }
    selectors = (Selector((Requirement("edge", Operator.EXISTS),)), Selector())
    announcement = Announcement((Mode.LAYER2, Mode.ROUTED), ("eth1",), selectors)
    found = planning.read(body).assignments
    assert found == (Assignment("10.0.0.1", "lan", announcement, True, True, "n1", "eth1", ("n1", "n2")),)
    assert assignments.encode(found) == message


def test_the_heartbeat():
    payload = bytes.fromhex("96 c4016b a16e 93c3c205 c2 01 81 a8 31302e302e302e31 a169")
    assert heartbeat.decode(payload) == Heartbeat(b"k", "n", Fitness(True, False, 5), False, 1, {"10.0.0.1": "i"})
