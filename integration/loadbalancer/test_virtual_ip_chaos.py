"""A short run of `make chaos`."""

from integration import chaos

LAB = chaos.LAB


def test_random_faults_always_settle_with_one_holder_and_the_right_backend(lab):
    run = chaos.Chaos(lab, seed=1)
    assert run.run(16, waits_for_takeovers=False) > 10
    assert len(run.counts) >= 7
