"""A consumer of `Changes` that fails."""

import asyncio

from nodegate.daemon.follow_ups import FollowUps
from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan


def test_a_consumer_that_has_failed_gets_all_that_it_missed():
    plan, received = NodePlan(Settings("n1")), []

    def consumer(changes):
        received.append((changes.addresses_to_clear, changes.is_first_commit))
        if len(received) == 1:
            raise OSError("no descriptor")

    async def commit_three_times():
        follow_ups, has_problem = FollowUps(), []
        for address in ("10.0.0.1", "10.0.0.2", "10.0.0.3"):
            plan.clear_flows_of(address)
            follow_ups.hand_over(consumer, plan.take_changes())
            has_problem.append(bool(follow_ups.problem))
        return has_problem

    assert asyncio.run(commit_three_times()) == [True, False, False]
    assert received == [({"10.0.0.1"}, True), ({"10.0.0.1", "10.0.0.2"}, True), ({"10.0.0.3"}, False)]
