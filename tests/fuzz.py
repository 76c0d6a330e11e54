"""Our readers of outside bytes. Each may refuse its input in one way only. Run: python -m tests.fuzz READER"""

import contextlib
import json
import struct
import sys
import tempfile
from pathlib import Path


def cni(data):
    from nodegate.cni import protocol

    arguments, _, config = data.decode(errors="replace").partition("\n")
    fields = {
        "CNI_COMMAND": "ADD",
        "CNI_CONTAINERID": "c",
        "CNI_IFNAME": "eth0",
        "CNI_ARGS": arguments,
        "config": config,
    }
    try:
        outcome = protocol.parse(fields).pod_key.encode()
    except protocol.CniError as error:
        outcome = error
    assert protocol.answer(fields, outcome).count(b"\n") == 1


def peer(data):
    from nodegate.pods.question import read_question

    question = read_question(data)
    assert question is None or len(question.addresses) <= 4


def nflog(data):
    from nodegate_dataplane.netlink import nflog

    assert all(0 <= packet.destination_port < 65536 for packet in nflog.parse(data))


def manifests(data):
    from nodegate.model.errors import Problem
    from nodegate.sources.files.documents import read_bytes

    with contextlib.suppress(Problem):
        assert all(document.found.key for document in read_bytes(data, "file"))


_RESULT = {
    "interfaces": [{"name": "eth0", "sandbox": "s", "mac": "02:00:00:00:00:01"}],
    "ips": [{"address": "10.0.0.2/24", "interface": 0}],
}
_NFULA_PAYLOAD, _NFULA_PREFIX = 9, 10
_NFULNL_MSG_PACKET = 0x400  # With its subsystem in the high byte.
_IPV6_PACKET = b"\x60" + bytes(39) + b"\x11" + bytes(15)  # A hop-by-hop header, and then UDP.


def _attribute(kind, value):
    return struct.pack("=HH", 4 + len(value), kind) + value


_NFGENMSG = bytes(4)
_LOGGED = _NFGENMSG + _attribute(_NFULA_PREFIX, b"own\0") + _attribute(_NFULA_PAYLOAD, _IPV6_PACKET)
SEEDS = {
    cni: [
        b"K8S_POD_NAMESPACE=a;K8S_POD_NAME=b\n" + json.dumps({"cniVersion": "1.0.0", "prevResult": _RESULT}).encode()
    ],
    peer: [b'{"uid": "u", "sandbox": "s", "addresses": ["10.0.0.2"]}'],
    nflog: [struct.pack("=IHHII", 16 + len(_LOGGED), _NFULNL_MSG_PACKET, 0, 0, 0) + _LOGGED],
    manifests: [path.read_bytes() for path in sorted((Path(__file__).parents[1] / "examples/demo").iterdir())],
}

if __name__ == "__main__":
    import atheris

    reader = globals()[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        with atheris.instrument_imports(include=["nodegate", "nodegate_dataplane"]):
            for number, seed in enumerate(SEEDS[reader]):
                reader(seed)
                Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], reader)
        atheris.Fuzz()
