import gc

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from nodegate.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def nodegate():
    """Runs the command line in this process."""

    def run(*arguments):
        return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)

    yield run
    gc.enable()  # The command line turns the collector off.
