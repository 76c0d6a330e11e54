"""Where the reverse path is checked depends on the kernel."""

import pytest

from nodegate.model.settings import Settings
from nodegate.plan.node import NodePlan


@pytest.mark.parametrize(
    ("in_prerouting", "callers"), [(False, {"check_new_forward", "check_new_input"}), (True, {"prerouting"})]
)
def test_only_a_kernel_that_needs_it_gets_a_filter_hook_in_prerouting(in_prerouting, callers):
    chains = NodePlan(Settings("n1", reverse_path_in_prerouting=in_prerouting)).ruleset.chains.values.values()
    assert {chain.name for chain in chains if "check_reverse_path" in " ".join(chain.rules)} == callers
    assert any(chain.hook and chain.hook[:2] == ("filter", "prerouting") for chain in chains) == in_prerouting
