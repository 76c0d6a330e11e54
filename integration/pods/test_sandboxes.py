"""Who owns an address as sandboxes come and go, and what the plugin answers."""

import json
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from scapy.layers.inet import UDP
from scapy.layers.l2 import Dot1Q, Ether

from integration.lab import packets
from integration.lab.cluster import blocked, eventually, reaches
from integration.lab.sandboxes import ErrorCode
from tests import objects
from tests.objects import pods


@pytest.fixture
def db(lab):
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(app="good")]}])
    return lab.pod("db", lab.n2)


@pytest.mark.parametrize("version", ["0.3.1", "0.4.0", "1.0.0", "1.1.0"])
def test_the_plugin_speaks_each_version(lab, version):
    pod = lab.declare("pod").wire()
    pod.result |= {"cniVersion": version, "unknown": {"kept": [1.5, None]}}
    assert version in json.loads(pod.call_nodegate("VERSION", cniVersion=version).stdout)["supportedVersions"]
    assert pod.call_nodegate("CHECK", cniVersion=version).returncode == 1
    for _ in range(2):
        assert json.loads(pod.call_nodegate("ADD", cniVersion=version).stdout) == pod.result
    for command in ("CHECK", "STATUS", "DEL", "DEL"):
        done = pod.call_nodegate(command, cniVersion=version)
        assert (done.returncode, done.stdout) == (0, "")


def test_bad_requests_get_the_specifications_codes(lab):
    pod = lab.declare("pod").wire()

    def code(done):
        assert done.returncode == 1
        return json.loads(done.stdout)["code"]

    assert code(pod.call_nodegate("ADD", cniVersion="9.0.0")) == ErrorCode.INCOMPATIBLE_VERSION
    assert code(pod.call_nodegate("FROB")) == ErrorCode.INVALID_ENVIRONMENT
    assert code(pod.call_nodegate("ADD", prevResult=None)) == ErrorCode.INVALID_CONFIGURATION
    assert code(pod.call_nodegate("ADD", padding="x" * (1 << 20))) == ErrorCode.UNDECODABLE_CONTENT
    assert code(lab.n1.attempt(pod.plugin, env={"CNI_COMMAND": "ADD"}, input='{"a": ')) == ErrorCode.UNDECODABLE_CONTENT
    config = {"runDir": str(lab.n1.run_dir)}
    pod.extra_cni_arguments = ';K8S_POD_NAME=a"\n\x1b[2J'
    assert code(pod.call(pod.plugin, "ADD", config)) == ErrorCode.INVALID_ENVIRONMENT
    pod.extra_cni_arguments = ";K8S_POD_UID=another"
    assert code(pod.call(pod.plugin, "ADD", config)) == ErrorCode.TRY_AGAIN_LATER
    pod.extra_cni_arguments = ""


def test_gc_releases_only_what_is_not_listed(lab):
    kept, lost = lab.pod("kept"), lab.pod("lost")
    valid = {"cni.dev/valid-attachments": [{"containerID": kept.id, "ifname": "eth0"}]}
    assert kept.call_nodegate("GC", cniVersion="1.1.0", **valid).returncode == 0
    assert reaches(lab.n1, kept.addresses[4]) and blocked(lab.n1, lost.addresses[4])


def test_a_finished_pod_lends_no_rights_to_its_successor(lab, db):
    old = lab.pod("good")
    lab.stop(old)
    lab.api.set_status(old.object, {"phase": "Succeeded"})
    new = lab.pod("new", addresses=old.addresses.values())
    lab.settle()
    assert blocked(new, db.addresses[4]) and reaches(db, new.addresses[4])
    lab.api.delete(old.object)
    lab.settle()
    assert blocked(new, db.addresses[6]) and reaches(db, new.addresses[6])


def test_after_a_reboot_swapped_addresses_keep_their_pods_rights(lab, db):
    good, bad = lab.pod("good"), lab.pod("bad")
    lab.n1.agent.stop(signal.SIGKILL)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lab.stop, (good, bad)))  # DEL succeeds with the agent away.
        shutil.rmtree(lab.n1.run_dir)
        lab.n1.run("nft", "delete table inet nodegate; delete table bridge nodegate")
        pairs = ((good, bad), (bad, good))
        waiting = [
            pool.submit(lab.sandbox_for(pod.object, lab.n1).add, *other.addresses.values()) for pod, other in pairs
        ]
        lab.n1.agent.start()
        good, bad = (future.result() for future in waiting)
    for address in db.addresses.values():
        assert reaches(good, address) and blocked(bad, address)


def test_rules_stay_for_a_terminating_and_a_force_deleted_pod(lab, db):
    good, target = lab.pod("good"), lab.pod("target")
    lab.policy("out", {"app": "good"}, egress=[{"to": [pods(app="db")]}])
    lab.api.delete(good.object, grace=300)
    lab.settle()
    assert reaches(good, db.addresses[4]) and blocked(good, target.addresses[4])
    lab.api.delete(good.object)
    lab.settle()
    assert blocked(good, target.addresses[4]) and reaches(target, good.addresses[4])


def test_a_repeated_del_leaves_the_recreated_pod_alone(lab, db):
    old = lab.pod("good")
    lab.remove(old)
    new = lab.pod("good", addresses=old.addresses.values())
    assert old.call_nodegate("DEL").returncode == 0
    assert reaches(new, db.addresses[4])


def test_a_del_missed_while_the_agent_was_down_is_made_up(lab, db):
    good = lab.pod("good")
    lab.n1.agent.stop()
    lab.stop(good)
    lab.n1.agent.start()
    assert lab.n1.agent.status()["pods"] == []
    eventually(lambda: f"{good.addresses[4]} " not in lab.n2.run("nft", "list table inet nodegate").replace(",", " "))


def test_a_static_pod_is_matched_by_its_mirror(lab, db):
    body = objects.pod(lab.key("good"), "n1", {"app": "good"})
    body["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "abc123"}
    static = lab.sandbox_for(lab.api.create(body), lab.n1)
    static.uid = "abc123"
    assert reaches(static.add(), db.addresses[4])


def test_pods_without_an_add_are_adopted_and_their_forbidden_streams_cut(lab, db):
    lab.n2.agent.stop()
    lab.n2.run("nft", "delete table inet nodegate; delete table bridge nodegate")
    by_status, cached = lab.declare("bad", lab.n2).wire(), lab.declare("good", lab.n2).wire()
    lab.show_status(by_status)
    arguments = [["K8S_POD_NAMESPACE", lab.namespace], ["K8S_POD_NAME", "good"], ["K8S_POD_UID", cached.uid]]
    record = {
        "containerId": cached.id,
        "ifName": "eth0",
        "networkName": "cbr0",
        "cniArgs": arguments,
        "result": cached.result,
    }
    (lab.n2.folder / "results").mkdir(exist_ok=True)
    (lab.n2.folder / "results" / f"cbr0-{cached.id}-eth0").write_text(json.dumps(record))
    with packets.open_stream(by_status, db.addresses[4]) as cut, packets.open_stream(cached, db.addresses[4]) as kept:
        lab.n2.agent.start()
        assert not packets.echoes(cut, 0.3) and packets.echoes(kept)
    late = lab.declare("late", lab.n2).wire()
    lab.show_status(late)
    eventually(lambda: lab.reasons(late.object), ["StartedUnchained"])
    assert blocked(late, db.addresses[4])


def test_an_isolated_neighbour_hears_no_link_local_broadcast_multicast_or_tagged_frame(lab):
    lab.policy("db", {"app": "db"}, ingress=[{"from": [pods(app="good")]}])
    db, witness, bad, good = (lab.pod(name) for name in ("db", "witness", "bad", "good"))

    def link_local(pod):
        _name, _state, cidr, *_ = pod.run("ip", "-6", "-br", "address", "show", "eth0", "scope", "link").split()
        return cidr.partition("/")[0]

    with packets.Capture(db) as isolated, packets.Capture(witness) as open_pod:
        targets = ("10.42.1.255", "255.255.255.255", "224.0.0.1", "ff02::1", link_local(db), link_local(witness))
        for target in targets:
            with bad.socket(socket.AF_INET6 if ":" in target else socket.AF_INET, socket.SOCK_DGRAM) as sock:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
                sock.sendto(b"sneak", (target, 8080))
        frame = Ether(src=packets.mac_of(bad), dst=packets.mac_of(db))
        inner = packets.ip(bad.addresses[4], db.addresses[4]) / UDP(dport=8080) / b"sneak"
        packets.send_frame(bad, frame / Dot1Q(vlan=0) / inner)
        inner.src = good.addresses[4]
        packets.send_frame(bad, Ether(src=packets.mac_of(good), dst=frame.dst) / inner)
        for_the_witness = set(targets) - {link_local(db)}
        eventually(lambda: {arrived.payload.dst for arrived in open_pod.containing(b"sneak")} >= for_the_witness)
        assert not isolated.containing(b"sneak")


def test_with_no_pod_cidr_the_bridge_is_the_gate(lab):
    lab.api.delete(lab.n1.object)
    lab.api.create(objects.node("n1", (), lab.n1.addresses.values()))
    lab.settle()
    known, unknown = lab.pod("known"), lab.declare("unknown").wire()
    try:
        assert reaches(lab.pod("other"), known.addresses[6])
        assert all(blocked(unknown, address) for address in known.addresses.values())
    finally:
        lab.api.delete(lab.n1.object)
        lab.api.create(objects.node("n1", lab.n1.pod_cidrs, lab.n1.addresses.values()))


def test_reject_fails_fast(lab, db):
    lab.restart_agents("--deny", "reject", nodes=[lab.n2])
    for bad in (lab.pod("near", lab.n2), lab.pod("far")):
        for address in db.addresses.values():
            assert reaches(bad, address).server == reaches(bad, address, protocol="udp").server == "refused"


def test_a_late_status_takes_no_address_from_a_live_sandbox(lab, db):
    first = lab.pod("good", status=False)
    lab.stop(first)
    lab.stop(lab.sandbox_for(first.object, lab.n1).add())
    new = lab.pod("new", addresses=first.addresses.values())
    lab.show_status(first)
    lab.settle()
    assert [pod["name"] for pod in lab.n1.agent.status()["pods"]] == [new.key]
    assert blocked(new, db.addresses[4]) and reaches(db, new.addresses[4])


def test_a_sandbox_made_while_nodegate_was_away_outlives_the_old_condition(lab, db):
    old = lab.pod("good")
    lab.n1.agent.stop()
    lab.stop(old)
    shutil.rmtree(lab.n1.run_dir)
    new = lab.sandbox_for(old.object, lab.n1).wire()
    lab.show_status(new)
    lab.n1.agent.start()
    assert reaches(new, db.addresses[4])
