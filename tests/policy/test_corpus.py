"""`matrix` against the test cases of np-guard/netpol-analyzer (Apache-2.0), which are kept outside the project."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from nodegate.model.nets import merge_spans

CORPUS = Path(os.environ.get("NETPOL_CORPUS", Path(__file__).parents[3] / "shared/corpus/netpol-analyzer"))
CASES = sorted(expected.parent.name for expected in CORPUS.glob("*/expected.txt"))
_PAIR = re.compile(r"^(\S+/\S+)\[\w+\] => (\S+/\S+)\[\w+\] : (.*)$", re.MULTILINE)
_HOST_NETWORK = re.compile(r'(hostNetwork"?: *)true')  # In YAML or JSON.


def ports(text):
    """Read "TCP 80,90-95,UDP 53" into the form of `matrix -o json`."""
    spans_by_protocol, protocol = {}, ""
    for part in text.replace("All Connections", "SCTP 1-65535,TCP 1-65535,UDP 1-65535").split(","):
        new_protocol, _, span = part.rpartition(" ")
        protocol = new_protocol or protocol
        first, _, last = span.partition("-")
        spans_by_protocol.setdefault(protocol, []).append((int(first), int(last or first)))
    return {protocol: [list(span) for span in merge_spans(spans)] for protocol, spans in spans_by_protocol.items()}


@pytest.mark.skipif(not CASES, reason=f"the corpus is not at {CORPUS}")
@pytest.mark.parametrize("case", CASES or [""])
def test_matrix_agrees(nodegate, tmp_path, case):
    shutil.copytree(CORPUS / case / "manifests", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for manifest in tmp_path.glob("bank*"):
        # That tool polices hostNetwork pods; to nodegate they are the node.
        manifest.write_text(_HOST_NETWORK.sub(r"\1false", manifest.read_text()))
    pairs = _PAIR.findall((CORPUS / case / "expected.txt").read_text())
    expected = {(client, server): ports(text) for client, server, text in pairs}
    done = nodegate("matrix", "--manifests", tmp_path, "-o", "json")
    assert done.exit_code == 0, done.output
    found = {(entry["from"], entry["to"]): entry["ports"] for entry in json.loads(done.output)}
    assert found == expected
