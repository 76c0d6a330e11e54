"""`matrix` against the test cases of np-guard/netpol-analyzer (Apache-2.0), which are kept outside the project."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from nodegate.model.nets import merge_spans

CORPUS = Path(os.environ.get("NETPOL_CORPUS", Path(__file__).parents[3] / "shared/corpus/netpol-analyzer"))
CASES = sorted(each.parent.name for each in CORPUS.glob("*/expected.txt"))
_PAIR = re.compile(r"^(\S+/\S+)\[\w+\] => (\S+/\S+)\[\w+\] : (.*)$", re.MULTILINE)
_HOST_NETWORK = re.compile(r'(hostNetwork"?: *)true')  # In YAML or JSON.


def ports(text):
    found, protocol = {}, ""
    for part in text.replace("All Connections", "SCTP 1-65535,TCP 1-65535,UDP 1-65535").split(","):
        named, _, span = part.rpartition(" ")
        protocol = named or protocol
        found.setdefault(protocol, []).append((int(span.partition("-")[0]), int(span.rpartition("-")[2])))
    return {protocol: [list(each) for each in merge_spans(spans)] for protocol, spans in found.items()}


@pytest.mark.skipif(not CASES, reason=f"the corpus is not at {CORPUS}")
@pytest.mark.parametrize("case", CASES or [""])
def test_matrix_agrees(nodegate, tmp_path, case):
    shutil.copytree(CORPUS / case / "manifests", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for manifest in tmp_path.glob("bank*"):
        # That tool polices hostNetwork pods; to nodegate they are the node.
        manifest.write_text(_HOST_NETWORK.sub(r"\1false", manifest.read_text()))
    expected = {(a, b): ports(text) for a, b, text in _PAIR.findall((CORPUS / case / "expected.txt").read_text())}
    done = nodegate("matrix", "--manifests", tmp_path, "-o", "json")
    assert done.exit_code == 0, done.output
    found = {(each["from"], each["to"]): each["ports"] for each in json.loads(done.output)}
    assert found == expected
