"""One endpoint change, from decoded event to committed kernel, in the agent's own classes."""

import asyncio
import statistics

from nodegate.daemon.commit_loop import CommitLoop
from nodegate.daemon.pipeline import Pipeline
from nodegate.daemon.sweeper import Sweeper
from nodegate.demo.netns import Netns
from nodegate.model import kinds
from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan
from tests import objects, planning

from . import inputs
from .measure import show, spread, timed


async def _changes(count):
    rng, commits = inputs.seeded(), CommitLoop(NodePlan(Settings("n1")))
    services = [inputs.service("bench", number) for number in range(count)]

    def new_slice(service):
        return inputs.endpoints(service, [inputs.far_address(rng) for _ in range(3)])

    def change(found):
        commits.take_object(kinds.SLICE, found.key, found)
        assert commits.commit_now("the benchmark")

    planning.apply(commits.plan, objects.node("n1"), *services, *map(new_slice, services))
    commits.start(Pipeline(plan=commits.plan, sweeper=Sweeper(commits.plan, commits)))
    await asyncio.sleep(0.5)
    times = []
    for _ in range(500):
        times.append(timed(change, planning.read(new_slice(rng.choice(services)))))
        await asyncio.sleep(0.002)
    return times


def run():
    medians = []
    for count in (50, 5000):
        with Netns().entered():
            times = asyncio.run(_changes(count))
        medians.append(statistics.median(times))
        show(f"Endpoint change among {count} Services", spread(times))
    show("5000 against 50", f"{medians[1] / medians[0]:.2f} times")
