"""Feeds objects, as users write them, to a plan."""

import msgspec

from nodegate.model import kinds
from nodegate.sources.decoding.readers import READERS

KINDS = {each.name: each for each in kinds.WATCHED}


def read(body):
    kind = KINDS[body["kind"]]
    source = msgspec.convert(body, READERS[kind].wire_type)
    source.metadata.uid = source.metadata.uid or source.metadata.key
    return READERS[kind].read(source)


def apply(plan, *bodies):
    for body in bodies:
        found = read(body)
        plan.apply(KINDS[body["kind"]], found.key, found)


def commit(plan):
    plan.settle()
    delta = plan.ruleset.delta()
    plan.ruleset.committed()
    return delta
