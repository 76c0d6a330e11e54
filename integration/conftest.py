import pytest

from .lab.cluster import TEST_PEER_WAIT, Lab


@pytest.fixture(scope="module")
def shared_lab(request):
    """One cluster for each module, which may give the arguments of `Lab` in a dict named LAB."""
    lab = Lab(peer_wait=TEST_PEER_WAIT, **getattr(request.module, "LAB", {}))
    yield lab
    lab.close()


@pytest.fixture
def lab(shared_lab):
    """The module's cluster, which is cleared after the test. A traceback in an agent's log fails the test."""
    log_starts = {node: len(node.agent.log) for node in shared_lab.nodes}
    yield shared_lab
    logs = [node.agent.log[start:] for node, start in log_starts.items()]
    print(*(log[-4000:] for log in logs), sep="\n-----\n")
    shared_lab.clear()
    assert not any("Traceback" in log for log in logs)
