"""Format 1 of what an agent stores. Every later release must read these very bytes."""

from nodegate.lb import report
from nodegate.lb.arbiter import Slot, token
from nodegate.model.objects import Attachment, Pod, Port, Published
from nodegate.runtime.store import Store

from . import objects, planning

POD = b"""{"format":1,"value":{"sandbox":"s","interface":"eth0","network":"cbr0","addresses":["10.42.1.2"],"order":7,
"pod":{"key":"a/b","uid":"u","labels":{"x":"y"},"named_ports":[["http",["tcp",80]]]},"former":[],
"port":"veth1","mac":"02:00:00:00:00:01","bridge":"cni0","bridge_is_private":true,"dependents":["n2"]}}"""


def test_the_run_directory(tmp_path):
    store = Store(tmp_path)
    (tmp_path / "state/pod-1.json").write_bytes(POD)
    (tmp_path / "state/creditors.json").write_bytes(b'{"format":1,"value":{"10.42.1.2":["n2"]}}')
    pod = Pod(key="a/b", uid="u", labels={"x": "y"}, named_ports=(("http", Port("tcp", 80)),))
    wiring = {"port": "veth1", "mac": "02:00:00:00:00:01", "bridge": "cni0", "bridge_is_private": True}
    known = {"sandbox": "s", "interface": "eth0", "network": "cbr0", "order": 7, "dependents": ("n2",)}
    assert list(store.attachments()) == [Attachment(pod=pod, addresses=("10.42.1.2",), **wiring, **known)]
    assert store.read("creditors", dict[str, set[str]]) == {"10.42.1.2": {"n2"}}


def test_the_lease_report():
    found = report.decode('{"format":1,"holds":"zebMcUt3AAAAAAAA","refuses":{"BBBBBBBB":"why"}}')
    assert token("u", Slot("", Port("tcp", 80))) in found.holds and found.refuses == {"BBBBBBBB": "why"}


def test_the_pod_condition():
    body = objects.pod("a/b")
    message = "addresses=10.42.1.2,fd42::2 sandbox=s order=7"
    body["status"] = {"conditions": [{"type": "nodegate.dev/addresses", "message": message}]}
    assert planning.read(body).published == Published(("10.42.1.2", "fd42::2"), "s", 7)
