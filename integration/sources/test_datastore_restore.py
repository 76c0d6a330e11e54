"""etcd is put back to a snapshot, so objects and revisions go backwards."""

import pytest

from integration.lab.cluster import Lab, answerer, blocked, eventually, reaches
from tests import objects


@pytest.fixture
def lab():
    """A cluster for each test, because a restore cannot be undone."""
    lab = Lab()
    yield lab
    logs = [node.agent.log for node in lab.nodes]
    print(*(log[-6000:] for log in logs), sep="\n-----\n")
    lab.close()
    assert not any("Traceback" in log for log in logs)


@pytest.mark.parametrize("restarts_api_server", [True, False], ids=["api_server_restarted", "api_server_left_running"])
def test_rules_and_status_follow_a_restored_datastore(lab, restarts_api_server):
    web, db = lab.pod("web"), lab.pod("db")
    lab.policy("deny", {"app": "db"}, ingress=[])
    lab.api.snapshot_etcd()
    lab.policy("allow", {"app": "db"}, ingress=[{}])
    lost = lab.service("lost", 81, backends=[web], families=["IPv4"])
    for number in range(500):  # So that the restored revision stays behind for the whole test.
        lab.api.patch(objects.namespace(lab.namespace), {"metadata": {"annotations": {"filler": str(number)}}})
    lab.policy("unrelated", {"app": "none"})
    eventually(lambda: len(lab.published(lost)), 2)
    assert reaches(web, db.addresses[4])

    if restarts_api_server:
        lab.api.stop()
    lab.api.restore_etcd()
    if restarts_api_server:
        lab.api.start()
    lab.api.wait_ready()

    eventually(lambda: blocked(web, db.addresses[4]))
    eventually(lambda: answerer(lab.client, lab.n1.addresses[4], 81) != "web")
    assert reaches(db, web.addresses[4])
    lab.api.create(objects.policy(lab.key("later"), {"app": "web"}, ingress=[]))
    eventually(lambda: blocked(db, web.addresses[4]))
    assert blocked(web, db.addresses[4])
    # This takes a leader, and both agents' Leases.
    later = lab.api.create(objects.service(lab.key("later"), 82, families=["IPv4"]))
    eventually(lambda: len(lab.published(later)), 2, 60)

    if not restarts_api_server:
        eventually(lambda: any("restart the API server" in line for line in lab.n1.agent.status()["problems"]))
        lab.api.stop()
        lab.api.start()
    eventually(lambda: lab.n1.agent.status()["synced"])
