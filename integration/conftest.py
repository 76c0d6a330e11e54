import pytest

from .lab.cluster import TEST_PEER_WAIT, Lab


@pytest.fixture(scope="module")
def shared_lab(request):
    """One cluster for each module, which may describe it in LAB."""
    lab = Lab(peer_wait=TEST_PEER_WAIT, **getattr(request.module, "LAB", {}))
    yield lab
    lab.close()


@pytest.fixture
def lab(shared_lab):
    starts = [len(each.agent.log) for each in shared_lab.nodes]
    yield shared_lab
    logs = [each.agent.log[start:] for each, start in zip(shared_lab.nodes, starts, strict=True)]
    print(*(each[-4000:] for each in logs), sep="\n-----\n")
    shared_lab.clear()
    assert not any("Traceback" in each for each in logs)
