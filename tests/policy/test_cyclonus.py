"""The evaluator against cyclonus's steps, replayed in order as changes to one cluster."""

from nodegate.model import kinds
from nodegate.model.cluster import Cluster
from nodegate.model.policy import End
from nodegate.policy.evaluator import evaluate
from nodegate.sources.decoding import read_core
from tests import cyclonus, planning


def move_to(cluster, step):
    for kind, bodies in ((kinds.NAMESPACE, step.namespaces), (kinds.POD, step.pods), (kinds.POLICY, step.policies)):
        for key in cluster.stores[kind.name].keys() - bodies.keys():
            cluster.apply(kind, key, None)
        for key, body in bodies.items():
            cluster.apply(kind, key, planning.read(body))


def is_allowed(cluster, connection):
    client, server = End.of(cluster.pods[connection.client]), End.of(cluster.pods[connection.server])
    return evaluate(cluster, client, server, read_core.port(connection.protocol, connection.port)).allowed


@cyclonus.needs_corpus
def test_the_evaluator_agrees_with_every_step():
    cluster = Cluster()
    for step in cyclonus.steps():
        move_to(cluster, step)
        denied = {connection for connection in step.connections() if not is_allowed(cluster, connection)}
        assert denied == step.denied, step.title
