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
    yield lambda *arguments: CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
    gc.enable()
