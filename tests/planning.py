"""Feeds objects, as users write them, to a plan or a cluster."""

import msgspec

from nodegate.model import kinds
from nodegate.model.cluster import Cluster
from nodegate.sources.decoding.readers import READERS

KINDS = {kind.name: kind for kind in kinds.WATCHED}


def read(body):
    kind = KINDS[body["kind"]]
    source = msgspec.convert(body, READERS[kind].wire_type)
    source.metadata.uid = source.metadata.uid or source.metadata.key
    return READERS[kind].read(source)


def apply(plan_or_cluster, *bodies):
    for body in bodies:
        found = read(body)
        plan_or_cluster.apply(KINDS[body["kind"]], found.key, found)


def cluster_of(*bodies):
    cluster = Cluster()
    apply(cluster, *bodies)
    return cluster


def commit(plan):
    plan.settle()
    delta = plan.ruleset.delta()
    plan.ruleset.committed()
    return delta
