"""Our rules are written exactly as nft 1.0.6 lists them, so that a restart or a repair rewrites only what differs."""

import contextlib
import random

import pytest

from integration.lab.programs import needs_owned_tables, needs_twin
from nodegate.demo.netns import Netns
from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan
from nodegate_dataplane.nft import features
from nodegate_dataplane.nft.guard import Guard
from nodegate_dataplane.nft.library import Nft
from nodegate_dataplane.nft.writer import Writer
from tests.plan.test_incremental import random_event


@pytest.mark.parametrize(
    "guard",
    [pytest.param(Guard.OWNED, marks=needs_owned_tables), pytest.param(Guard.TWIN, marks=needs_twin), Guard.NONE],
)
@pytest.mark.parametrize("seed", range(4))
def test_random_changes_need_no_rebuild_and_list_as_they_were_planned(seed, guard):
    in_prerouting = seed == 3 or not features.checks_reverse_path_after_routing(Nft())
    settings = Settings("n1", reject=bool(seed % 2), fast_path=bool(seed % 2), reverse_path_in_prerouting=in_prerouting)
    rng, plan = random.Random(seed), NodePlan(settings)
    plan.balancer.set_addresses({"192.168.50.11", "fd50::11"})
    with contextlib.closing(Netns()) as namespace, namespace.entered():
        writer = Writer(plan.ruleset, guard)
        plan.settle()
        writer.commit()
        for _ in range(40):
            for _ in range(5):
                random_event(rng, plan)
            plan.settle()
            commit = writer.commit()
            assert not (commit and commit.rebuilt)
            listing = writer.listing()
            difference = listing.delta_to(plan.ruleset)
            assert [(chain.rules, listing.chains[chain.id].rules) for chain in difference.chains] == []
            assert not difference
